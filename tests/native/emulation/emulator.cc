// The runtime behind hip/hip_runtime.h. EMULATED_WARP_WIDTH and EMULATED_MULTIPROCESSORS describe the
// device.
#include <hip/hip_runtime.h>
#include <sanitizer/common_interface_defs.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

dim3 threadIdx, blockIdx, gridDim;
const int warpSize = std::atoi(std::getenv("EMULATED_WARP_WIDTH"));

// Saves the registers that calls preserve, and goes on with the stack `to`. swapcontext would make a system
// call.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
  .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

// What tests read and set through ctypes.
extern "C" {
[[gnu::visibility("default")]] int64_t emulated_launches, emulated_widest_grid, emulated_allocated_bytes;
[[gnu::visibility("default")]] int64_t emulated_allocations, emulated_device_is_broken;
}

namespace {

constexpr int kDevices = 2, kMaxThreads = 256;
constexpr size_t kStackBytes = 64 << 10, kMemoryBytes = 256 << 20;

enum State { kAtShuffle, kAtBarrier, kFinished };

struct Fiber {
  alignas(64) char stack[kStackBytes];
  void* saved;
  State state;
  int offered, lanes, received;
};

std::mutex device_mutex;
Fiber fibers[kMaxThreads];
const std::function<void()>* running_kernel;
void* scheduler_saved;
const void* scheduler_stack;
size_t scheduler_stack_bytes;
// Alternates, so that a missing barrier cannot hide behind one order of the threads.
bool backwards;

std::map<const char*, size_t> allocations;
char streams[kDevices];
thread_local int current_device;
thread_local hipError_t last_error;

void require(bool condition, const char* message) {
  if (condition) return;
  std::fprintf(stderr, "emulator: %s\n", message);
  std::abort();
}

hipError_t failing(hipError_t error) { return last_error = error; }

void suspend(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  __sanitizer_start_switch_fiber(nullptr, scheduler_stack, scheduler_stack_bytes);
  switch_stacks(&fiber.saved, scheduler_saved);
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
}

void fiber_main() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack, &scheduler_stack_bytes);
  for (;; suspend(kFinished)) (*running_kernel)();
}

void resume(int thread) {
  Fiber& fiber = fibers[thread];
  if (!fiber.saved) {
    // What switch_stacks pops: six registers, then where to go, leaving the stack aligned as after a call.
    void** top = reinterpret_cast<void**>(fiber.stack + kStackBytes);
    top[-2] = reinterpret_cast<void*>(fiber_main);
    fiber.saved = top - 8;
  }
  threadIdx.x = thread;
  __sanitizer_start_switch_fiber(nullptr, fiber.stack, kStackBytes);
  switch_stacks(&scheduler_saved, fiber.saved);
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

// Runs a warp through its shuffles, as far ahead of the other warps as the barriers allow.
State run_warp(int first) {
  Fiber* warp = fibers + first;
  for (;;) {
    for (int lane = 0; lane < warpSize; ++lane) resume(first + (backwards ? warpSize - 1 - lane : lane));
    for (int lane = 0; lane < warpSize; ++lane)
      require(warp[lane].state == warp->state, "a warp diverged at a shuffle or barrier");
    if (warp->state != kAtShuffle) return warp->state;
    for (int lane = 0; lane < warpSize; ++lane) warp[lane].received = warp[lane ^ warp[lane].lanes].offered;
  }
}

void run_block(int threads) {
  backwards = !backwards;
  for (int waiting = 1, warps = threads / warpSize; waiting > 0;) {
    waiting = 0;
    for (int warp = 0; warp < warps; ++warp)
      waiting += run_warp((backwards ? warps - 1 - warp : warp) * warpSize) == kAtBarrier;
    require(waiting == 0 || waiting == warps, "only part of a block reached a barrier");
  }
}

bool is_device_memory(const void* data) {
  auto block = allocations.upper_bound(static_cast<const char*>(data));
  return block != allocations.begin() && (--block, data < block->first + block->second);
}

}  // namespace

void __syncthreads() { suspend(kAtBarrier); }

int __shfl_xor(int word, int lanes) {
  require(lanes > 0 && lanes < warpSize, "a shuffle reached outside its warp");
  Fiber& fiber = fibers[threadIdx.x];
  fiber.offered = word;
  fiber.lanes = lanes;
  suspend(kAtShuffle);
  return fiber.received;
}

void run_grid(dim3 blocks, dim3 threads, hipStream_t stream, const std::function<void()>& kernel) {
  require(stream == &streams[current_device], "a launch used another device's stream");
  require(blocks.x > 0 && blocks.y > 0 && blocks.y < 65536, "a launch has a bad grid");
  require(threads.x <= kMaxThreads && threads.x % warpSize == 0 && threads.y == 1,
          "a launch has a bad block");
  std::lock_guard lock(device_mutex);
  ++emulated_launches;
  emulated_widest_grid = std::max(emulated_widest_grid, int64_t{blocks.x} * blocks.y);
  running_kernel = &kernel;
  gridDim = blocks;
  for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) run_block(static_cast<int>(threads.x));
  }
}

hipError_t hipGetDeviceCount(int* count) {
  *count = kDevices;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {kMemoryBytes, warpSize, std::atoi(std::getenv("EMULATED_MULTIPROCESSORS"))};
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = current_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  if (device < 0 || device >= kDevices) return failing(hipErrorInvalidValue);
  current_device = device;
  return hipSuccess;
}

hipError_t hipGetLastError() {
  const hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}

const char* hipGetErrorString(hipError_t error) {
  return error == hipErrorOutOfMemory ? "out of memory" : "invalid value";
}

hipError_t hipStreamCreate(hipStream_t* stream) {
  *stream = &streams[current_device];
  return hipSuccess;
}

hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }

hipError_t hipMalloc(void** data, size_t bytes) {
  std::lock_guard lock(device_mutex);
  if (emulated_device_is_broken) return failing(hipErrorInvalidValue);
  if (emulated_allocated_bytes + bytes > kMemoryBytes || posix_memalign(data, 256, bytes) != 0)
    return failing(hipErrorOutOfMemory);
  // NaN as floats, so that an element which no kernel wrote shows.
  std::memset(*data, 0xff, bytes);
  allocations[static_cast<char*>(*data)] = bytes;
  emulated_allocated_bytes += bytes;
  ++emulated_allocations;
  return hipSuccess;
}

hipError_t hipFree(void* data) {
  std::lock_guard lock(device_mutex);
  const auto block = allocations.find(static_cast<char*>(data));
  require(block != allocations.end(), "hipFree got memory that hipMalloc did not give");
  emulated_allocated_bytes -= block->second;
  allocations.erase(block);
  std::free(data);
  return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
  std::lock_guard lock(device_mutex);
  const bool uploads = kind == hipMemcpyHostToDevice;
  require(is_device_memory(to) == uploads && is_device_memory(from) != uploads, "a copy went the wrong way");
  std::memcpy(to, from, bytes);
  return hipSuccess;
}
