// Reverse-mode differentiation: a tape records ops, then walks them backwards.
#pragma once

#include <functional>
#include <unordered_map>

#include "ops/value.h"

namespace felloe {

using Tape = FL_Tape;

// The gradient of something that is not an op of the table. It gets a gradient, or null, for each output, and
// returns the same for each input; it may leave out those that are not wanted.
using Backward =
    std::function<Refs(Context& context, const Refs& gradients, const std::vector<bool>& wanted)>;

// The steps of work done on behalf of another thread. Calling one shows it to the calling thread's tapes.
using Journal = std::vector<std::function<void()>>;

// Each shows a step to the tapes that are recording on this thread.
void record_op(const Call& call, Tensor& output);
void record_backward(Inputs inputs, Span<Ref> outputs, const Backward& backward);

}  // namespace felloe

struct FL_Tape : std::enable_shared_from_this<FL_Tape> {
  explicit FL_Tape(bool persistent) : persistent_(persistent) {}

  void begin();
  void end();
  bool is_recording_here() const;
  void watch(felloe::Tensor& tensor);
  int64_t op_count();
  // `seeds` is empty, or has a tensor or null for each target.
  felloe::Refs gradient(felloe::Context& context, felloe::Inputs targets, felloe::Inputs seeds,
                        felloe::Inputs sources);

  std::shared_ptr<FL_Tape> handle;  // The C caller's reference.
  // If set, the tape records nothing itself, and writes every step here.
  felloe::Journal* journal = nullptr;

 private:
  friend void felloe::record_op(const felloe::Call&, felloe::Tensor&);
  friend void felloe::record_backward(felloe::Inputs, felloe::Span<felloe::Ref>, const felloe::Backward&);

  // A tensor that the tape follows. All fields but the first are scratch for `gradient`.
  struct Slot {
    int consumers = 0;
    bool leads_to_source = false;
    felloe::Ref gradient;
    std::vector<felloe::Patch> patches;  // Still to be added to the gradient.
    int64_t patched_elements = 0;
  };

  // The result of a step, held until it is seen that only tapes hold it.
  class Result {
   public:
    Result(felloe::Tensor& tensor, Slot& slot, bool saved);
    Result(Result&&) = default;
    ~Result() { let_go(); }
    bool is_abandoned() const;
    void let_go();

    felloe::Ref tensor;
    const uint64_t id;
    Slot& slot;
    const bool saved;
  };

  struct Step {
    const felloe::Op* op = nullptr;
    std::vector<int64_t> attributes;
    felloe::Backward backward;  // If there is no op.
    std::vector<felloe::Operand> operands;
    std::vector<Slot*> sources;  // Null for an operand that is not followed.
    std::vector<Result> results;
  };

  class Claim;
  class Walk;

  Slot* find(const felloe::Tensor& tensor);
  Step* start_step(felloe::Inputs inputs, const felloe::Tensor& output, bool save_inputs);
  void add_result(Step& step, felloe::Tensor& output, bool saved);
  void sweep_if_due();
  void sweep();

  const bool persistent_;
  bool spent_ = false;
  bool walking_ = false;
  // The thread that is using the tape, and how many of its calls and recordings are doing so.
  std::atomic<const felloe::ThreadState*> owner_{nullptr};
  int claims_ = 0;

  std::shared_ptr<FL_Tape> while_recording_;
  FL_Tape* outer_ = nullptr;
  std::shared_ptr<felloe::Graph> scope_;

  std::unordered_map<uint64_t, Slot> slots_;
  std::vector<std::unique_ptr<Step>> steps_;
  int64_t bytes_since_sweep_ = 0;
  size_t steps_after_sweep_ = 0;
};
