// A stand-in for the HIP runtime, for tests only, on which felloe's real GPU source runs on the host.
//
// Blocks run one after another. Each thread of a block is a fiber that runs until it reaches a barrier or a
// shuffle, so a missing barrier gives a wrong result and a divergent one stops the process. Device memory
// comes from the heap, where AddressSanitizer watches it. This shows that the kernels' logic is right. It
// says nothing of a vendor's compiler, of memory ordering or of speed.
#pragma once

#include <cstddef>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct dim3 {
  dim3(unsigned along_x = 1, unsigned along_y = 1) : x(along_x), y(along_y) {}
  unsigned x, y;
};

extern dim3 threadIdx, blockIdx, gridDim;
extern const int warpSize;

void __syncthreads();
int __shfl_xor(int word, int lanes);

template <class T>
void atomicAdd(T* address, T value) {
  *address += value;
}

enum hipError_t { hipSuccess, hipErrorInvalidValue, hipErrorOutOfMemory };
enum hipMemcpyKind { hipMemcpyHostToDevice, hipMemcpyDeviceToHost };
using hipStream_t = void*;

struct hipDeviceProp_t {
  size_t totalGlobalMem;
  int warpSize, multiProcessorCount;
};

hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipGetDevice(int* device);
hipError_t hipSetDevice(int device);
hipError_t hipGetLastError();
const char* hipGetErrorString(hipError_t error);
hipError_t hipStreamCreate(hipStream_t* stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipMalloc(void** data, size_t bytes);
hipError_t hipFree(void* data);
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream);

void run_grid(dim3 blocks, dim3 threads, hipStream_t stream, const std::function<void()>& kernel);
#define hipLaunchKernelGGL(kernel, blocks, threads, shared_bytes, stream, ...) \
  run_grid(blocks, threads, stream, [&] { kernel(__VA_ARGS__); })
