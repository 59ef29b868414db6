#include "core/device.h"

#include <dlfcn.h>
#include <sys/sysinfo.h>

#include <charconv>
#include <cstdlib>

#include "core/worker.h"
#include "cpu/cpu.h"
#include "kernels/functors.h"

namespace felloe {
namespace {

constexpr std::string_view kNamePrefix = "/job:localhost/replica:0/task:0/device:";

Device make_device(bool is_gpu, int number, int64_t memory_bytes, const Backend* backend) {
  return {join({kNamePrefix, is_gpu ? "GPU:" : "CPU:", number}),
          {is_gpu ? DeviceId::kGpu : DeviceId::kCpu, number},
          is_gpu,
          number,
          memory_bytes,
          backend};
}

const Device* make_cpu_devices() {
  struct sysinfo system = {};
  sysinfo(&system);
  const auto memory_bytes = static_cast<int64_t>((system.totalram + system.totalswap) * system.mem_unit);
  auto* devices = new Device[kMaxCpuDevices];
  for (int number = 0; number < kMaxCpuDevices; ++number) {
    devices[number] = make_device(false, number, memory_bytes, &cpu::kBackend);
  }
  return devices;
}

// Returns why there is no GPU, or nothing.
std::string find_gpus(Gpus& found) {
  const char* chosen = std::getenv("FELLOE_GPU_LIBRARY");
  const bool is_chosen = chosen && *chosen;
  if (!is_chosen && !kBuiltWithGpu) return "this is a CPU-only build of felloe; install a CUDA or ROCm build";
  const std::string path = is_chosen ? chosen : sibling_library("libfelloe_gpu.so");
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) return join({"the GPU library or the vendor's runtime could not be loaded: ", dlerror()});
  const auto entry = reinterpret_cast<const GpuLibrary* (*)()>(dlsym(handle, "felloe_gpu_library"));
  const GpuLibrary* library = entry ? entry() : nullptr;
  if (!library || library->interface != kGpuInterface)
    return path + " does not belong to this version of felloe";

  int count = 0;
  Failure failure = library->count_devices(&count);
  for (int number = 0; !failure && number < count; ++number) {
    int64_t memory_bytes = 0;
    failure = library->memory_bytes(number, &memory_bytes);
    if (!failure) found.devices.push_back(make_device(true, number, memory_bytes, &library->backend));
  }
  found.dlpack_device_type = library->dlpack_device_type;
  if (!found.devices.empty()) return "";
  return join(
      {"the GPU library loaded, but found no driver or no device: ", failure ? failure : "the count is 0"});
}

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Taken at load, while a relative path still means what it meant to the loader.
const std::string* const library_folder = [] {
  Dl_info info = {};
  dladdr(reinterpret_cast<void*>(&sibling_library), &info);
  char* real = info.dli_fname ? realpath(info.dli_fname, nullptr) : nullptr;
  auto* folder = new std::string(real ? real : "");
  std::free(real);
  folder->erase(folder->rfind('/') + 1);
  return folder;
}();

const Device* const cpu_devices = make_cpu_devices();
LoadedOnce<Gpus>* const loaded_gpus = new LoadedOnce<Gpus>;

}  // namespace

std::string sibling_library(const char* file_name) { return *library_folder + file_name; }

const Device& cpu_device(int number) { return cpu_devices[number]; }

Gpus::Gpus() : why_none(find_gpus(*this)) {}

const Gpus& gpus() {
  const Gpus* found = loaded_gpus->get();
  if (!found) fail(FL_UNAVAILABLE, "the process forked while it was loading the GPU library");
  return *found;
}

const Device& gpu_device(int64_t number) {
  const std::vector<Device>& devices = gpus().devices;
  if (devices.empty()) fail(FL_UNAVAILABLE, "gpu:", number, " is not available: ", gpus().why_none);
  if (number < 0 || number >= static_cast<int64_t>(devices.size())) {
    invalid("there is no gpu:", number, "; the last is gpu:", devices.size() - 1);
  }
  return devices[number];
}

DeviceId parse_device_name(std::string_view name) {
  std::string_view rest = name;
  remove_prefix(rest, kNamePrefix) || remove_prefix(rest, "/device:") || remove_prefix(rest, "/");
  const bool is_gpu = remove_prefix(rest, "gpu") || remove_prefix(rest, "GPU");
  DeviceId id = {is_gpu ? DeviceId::kGpu : DeviceId::kCpu, 0};
  if (is_gpu || remove_prefix(rest, "cpu") || remove_prefix(rest, "CPU")) {
    if (rest.empty()) return id;
    if (remove_prefix(rest, ":")) {
      const auto [end, problem] = std::from_chars(rest.data(), rest.data() + rest.size(), id.number);
      if (problem == std::errc() && end == rest.data() + rest.size() && id.number >= 0) return id;
    }
  }
  invalid("'", name, "' is not a device name; write 'cpu:0', 'gpu:0' or '", kNamePrefix, "CPU:0'");
}

}  // namespace felloe
