#include "core/context.h"

#include <arpa/inet.h>

#include <charconv>
#include <utility>

#include "core/remote.h"
#include "core/worker.h"

using namespace felloe;

__thread ThreadState felloe::this_thread;

namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != kNowhere; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

bool is_address(int family, std::string_view text) {
  in6_addr parsed;
  return inet_pton(family, std::string(text).c_str(), &parsed) == 1;
}

bool is_host(std::string_view host) {
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') {
    return is_address(AF_INET6, host.substr(1, host.size() - 2));
  }
  if (host.find_first_not_of("0123456789.") == kNowhere) return is_address(AF_INET, host);
  for (std::string_view label : split(host, '.')) {
    if (label.empty() || label.size() > 63 || label.front() == '-' || label.back() == '-') return false;
    if (label.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_") !=
        kNowhere)
      return false;
  }
  return host.size() <= 253;
}

bool is_host_and_port(std::string_view entry) {
  const size_t colon = entry.rfind(':');
  if (colon == kNowhere) return false;
  uint16_t port = 0;
  const auto [end, problem] = std::from_chars(entry.data() + colon + 1, entry.data() + entry.size(), port);
  return problem == std::errc() && end == entry.data() + entry.size() && port > 0 &&
         is_host(entry.substr(0, colon));
}

bool is_on_a_worker(std::string_view device) {
  return device.substr(0, kWorkerPrefix.size()) == kWorkerPrefix;
}

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first == kNowhere ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

}  // namespace

void FL_SessionOptions::set_target(std::string_view target) {
  std::vector<std::string> remote;
  if (!trim(target).empty()) {
    for (std::string_view entry : split(target, ',')) {
      entry = trim(entry);
      if (entry == "local") continue;
      if (!is_host_and_port(entry))
        invalid("target entry '", entry, "' is not 'local', 'ip:port' or 'host:port'");
      remote.emplace_back(entry);
    }
  }
  workers = std::move(remote);
}

struct FL_Context::Log {
  static constexpr size_t kLimit = size_t{1} << 24;
  std::mutex mutex;
  std::vector<const char*> names;
};

FL_Context::FL_Context(const FL_SessionOptions& chosen)
    : options(chosen),
      cpu_devices(chosen.cpu_devices),
      background(chosen.asynchronous ? std::make_unique<Worker>() : nullptr),
      log_(std::make_unique<Log>()) {
  for (const std::string& address : options.workers)
    workers.push_back(
        Connection::open(address, static_cast<int>(workers.size()), options.transport_settings));
}

FL_Context::~FL_Context() = default;

const Device& FL_Context::local_device(DeviceId id) const {
  if (id.kind == DeviceId::kGpu) return gpu_device(id.number);
  if (id.number < 0 || id.number >= cpu_devices) {
    invalid("there is no cpu:", id.number, "; the last is cpu:", cpu_devices - 1,
            ". Make a context with more CPU devices, or a parallel device that names it");
  }
  return cpu_device(static_cast<int>(id.number));
}

const Device& FL_Context::worker_device(std::string_view name) const {
  std::vector<std::string> known;
  for (const auto& worker : workers) {
    for (const Device* device : worker->devices) {
      if (device->name == name) return *device;
      known.push_back(device->name);
    }
  }
  if (known.empty())
    invalid("there is no ", name, " in this context; use the context whose target names that worker");
  invalid("there is no ", name, "; the workers' devices are ", comma_separated(known));
}

const Device& FL_Context::device(const char* name) const {
  if (!name) return cpu_device();
  return is_on_a_worker(name) ? worker_device(name) : local_device(parse_device_name(name));
}

const Device& FL_Context::device_on_demand(const char* name) {
  if (is_on_a_worker(name)) return worker_device(name);
  const DeviceId id = parse_device_name(name);
  if (id.kind == DeviceId::kCpu) {
    if (id.number >= kMaxCpuDevices)
      invalid("there is no cpu:", id.number, "; the limit is ", kMaxCpuDevices, " CPU devices");
    int count = cpu_devices;
    while (count <= id.number && !cpu_devices.compare_exchange_weak(count, static_cast<int>(id.number) + 1))
      continue;
  }
  return local_device(id);
}

void FL_Context::append_to_log(const char* name) {
  std::lock_guard lock(log_->mutex);
  if (log_->names.size() < Log::kLimit) log_->names.push_back(name);
}

std::vector<std::string> FL_Context::take_log() {
  std::lock_guard lock(log_->mutex);
  const std::vector<const char*> names = std::exchange(log_->names, {});
  return {names.begin(), names.end()};
}
