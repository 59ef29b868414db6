// Tells which tapes a tensor depends on, whichever thread computed it. A tape records only the ops of its own
// thread, so a tensor that carries a tape's mark and is unknown to that tape has lost its gradient.
//
// A mark is one of 64 bits. Bits are reused, so a bit counts only if the tensor was marked after the tape
// took it. While more than 64 tapes record at once, the extra ones have no mark.
#pragma once

#include "core/tensor.h"

namespace felloe {

class TapeMark {
 public:
  void set_recording(bool is_recording);
  void put_on(Tensor& tensor);
  bool is_on(const Tensor& tensor) const;

 private:
  bool is_held() const;
  void take_a_bit();

  int bit_ = -1;
  uint64_t taken_at_ = 0;
};

// Returns the marks on the tensor of the tapes that are recording now, on any thread.
uint64_t recording_marks(const Tensor& tensor);
void copy_marks(Inputs inputs, Tensor& output);

// Gives a new tensor the marks of the tensors that it was computed from.
inline void inherit_marks(Inputs inputs, Tensor& output) {
  for (const Tensor* input : inputs) {
    if (input->tape_marks.load(std::memory_order_relaxed) != 0) return copy_marks(inputs, output);
  }
}

}  // namespace felloe
