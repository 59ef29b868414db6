// The only file that tells CUDA from HIP.
#pragma once

#ifdef FELLOE_HIP
#include <hip/hip_runtime.h>
#define FL_GPU(name) hip##name
#define FL_LAUNCH(kernel, blocks, threads, stream, ...) \
  hipLaunchKernelGGL(kernel, blocks, threads, 0, stream, __VA_ARGS__)
#define FL_SHUFFLE_XOR(word, lanes) __shfl_xor(word, lanes)
#define FL_GPU_BLAS(name) "hipblas" #name
#define FL_GPU_BLAS_V2(name) FL_GPU_BLAS(name)
using GpuProperties = hipDeviceProp_t;
constexpr hipError_t kOutOfMemory = hipErrorOutOfMemory;
// hipBLAS is used only when it is named: its file's version does not follow the runtime's.
constexpr const char* kDefaultBlas = "";
constexpr int kBlasAsItIs = 111, kBlasTransposed = 112;
constexpr int kDLPackDeviceType = 10;  // kDLROCM
#else
#include <cuda_runtime.h>
#define FL_GPU(name) cuda##name
#define FL_LAUNCH(kernel, blocks, threads, stream, ...) kernel<<<blocks, threads, 0, stream>>>(__VA_ARGS__)
#define FL_SHUFFLE_XOR(word, lanes) __shfl_xor_sync(0xffffffffu, word, lanes)
#define FL_GPU_BLAS(name) "cublas" #name
#define FL_GPU_BLAS_V2(name) FL_GPU_BLAS(name) "_v2"
using GpuProperties = cudaDeviceProp;
constexpr cudaError_t kOutOfMemory = cudaErrorMemoryAllocation;
constexpr const char* kDefaultBlas = CUDART_VERSION >= 13000 ? "libcublas.so.13" : "libcublas.so.12";
constexpr int kBlasAsItIs = 0, kBlasTransposed = 1;
constexpr int kDLPackDeviceType = 2;  // kDLCUDA
#endif
