#include "core/context.h"

#include <arpa/inet.h>

#include <charconv>
#include <utility>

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

std::string_view trim(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first == kNowhere ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

}  // namespace

void FL_SessionOptions::set_target(std::string_view target) {
  std::string_view remote;
  if (!trim(target).empty()) {
    for (std::string_view entry : split(target, ',')) {
      entry = trim(entry);
      if (entry == "local") continue;
      if (!is_host_and_port(entry))
        invalid("target entry '", entry, "' is not 'local', 'ip:port' or 'host:port'");
      if (remote.empty()) remote = entry;
    }
  }
  remote_entry = remote;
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
  if (!options.remote_entry.empty()) {
    fail(FL_UNIMPLEMENTED, "target entry '", options.remote_entry,
         "' is remote, and felloe runs only in this process; use 'local'");
  }
}

FL_Context::~FL_Context() = default;

const Device& FL_Context::device(DeviceId id) const {
  if (id.is_gpu) return gpu_device(id.number);
  if (id.number < 0 || id.number >= cpu_devices) {
    invalid("there is no cpu:", id.number, "; the last is cpu:", cpu_devices - 1,
            ". Make a context with more CPU devices, or a parallel device that names it");
  }
  return cpu_device(static_cast<int>(id.number));
}

const Device& FL_Context::device(const char* name) const {
  return name ? device(parse_device_name(name)) : cpu_device();
}

void FL_Context::add_cpu_devices_up_to(int64_t number) {
  if (number >= kMaxCpuDevices)
    invalid("there is no cpu:", number, "; the limit is ", kMaxCpuDevices, " CPU devices");
  int count = cpu_devices;
  while (count <= number && !cpu_devices.compare_exchange_weak(count, static_cast<int>(number) + 1)) continue;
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
