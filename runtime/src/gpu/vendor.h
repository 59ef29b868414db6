// The only file that tells CUDA from HIP.
#pragma once

#ifdef FELLOE_HIP
#include <hip/hip_runtime.h>
#define FL_GPU(name) hip##name
#define FL_LAUNCH(kernel, blocks, threads, stream, ...) \
  hipLaunchKernelGGL(kernel, blocks, threads, 0, stream, __VA_ARGS__)
#define FL_SHUFFLE_XOR(word, lanes) __shfl_xor(word, lanes)
using GpuProperties = hipDeviceProp_t;
constexpr int kDLPackDeviceType = 10;  // kDLROCM
#else
#include <cuda_runtime.h>
#define FL_GPU(name) cuda##name
#define FL_LAUNCH(kernel, blocks, threads, stream, ...) kernel<<<blocks, threads, 0, stream>>>(__VA_ARGS__)
#define FL_SHUFFLE_XOR(word, lanes) __shfl_xor_sync(0xffffffffu, word, lanes)
using GpuProperties = cudaDeviceProp;
constexpr int kDLPackDeviceType = 2;  // kDLCUDA
#endif
