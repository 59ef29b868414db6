#include "autodiff/marks.h"

#include "core/worker.h"

namespace felloe {
namespace {

constexpr int kMarkCount = 64;

PerProcess<std::mutex>* const marks_mutex = new PerProcess<std::mutex>;
// The clock advances whenever a tape takes a bit.
std::atomic<uint64_t> mark_clock{0};
std::atomic<uint64_t> bit_taken_at[kMarkCount];
std::atomic<uint64_t> recording_bits{0};

uint64_t valid_marks(const Tensor& tensor, uint64_t among) {
  // A writer stores the marks first, so a new time is never paired with old marks.
  const uint64_t marked_at = tensor.marked_at;
  uint64_t marks = tensor.tape_marks & among;
  for (uint64_t rest = marks; rest != 0; rest &= rest - 1) {
    const int bit = __builtin_ctzll(rest);
    if (marked_at < bit_taken_at[bit]) marks &= ~(uint64_t{1} << bit);
  }
  return marks;
}

}  // namespace

bool TapeMark::is_held() const { return bit_ >= 0 && bit_taken_at[bit_] == taken_at_; }

// Takes the bit that has been idle for longest. The caller holds the mutex.
void TapeMark::take_a_bit() {
  if (is_held()) return;
  bit_ = -1;
  for (int attempt = 0; attempt < kMarkCount && bit_ < 0; ++attempt) {
    taken_at_ = mark_clock + 1;
    if ((recording_bits >> taken_at_ % kMarkCount & 1) == 0) {
      bit_ = static_cast<int>(taken_at_ % kMarkCount);
      bit_taken_at[bit_] = taken_at_;
    }
    mark_clock = taken_at_;
  }
}

void TapeMark::set_recording(bool is_recording) {
  std::lock_guard lock(marks_mutex->get());
  if (is_recording) take_a_bit();
  if (!is_held()) return;
  if (is_recording) {
    recording_bits |= uint64_t{1} << bit_;
  } else {
    recording_bits &= ~(uint64_t{1} << bit_);
  }
}

void TapeMark::put_on(Tensor& tensor) {
  std::lock_guard lock(marks_mutex->get());
  take_a_bit();
  if (!is_held()) return;
  tensor.tape_marks = valid_marks(tensor, ~uint64_t{0}) | uint64_t{1} << bit_;
  tensor.marked_at = mark_clock.load();
}

bool TapeMark::is_on(const Tensor& tensor) const {
  return tensor.tape_marks != 0 && is_held() && valid_marks(tensor, uint64_t{1} << bit_) != 0;
}

uint64_t recording_marks(const Tensor& tensor) {
  return tensor.tape_marks == 0 ? 0 : valid_marks(tensor, recording_bits);
}

void copy_marks(Inputs inputs, Tensor& output) {
  if (output.graph) return;
  const uint64_t now = mark_clock;
  uint64_t marks = 0;
  for (const Tensor* input : inputs) marks |= recording_marks(*input);
  output.tape_marks.store(marks, std::memory_order_relaxed);
  output.marked_at.store(now, std::memory_order_relaxed);
}

}  // namespace felloe
