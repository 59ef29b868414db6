#pragma once

#include <atomic>
#include <memory>

#include "core/device.h"

struct FL_SessionOptions {
  std::vector<std::string> workers;             // The entries of the target that are not "local".
  std::vector<std::string> transport_settings;  // A name and then a value for each.
  int cpu_devices = 1;
  bool asynchronous = false;
  int (*interrupt_check)(void* state) = nullptr;
  void* interrupt_state = nullptr;

  void set_target(std::string_view target);
};

namespace felloe {

class Worker;
using Context = FL_Context;

// What the calling thread is in the middle of.
struct ThreadState {
  FL_Tape* tapes;  // The innermost that is recording; each links to the next.
  FL_Graph* graph;
  const std::atomic<bool>* cancelled;
};
// Plain __thread needs no guard for its initialisation.
extern __thread ThreadState this_thread;

inline void throw_if_cancelled(const ThreadState& thread) {
  if (thread.cancelled && thread.cancelled->load())
    fail(FL_CANCELLED, "cancelled: another device failed or was stopped");
}

}  // namespace felloe

struct FL_Context : std::enable_shared_from_this<FL_Context> {
  explicit FL_Context(const FL_SessionOptions& options);
  ~FL_Context();

  // Null means the first CPU.
  const felloe::Device& device(const char* name) const;
  // If it names a logical CPU device that the context lacks, adds that first.
  const felloe::Device& device_on_demand(const char* name);
  bool interrupted() const {
    return options.interrupt_check && options.interrupt_check(options.interrupt_state);
  }

  void log_op(const char* name) {
    if (logging.load(std::memory_order_relaxed)) append_to_log(name);
  }
  std::vector<std::string> take_log();

  const FL_SessionOptions options;
  std::atomic<int> cpu_devices;
  std::atomic<bool> logging{false};
  const std::unique_ptr<felloe::Worker> background;  // Set if asynchronous.
  std::vector<std::shared_ptr<felloe::Connection>> workers;
  std::shared_ptr<FL_Context> handle;  // The C caller's reference.

 private:
  struct Log;
  const felloe::Device& local_device(felloe::DeviceId id) const;
  const felloe::Device& worker_device(std::string_view name) const;
  void append_to_log(const char* name);
  const std::unique_ptr<Log> log_;
};
