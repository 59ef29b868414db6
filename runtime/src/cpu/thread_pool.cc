#include <sched.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "core/worker.h"
#include "cpu/cpu.h"

namespace felloe::cpu {
namespace {

constexpr int kMaxThreads = 256;
// Ops tend to come in runs, and waking a sleeping thread takes longer than many of them.
constexpr std::chrono::microseconds kSpinTime{200};

// Reads the first two numbers of a file; those that are missing stay as they were.
void read_numbers(const char* path, double* first, double* second) {
  FILE* file = std::fopen(path, "re");
  if (!file) return;
  [[maybe_unused]] const int matched = std::fscanf(file, "%lf %lf", first, second);
  std::fclose(file);
}

int default_thread_count() {
  const char* chosen = std::getenv("FELLOE_NUM_THREADS");
  if (chosen && std::atoi(chosen) > 0) return std::atoi(chosen);
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
  double quota = 0, period = 0, unused;
  read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
  read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
  read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
  return quota > 0 && period > 0 && quota / period < cores ? static_cast<int>(ceil(quota / period)) : cores;
}

template <class Condition>
bool spin_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int attempt = 0; attempt < 64; ++attempt) {
      if (condition()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Runs one job at a time. The caller works too, so a job ends even if no helper ever wakes.
class Pool {
 public:
  // Returns false if another job is running.
  bool try_run(int64_t count, int parts, RangeTask task, const void* state) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_helpers(static_cast<int>(smaller(parts, thread_count())) - 1);
    job_ = {count, parts, task, state};
    unfinished_ = parts;
    unclaimed_ = parts;
    if (sleepers_ > 0) {
      std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    work();
    while (!spin_until([this] { return unfinished_ == 0; })) std::this_thread::yield();
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void start_helpers(int wanted) try {
    for (; helpers_ < wanted; ++helpers_) std::thread([this, rank = helpers_ + 1] { help(rank); }).detach();
  } catch (const std::system_error&) {
    // Fewer threads do the same work.
  }

  void work() {
    for (int left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      // The claim keeps job_ in place until this part is finished.
      const int64_t share = divide_up(job_.count, job_.parts), begin = (job_.parts - left) * share;
      if (begin < job_.count) job_.task(job_.state, begin, smaller(begin + share, job_.count));
      --unfinished_;
      left = unclaimed_;
    }
  }

  [[noreturn]] void help(int rank) {
    const auto has_work = [this, rank] { return unclaimed_ > 0 && rank < thread_count(); };
    for (;; work()) {
      if (spin_until(has_work)) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, has_work);
      --sleepers_;
    }
  }

  struct {
    int64_t count;
    int parts;
    RangeTask task;
    const void* state;
  } job_ = {};
  std::atomic<bool> busy_{false};
  std::atomic<int> unclaimed_{0}, unfinished_{0}, sleepers_{0};
  int helpers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

std::atomic<int> chosen_thread_count{0};
// Never destroyed: its threads outlive static destructors.
PerProcess<Pool>* const pool = new PerProcess<Pool>;

}  // namespace

int thread_count() {
  if (chosen_thread_count.load(std::memory_order_relaxed) == 0) set_thread_count(0);
  return chosen_thread_count.load(std::memory_order_relaxed);
}

void set_thread_count(int count) {
  chosen_thread_count = static_cast<int>(smaller(count > 0 ? count : default_thread_count(), kMaxThreads));
}

void run_ranges(int64_t count, int64_t cost_per_item, RangeTask task, const void* state) {
  const int64_t worth = cost_per_item >= kGrain ? count : count * cost_per_item / kGrain;
  if (worth > 1 && thread_count() > 1) {
    // Several parts a thread even out a thread that starts late.
    if (pool->get().try_run(count, static_cast<int>(smaller(worth, 4 * thread_count())), task, state)) return;
  }
  task(state, 0, count);
}

}  // namespace felloe::cpu
