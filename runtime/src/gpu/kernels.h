// The launchers. Each family has a file of its own, so that an edit compiles only that one again.
#pragma once

#include "gpu/device.h"

namespace felloe::gpu {

Failure map(int device, int functor, DType dtype, const MapArgs& args);
Failure gather(int device, DType dtype, const IndexArgs& args);
Failure scatter_add(int device, DType dtype, const IndexArgs& args);
Failure reduce(int device, int reducer, DType dtype, const ReduceArgs& args);
Failure softmax(int device, DType dtype, const SoftmaxArgs& args);
Failure matmul(int device, DType dtype, const MatmulArgs& args);
// Returns false, having done nothing, if the vendor's BLAS is absent or cannot take this product.
bool blas_matmul(Queue& queue, DType dtype, const MatmulArgs& args);

}  // namespace felloe::gpu
