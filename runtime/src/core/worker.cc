#include "core/worker.h"

#include <pthread.h>

#include <deque>
#include <thread>

namespace felloe {
namespace {

std::atomic<int> generation{0};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

int fork_generation() { return generation.load(std::memory_order_relaxed); }

void Completion::finish(Error outcome) {
  std::lock_guard lock(mutex_);
  outcome_ = std::move(outcome);
  done_ = true;
  finished_.notify_all();
}

const Error& Completion::wait() {
  if (done_) return outcome_;
  if (generation_ != fork_generation())
    fail(FL_ABORTED, "the process forked before this tensor was computed");
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return done_.load(); });
  return outcome_;
}

struct Worker::Queue {
  // Each queued op holds its output's memory, so the queue must not grow without bound.
  static constexpr size_t kLimit = 256;

  ~Queue() {
    {
      std::lock_guard lock(mutex);
      closing = true;
    }
    changed.notify_all();
    if (thread.joinable()) thread.join();
  }

  std::function<void()> next() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return closing || !jobs.empty(); });
    if (jobs.empty()) return nullptr;
    std::function<void()> job = std::move(jobs.front());
    jobs.pop_front();
    changed.notify_all();
    return job;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  bool closing = false;
  std::thread thread;
};

Worker::Worker() = default;
Worker::~Worker() = default;

void Worker::post(std::function<void()> job) {
  Queue& queue = queue_.get();
  std::unique_lock lock(queue.mutex);
  if (!queue.thread.joinable()) {
    queue.thread = std::thread([&queue] {
      while (const std::function<void()> next = queue.next()) next();
    });
  }
  queue.changed.wait(lock, [&queue] { return queue.jobs.size() < Queue::kLimit; });
  queue.jobs.push_back(std::move(job));
  queue.changed.notify_all();
}

}  // namespace felloe
