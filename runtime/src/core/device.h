// Devices belong to the process and are never destroyed, so tensors hold plain pointers to them.
#pragma once

#include "core/error.h"
#include "kernels/backend.h"

namespace felloe {

constexpr int kMaxCpuDevices = 64;

struct Device {
  std::string name;
  bool is_gpu;
  int number;
  int64_t memory_bytes;
  const Backend* backend;

  const char* type() const { return is_gpu ? "GPU" : "CPU"; }
  // Whether this process can read the device's memory.
  bool is_host() const { return !is_gpu; }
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

struct DeviceId {
  bool is_gpu;
  int64_t number;
};

const Device& cpu_device(int number = 0);
// Loads the GPU library at the first call.
const Gpus& gpus();
const Device& gpu_device(int64_t number);
DeviceId parse_device_name(std::string_view name);

// The path of a library that is installed beside this one.
std::string sibling_library(const char* file_name);

// Defined in the one file that knows how this build was configured.
extern const bool kBuiltWithGpu;
extern const bool kBuiltWithBlas;

}  // namespace felloe
