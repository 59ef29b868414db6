// Background threads that survive a fork, and the results that they owe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "core/error.h"

namespace felloe {

// Changes in the child of each fork, where the parent's other threads no longer exist.
int fork_generation();

// Holds a T that has threads or locks. A forked child gets a new one, and abandons the one that it cannot
// clean up.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  ~PerProcess() {
    Slot* slot = slot_.load();
    if (slot && slot->generation == fork_generation()) delete slot;
  }

  T& get() {
    Slot* slot = slot_.load(std::memory_order_acquire);
    if (slot && slot->generation == fork_generation()) return slot->value;
    auto fresh = std::make_unique<Slot>();
    return slot_.compare_exchange_strong(slot, fresh.get()) ? fresh.release()->value : slot->value;
  }

 private:
  struct Slot {
    int generation = fork_generation();
    T value;
  };
  std::atomic<Slot*> slot_{nullptr};
};

// A T that is made at its first use and never destroyed, for one that loads a library. A static variable
// would leave a child that is forked meanwhile waiting for a thread that it does not have.
template <class T>
class LoadedOnce {
 public:
  // Null in such a child, where the library is half loaded for good.
  T* get() {
    if (T* value = value_.load(std::memory_order_acquire)) return value;
    std::lock_guard lock(mutex_.get());
    if (value_ || loading_.exchange(true)) return value_;
    try {
      return value_ = new T;
    } catch (...) {
      loading_ = false;
      throw;
    }
  }

 private:
  PerProcess<std::mutex> mutex_;
  std::atomic<bool> loading_{false};
  std::atomic<T*> value_{nullptr};
};

// The outcome of one piece of background work.
class Completion {
 public:
  void finish(Error outcome);
  const Error& wait();

 private:
  const int generation_ = fork_generation();
  std::mutex mutex_;
  std::condition_variable finished_;
  std::atomic<bool> done_{false};
  Error outcome_;
};

// A thread, started on demand, that runs jobs in order. Jobs must not throw. Destruction waits for them all.
class Worker {
 public:
  Worker();
  ~Worker();
  // Waits while the queue is full.
  void post(std::function<void()> job);

 private:
  struct Queue;
  PerProcess<Queue> queue_;
};

}  // namespace felloe
