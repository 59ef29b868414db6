#include "autodiff/tape.h"

#include <algorithm>

#include "graph/graph.h"

using namespace felloe;

// Keeps other threads away from the tape while it lives.
class FL_Tape::Claim {
 public:
  explicit Claim(Tape& tape) : tape_(tape) {
    const ThreadState* owner = nullptr;
    if (!tape.owner_.compare_exchange_strong(owner, &this_thread) && owner != &this_thread) {
      fail(FL_FAILED_PRECONDITION, "the tape is in use on another thread");
    }
    ++tape.claims_;
  }
  ~Claim() {
    if (--tape_.claims_ == 0) tape_.owner_ = nullptr;
  }

 private:
  Tape& tape_;
};

FL_Tape::Result::Result(Tensor& output, Slot& its_slot, bool needed)
    : tensor(&output), id(output.id), slot(its_slot), saved(needed) {
  if (!saved) ++tensor->tape_pins;
}

bool FL_Tape::Result::is_abandoned() const {
  return !tensor || tensor->references - tensor->tape_pins <= (saved ? 1 : 0);
}

void FL_Tape::Result::let_go() {
  if (tensor && !saved) --tensor->tape_pins;
  tensor = Ref();
}

bool FL_Tape::is_recording_here() const {
  for (const Tape* tape = this_thread.tapes; tape; tape = tape->outer_) {
    if (tape == this) return true;
  }
  return false;
}

void FL_Tape::begin() {
  const Claim claim(*this);
  if (while_recording_) fail(FL_FAILED_PRECONDITION, "the tape is already recording");
  ++claims_;
  while_recording_ = shared_from_this();
  scope_ = this_thread.graph ? this_thread.graph->shared_from_this() : nullptr;
  outer_ = std::exchange(this_thread.tapes, this);
}

void FL_Tape::end() {
  if (!is_recording_here()) fail(FL_FAILED_PRECONDITION, "the tape is not recording on this thread");
  const std::shared_ptr<Tape> keep_alive = std::move(while_recording_);
  const Claim claim(*this);
  --claims_;
  Tape** link = &this_thread.tapes;
  while (*link != this) link = &(*link)->outer_;
  *link = outer_;
  sweep();
}

void FL_Tape::watch(Tensor& tensor) {
  const Claim claim(*this);
  if (is_floating(tensor.dtype) && !spent_) slots_.try_emplace(tensor.id);
}

int64_t FL_Tape::op_count() {
  const Claim claim(*this);
  sweep();
  return static_cast<int64_t>(steps_.size());
}

FL_Tape::Slot* FL_Tape::find(const Tensor& tensor) {
  const auto found = slots_.find(tensor.id);
  return found == slots_.end() ? nullptr : &found->second;
}

// Returns null if the step is no business of this tape.
FL_Tape::Step* FL_Tape::start_step(Inputs inputs, const Tensor& output, bool save_inputs) {
  if (spent_ || output.graph != scope_) return nullptr;
  if (std::none_of(inputs.begin(), inputs.end(), [this](const Tensor* input) { return find(*input); }))
    return nullptr;
  sweep_if_due();
  auto step = std::make_unique<Step>();
  step->operands.reserve(inputs.size());
  step->sources.reserve(inputs.size());
  for (Tensor* input : inputs) {
    step->operands.push_back({*input, save_inputs ? Ref(input) : Ref()});
    Slot* slot = step->sources.emplace_back(find(*input));
    if (slot) ++slot->consumers;
  }
  return steps_.emplace_back(std::move(step)).get();
}

void FL_Tape::add_result(Step& step, Tensor& output, bool saved) {
  step.results.emplace_back(output, slots_[output.id], saved);
  if (output.free_memory) bytes_since_sweep_ += output.bytes();
}

// A sweep visits every step, so it waits until the steps have doubled, or until as much work went into new
// results.
void FL_Tape::sweep_if_due() {
  const auto steps = static_cast<int64_t>(steps_.size());
  if (steps_.size() > 2 * steps_after_sweep_ + 1024 || bytes_since_sweep_ > 4096 * (steps + 64)) sweep();
}

// Lets go of results that only tapes hold, and drops the steps from which no gradient can ever be asked.
void FL_Tape::sweep() {
  if (walking_) return;
  // Freeing a tensor can run its owner's code, and that may use this tape.
  walking_ = true;
  for (size_t index = steps_.size(); index-- > 0;) {
    bool matters = false;
    for (Result& result : steps_[index]->results) {
      const bool abandoned = result.is_abandoned();
      if (abandoned && !result.saved) result.let_go();
      matters |= !abandoned || result.slot.consumers > 0;
    }
    if (matters) continue;
    const std::unique_ptr<Step> step = std::move(steps_[index]);
    for (Slot* source : step->sources) {
      if (source) --source->consumers;
    }
    for (const Result& result : step->results) slots_.erase(result.id);
  }
  steps_.erase(std::remove(steps_.begin(), steps_.end(), nullptr), steps_.end());
  steps_after_sweep_ = steps_.size();
  bytes_since_sweep_ = 0;
  walking_ = false;
}

void felloe::record_op(const Call& call, Tensor& output) {
  for (Tape* tape = this_thread.tapes; tape; tape = tape->outer_) {
    if (tape->journal && !output.graph) {
      tape->journal->push_back([&op = call.op, inputs = Refs(call.inputs.begin(), call.inputs.end()),
                                attributes = call.attributes.to_vector(), result = Ref(&output)] {
        record_op({op, borrow(inputs), attributes}, *result);
      });
    }
    Tape::Step* step = tape->start_step(call.inputs, output, call.op.saves & kSavesInputs);
    if (!step) continue;
    step->op = &call.op;
    step->attributes = call.attributes.to_vector();
    tape->add_result(*step, output, call.op.saves & kSavesOutput);
  }
}

void felloe::record_backward(Inputs inputs, Span<Ref> outputs, const Backward& backward) {
  for (Tape* tape = this_thread.tapes; tape && outputs.size() > 0; tape = tape->outer_) {
    if (tape->journal && !outputs[0]->graph) {
      tape->journal->push_back([operands = Refs(inputs.begin(), inputs.end()), results = outputs.to_vector(),
                                backward] { record_backward(borrow(operands), results, backward); });
    }
    Tape::Step* step = tape->start_step(inputs, *outputs[0], false);
    if (!step) continue;
    step->backward = backward;
    for (const Ref& output : outputs) tape->add_result(*step, *output, false);
  }
}

// One pass backwards over the tape. It leaves the scratch fields clean, and a tape that is not persistent
// empty.
class FL_Tape::Walk {
 public:
  Walk(Tape& tape, Context& context) : tape_(tape), context_(context) {
    tape.walking_ = true;
    tape.spent_ = !tape.persistent_;
  }

  ~Walk() {
    if (tape_.spent_) {
      tape_.steps_.clear();
      tape_.slots_.clear();
    }
    for (auto& [id, slot] : tape_.slots_) {
      slot.leads_to_source = false;
      slot.gradient = Ref();
      slot.patches.clear();
      slot.patched_elements = 0;
    }
    tape_.walking_ = false;
  }

  Refs run(Inputs targets, Inputs seeds, Inputs sources) {
    for (const Tensor* source : sources) {
      if (Slot* slot = tape_.find(*source)) wanted_.push_back(slot);
    }
    std::sort(wanted_.begin(), wanted_.end());
    mark_paths();
    // A persistent tape that is still recording gains steps from here on, which are not part of this walk.
    size_t index = tape_.steps_.size();
    for (int target = 0; target < targets.size(); ++target)
      seed(*targets[target], seeds.size() ? seeds[target] : nullptr);
    while (index-- > 0) {
      propagate(*tape_.steps_[index]);
      if (tape_.spent_) tape_.steps_.pop_back();
    }
    Refs gradients;
    for (const Tensor* source : sources) {
      Slot* slot = tape_.find(*source);
      if (slot) add_patches(*slot);
      gradients.push_back(slot ? slot->gradient : Ref());
    }
    return gradients;
  }

 private:
  static bool is_on_path(const Slot* slot) { return slot && slot->leads_to_source; }

  void mark_paths() {
    for (Slot* slot : wanted_) slot->leads_to_source = true;
    for (const auto& step : tape_.steps_) {
      if (std::none_of(step->sources.begin(), step->sources.end(), is_on_path)) continue;
      for (Result& result : step->results) result.slot.leads_to_source = true;
    }
  }

  void seed(Tensor& target, Tensor* weights) {
    if (weights && !weights->same_type(target)) {
      invalid("a target is ", target.describe(), " but its output gradient is ", weights->describe());
    }
    Slot* slot = tape_.find(target);
    if (!is_on_path(slot) || !is_floating(target.dtype)) return;
    accumulate(*slot, weights ? Value{&context_, move_to(context_, *weights, *target.device)}
                              : filled(context_, target, 1));
  }

  void accumulate(Slot& slot, Value gradient) {
    if (slot.gradient) gradient = Value{&context_, std::move(slot.gradient)} + gradient;
    slot.gradient = std::move(gradient.tensor);
  }

  void add_patches(Slot& slot) {
    if (slot.patches.empty()) return;
    slot.patched_elements = 0;
    accumulate(slot, sum_patches(std::exchange(slot.patches, {})));
  }

  // Patches wait until they are as large as the whole, so time and memory are both linear. In a graph they
  // wait to the end, as its ops must not depend on the batch size.
  void collect(Slot& slot, Patch patch, const Spec& whole) {
    const Tensor& values = *slot.patches.emplace_back(std::move(patch)).values.tensor;
    slot.patched_elements += values.size;
    if (!values.graph && slot.patched_elements >= checked_size(whole.shape)) add_patches(slot);
  }

  Ref take_gradient(Slot& slot) {
    add_patches(slot);
    return std::binary_search(wanted_.begin(), wanted_.end(), &slot) ? slot.gradient
                                                                     : std::move(slot.gradient);
  }

  // Sums over the axes along which the operand was broadcast.
  Value fit(Value gradient, const Spec& operand) {
    const Dims& wide = gradient.shape();
    if (wide != operand.shape) {
      std::vector<int64_t> attributes = {false};
      for (int axis = 0, own = operand.shape.rank() - wide.rank(); axis < wide.rank(); ++axis, ++own) {
        if (own < 0 || operand.shape[own] != wide[axis]) attributes.push_back(axis);
      }
      gradient = gradient.apply("sum", attributes).reshape(operand.shape);
    }
    if (gradient.tensor->device != operand.device)
      gradient.tensor = move_to(context_, *gradient.tensor, *operand.device);
    return gradient;
  }

  void propagate(Step& step) {
    if (!step.op) return propagate_backward(step);
    Result& result = step.results[0];
    if (!result.slot.gradient && result.slot.patches.empty()) return;
    const Backprop backprop = {{&context_, take_gradient(result.slot)},
                               {&context_, result.saved ? result.tensor : Ref()},
                               step.operands,
                               step.attributes};
    for (int input = 0; input < backprop.operands.size(); ++input) {
      if (!is_on_path(step.sources[input]) || !is_floating(step.operands[input].dtype)) continue;
      // A portable scalar's gradient may have to change devices first.
      if (step.op->patch && backprop.g.tensor->device == step.operands[input].device) {
        collect(*step.sources[input], step.op->patch(backprop), step.operands[input]);
      } else {
        accumulate(*step.sources[input], fit(step.op->gradient(backprop, input), step.operands[input]));
      }
    }
  }

  void propagate_backward(Step& step) {
    Refs incoming;
    for (Result& result : step.results) incoming.push_back(take_gradient(result.slot));
    std::vector<bool> wanted;
    for (size_t input = 0; input < step.sources.size(); ++input) {
      wanted.push_back(is_on_path(step.sources[input]) && is_floating(step.operands[input].dtype));
    }
    const auto is_set = [](const auto& item) { return static_cast<bool>(item); };
    if (std::none_of(incoming.begin(), incoming.end(), is_set) ||
        std::none_of(wanted.begin(), wanted.end(), is_set))
      return;
    const Refs outgoing = step.backward(context_, incoming, wanted);
    for (size_t input = 0; input < wanted.size(); ++input) {
      if (wanted[input] && outgoing[input])
        accumulate(*step.sources[input], fit({&context_, outgoing[input]}, step.operands[input]));
    }
  }

  Tape& tape_;
  Context& context_;
  std::vector<Slot*> wanted_;
};

Refs FL_Tape::gradient(Context& context, Inputs targets, Inputs seeds, Inputs sources) {
  const Claim claim(*this);
  if (walking_) fail(FL_FAILED_PRECONDITION, "the tape is already computing a gradient");
  if (spent_) fail(FL_FAILED_PRECONDITION, "a tape gives one gradient; make it persistent to ask for more");
  return Walk(*this, context).run(targets, seeds, sources);
}
