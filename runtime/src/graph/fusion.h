// Runs a chain of elementwise ops on the host as one loop, so that the values between them never leave the
// cache.
#pragma once

#include "cpu/cpu.h"
#include "graph/program.h"
#include "ops/elementwise.h"

namespace felloe {

class FusedOp {
 public:
  // Inputs and outputs together.
  static constexpr int kMaxOperands = 32;

  struct Member {
    const Node* node;
    MapStep step;
  };

  // The members all have one shape and device. `uses` counts each value's readers in the whole program.
  FusedOp(const Program& program, Span<Member> members, const std::vector<int>& uses);

  // If not, the members must be split among several.
  bool fits() const;
  const std::vector<int>& inputs() const { return inputs_; }
  // Lets an output take over the memory of those inputs that `is_needed_later` does not flag.
  void plan_reuse(const Program& program, const Flags& is_needed_later);
  void run(const Program& program, Refs& values) const;

 private:
  struct Instruction {
    cpu::MapLoop loop;
    int slots[felloe::kMaxOperands];  // The output's first.
  };
  struct Output {
    int value;
    int written_by;
    int donor = -1;  // A value.
  };

  // The slots are numbered in this order, and the registers come last.
  std::vector<Output> outputs_;
  std::vector<int> inputs_;
  int registers_ = 0;

  std::vector<Instruction> instructions_;
  std::vector<int> input_last_read_;
  int widest_ = 1;
};

}  // namespace felloe
