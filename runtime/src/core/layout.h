// Shapes, strides and copies: what kernels do to their operands before calling a backend. Nothing here is
// recorded.
#pragma once

#include "core/tensor.h"

namespace felloe {

// Counts a negative axis from the end.
int checked_axis(int64_t axis, const Dims& shape);
// Widens `shape` so that `other` broadcasts to it. Returns false if they do not fit.
bool broadcast_with(Dims& shape, const Dims& other);
Ref broadcast_view(Tensor& source, const Dims& shape);
Ref permuted_view(Tensor& source, Span<int64_t> axes);
// Whether axes [first, last) can be walked as one, and if so with what stride.
bool merge_axes(const Tensor& tensor, int first, int last, int64_t* stride);

// Applies a functor to `inputs`, broadcast to `output`. The last input's dtype chooses the kernel.
void run_map(int functor, Inputs inputs, Tensor& output);
// Broadcasts and casts, on one device.
void copy_into(Tensor& source, Tensor& output);
void fill_with_zeros(Tensor& output);
// `source` itself, if it is dense.
Ref dense(Tensor& source);

// Between any two devices, into a dense output.
void transfer(Tensor& source, Tensor& output);
Ref on_device(Tensor& source, const Device& device);
Ref from_host(const Spec& spec, const void* data);
void to_host(Tensor& source, void* data);
void element_to_host(Tensor& source, Span<int64_t> position, void* data);

}  // namespace felloe
