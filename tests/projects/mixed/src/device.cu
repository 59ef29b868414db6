#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#include <marks.h>

namespace {
__global__ void fill(int* out) { out[threadIdx.x] = 1000 + MARK; }
}  // namespace

void launch(int* out) { fill<<<1, 1>>>(out); }

int device_mark() { return MARK + OFFSET; }
