// The host side of a device. All work goes on its one stream, so a freed block can be handed out again at
// once.
#pragma once

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <unordered_map>
#include <vector>

#include "gpu/device.h"

namespace felloe::gpu {
namespace {

struct DeviceState {
  std::mutex mutex;
  bool ready = false;
  FL_GPU(Stream_t) stream = nullptr;
  GpuProperties properties = {};
  std::unordered_map<int64_t, std::vector<void*>> free_blocks;  // by size
};

// Never freed: tensors may outlive static destructors.
DeviceState* states = nullptr;

// With no cache, every block has its exact size, so that a memory checker sees overruns.
bool is_caching() {
  static const char* const setting = std::getenv("FELLOE_GPU_CACHE");
  return !setting || std::strcmp(setting, "0") != 0;
}

// Eight sizes between powers of two: at most an eighth of a block is wasted.
int64_t block_size(int64_t bytes) {
  int64_t step = 512;
  while (step * 16 <= bytes) step *= 2;
  return is_caching() ? divide_up(bytes, step) * step : bytes;
}

void* allocate_from_driver(int64_t bytes) {
  void* data = nullptr;
  return failure_of(FL_GPU(Malloc)(&data, bytes)) ? nullptr : data;
}

}  // namespace

Failure failure_of(FL_GPU(Error_t) error) {
  if (error == FL_GPU(Success)) return nullptr;
  (void)FL_GPU(GetLastError)();  // Or the next launch would be blamed.
  return FL_GPU(GetErrorString)(error);
}

Failure count_devices(int* count) {
  if (const Failure failure = failure_of(FL_GPU(GetDeviceCount)(count))) return failure;
  states = new (std::nothrow) DeviceState[*count];
  return states ? nullptr : "out of memory";
}

Failure memory_bytes(int device, int64_t* bytes) {
  const Failure failure = failure_of(FL_GPU(GetDeviceProperties)(&states[device].properties, device));
  *bytes = static_cast<int64_t>(states[device].properties.totalGlobalMem);
  return failure;
}

Queue::Queue(int number) : device(number), previous_device_(number) {
  check(FL_GPU(GetDevice)(&previous_device_));
  if (previous_device_ != device) check(FL_GPU(SetDevice)(device));
  DeviceState& state = states[device];
  std::lock_guard<std::mutex> lock(state.mutex);
  // A blocking stream, which orders itself with other libraries' work on the default stream.
  if (!state.ready) check(FL_GPU(StreamCreate)(&state.stream));
  state.ready |= !failure;
  stream = state.stream;
  warp_width = state.properties.warpSize;
  resident_blocks = kBlocksPerMultiprocessor * state.properties.multiProcessorCount;
}

Queue::~Queue() {
  if (previous_device_ != device) (void)FL_GPU(SetDevice)(previous_device_);
}

void* allocate(int device, int64_t bytes) {
  DeviceState& state = states[device];
  const int64_t size = block_size(bytes);
  {
    std::lock_guard<std::mutex> lock(state.mutex);
    const auto found = state.free_blocks.find(size);
    if (found != state.free_blocks.end() && !found->second.empty()) {
      void* data = found->second.back();
      found->second.pop_back();
      return data;
    }
  }
  const Queue queue(device);
  if (void* data = allocate_from_driver(size)) return data;
  std::lock_guard<std::mutex> lock(state.mutex);
  for (const auto& sized : state.free_blocks) {
    for (void* data : sized.second) (void)FL_GPU(Free)(data);
  }
  state.free_blocks.clear();
  return allocate_from_driver(size);
}

void release(int device, void* data, int64_t bytes) {
  if (is_caching()) {
    try {
      std::lock_guard<std::mutex> lock(states[device].mutex);
      return states[device].free_blocks[block_size(bytes)].push_back(data);
    } catch (const std::bad_alloc&) {
      // The driver takes it back instead.
    }
  }
  const Queue queue(device);
  (void)FL_GPU(Free)(data);
}

}  // namespace felloe::gpu
