#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#include <marks.h>

__global__ void fill(int* out) { out[threadIdx.x] = 1000 + MARK; }

int device_mark() { return MARK + OFFSET; }
