// Devices belong to the process and are never destroyed, so tensors hold plain pointers to them.
#pragma once

#include <memory>

#include "core/error.h"
#include "kernels/backend.h"

namespace felloe {

constexpr int kMaxCpuDevices = 64;

constexpr std::string_view kWorkerPrefix = "/job:worker/replica:0/task:";

class Connection;

// The attributes of to_device.
struct DeviceId {
  enum Kind : int64_t { kCpu, kGpu, kRemote } kind;
  int64_t number;
};

struct Device {
  std::string name;
  DeviceId id;
  bool is_gpu;  // Of this process.
  int number;   // Among the backend's devices, or the worker's.
  int64_t memory_bytes;
  const Backend* backend;  // Null for a worker's device.
  std::weak_ptr<Connection> connection = {};

  const char* type() const { return name.find("device:GPU") != std::string::npos ? "GPU" : "CPU"; }
  // Whether this process can read the device's memory.
  bool is_host() const { return id.kind == DeviceId::kCpu; }
  bool is_remote() const { return id.kind == DeviceId::kRemote; }
  void check(Failure failure) const {
    if (failure) fail(FL_INTERNAL, name, " failed: ", failure);
  }
};

struct Gpus {
  Gpus();

  std::vector<Device> devices;
  int dlpack_device_type = 0;
  std::string why_none;  // Last, as working it out fills in the others.
};

const Device& cpu_device(int number = 0);
// Loads the GPU library at the first call.
const Gpus& gpus();
const Device& gpu_device(int64_t number);
// For a device of this process.
DeviceId parse_device_name(std::string_view name);

// The path of a library that is installed beside this one.
std::string sibling_library(const char* file_name);

// Defined in the one file that knows how this build was configured.
extern const bool kBuiltWithGpu;
extern const bool kBuiltWithBlas;

}  // namespace felloe
