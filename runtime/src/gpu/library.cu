// The GPU library's one export, and its transfers.
#include "gpu/blas.cuh"
#include "gpu/device.cuh"
#include "gpu/kernels.h"
#include "kernels/functors.h"

namespace felloe::gpu {
namespace {

__global__ void store_bytes(char* to, Pack<char, 8> bytes, int count) {
  if (static_cast<int>(threadIdx.x) < count) to[threadIdx.x] = bytes.items[threadIdx.x];
}

Failure copy_and_wait(int device, void* to, const void* from, int64_t bytes, FL_GPU(MemcpyKind) kind) {
  Queue queue(device);
  queue.check(FL_GPU(MemcpyAsync)(to, from, bytes, kind, queue.stream));
  queue.check(FL_GPU(StreamSynchronize)(queue.stream));
  return queue.failure;
}

Failure upload(int device, void* to, const void* from, int64_t bytes) {
  Pack<char, 8> scalar = {};
  if (bytes > 8) return copy_and_wait(device, to, from, bytes, FL_GPU(MemcpyHostToDevice));
  // A scalar travels as a kernel's argument, so that making one does not wait for the device.
  memcpy(scalar.items, from, bytes);
  Queue queue(device);
  queue.launch(store_bytes, 1, static_cast<char*>(to), scalar, static_cast<int>(bytes));
  return queue.failure;
}

Failure download(int device, void* to, const void* from, int64_t bytes) {
  return copy_and_wait(device, to, from, bytes, FL_GPU(MemcpyDeviceToHost));
}

Failure synchronize(int device) {
  Queue queue(device);
  queue.check(FL_GPU(StreamSynchronize)(queue.stream));
  return queue.failure;
}

}  // namespace
}  // namespace felloe::gpu

extern "C" __attribute__((visibility("default"))) const felloe::GpuLibrary* felloe_gpu_library() {
  using namespace felloe::gpu;
  static const felloe::GpuLibrary library = {
      felloe::kGpuInterface,
      kDLPackDeviceType,
      count_devices,
      memory_bytes,
      {allocate, release, upload, download, synchronize, map, reduce, matmul, softmax, gather, scatter_add},
  };
  return &library;
}
