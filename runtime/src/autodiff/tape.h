// Reverse-mode differentiation: a tape records ops, then walks them backwards.
#pragma once

#include <functional>
#include <unordered_map>

#include "autodiff/marks.h"
#include "ops/value.h"

namespace felloe {

using Tape = FL_Tape;

// In a graph, whether a loop connects two tensors is known only when the graph runs. A gradient therefore has
// a 0-d bool beside it. Where that is false, the gradient is zeros and stands for "no gradient": it must not
// be multiplied by a slope, which may be infinite.
struct Gradient {
  Ref value;    // Null if there is certainly no gradient.
  Ref present;  // Null if there certainly is one.
};
using Gradients = std::vector<Gradient>;

// Returns the flag of the sum of two gradients that have these flags.
Ref either_present(Context& context, const Ref& a, const Ref& b);
// Returns zeros in place of `value` where the flag is false.
Ref zero_unless(Context& context, Ref value, const Ref& present);

// The gradient of something that is not an op of the table. It gets a gradient, or null, for each output, and
// returns the same for each input; it may leave out those that are not wanted.
using Backward =
    std::function<Gradients(Context& context, const Gradients& gradients, const std::vector<bool>& wanted)>;

// The steps of work done on behalf of another thread. Calling one shows it to the calling thread's tapes.
using Journal = std::vector<std::function<void()>>;

// Each shows a step to the tapes that are recording on this thread.
void record_op(const Call& call, Tensor& output);
// `originals` are the tensors that the outputs stand in for. If they depend on a tensor in some other way
// than through `inputs`, asking for that tensor's gradient is an error.
void record_backward(Inputs inputs, Span<Ref> outputs, const Backward& backward, Inputs originals = {});
// Returns whether a gradient could still flow through the tensor to a tape that is recording on this thread.
bool is_watched(const Tensor& tensor);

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
  friend void felloe::record_backward(felloe::Inputs, felloe::Span<felloe::Ref>, const felloe::Backward&,
                                      felloe::Inputs);
  friend bool felloe::is_watched(const felloe::Tensor&);

  struct Step;

  // A tensor that the tape follows.
  struct Slot {
    int consumers = 0;
    const Step* producer = nullptr;
    // The remaining fields are scratch for `gradient`.
    bool leads_to_source = false;
    felloe::Ref gradient, present;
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
    std::vector<Slot*> sources;     // Null for an operand that is not followed.
    std::vector<Slot*> undeclared;  // What the results depend on, and `backward` gives no gradient for.
    std::vector<Result> results;
  };

  class Claim;
  class Walk;

  Slot* find(const felloe::Tensor& tensor);
  Slot* follow(const felloe::Tensor& tensor);
  std::vector<Slot*> find_undeclared(felloe::Inputs inputs, felloe::Inputs originals);
  Step* start_step(felloe::Inputs inputs, const felloe::Tensor& output, bool save_inputs,
                   felloe::Inputs originals = {});
  felloe::Graph* log_in(felloe::Graph* graph);
  void log(felloe::Graph* graph, const char* call, felloe::Inputs inputs = {});
  felloe::Refs logged_gradient(felloe::Context& context, felloe::Graph& graph, felloe::Inputs targets,
                               felloe::Inputs seeds, felloe::Inputs sources);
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

  // The graph with free axes that logs this tape's calls, and the tape's number there.
  std::shared_ptr<felloe::Graph> logged_in_;
  int64_t number_in_log_ = 0;

  felloe::TapeMark mark_;
  std::unordered_map<uint64_t, Slot> slots_;
  // Tensors that another thread computed from tensors that the tape follows.
  std::vector<Slot*> strays_;
  std::vector<std::unique_ptr<Step>> steps_;
  int64_t bytes_since_sweep_ = 0;
  size_t steps_after_sweep_ = 0;
};
