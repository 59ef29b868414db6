#include "autodiff/tape.h"

#include <algorithm>
#include <unordered_set>

#include "core/layout.h"
#include "graph/graph.h"

using namespace felloe;

namespace {

// Another library may write to foreign memory before the gradient is computed, so the tape keeps a copy. The
// copy has the tensor's id, so that an outer tape still knows it.
Ref saved_operand(Tensor& input, const Tensor& output) {
  if (output.graph || !input.is_foreign()) return Ref(&input);
  Ref copy = copy_of(input);
  copy->id = input.id;
  return copy;
}

Ref combine_flags(Context& context, const char* op, const Ref& a, const Ref& b) {
  return dispatch(context, op_named(op), {a.get(), move_to(context, *b, *a->device).get()});
}

}  // namespace

Ref felloe::either_present(Context& context, const Ref& a, const Ref& b) {
  if (!a || !b) return Ref();
  return a.get() == b.get() ? a : combine_flags(context, "logical_or", a, b);
}

Ref felloe::zero_unless(Context& context, Ref value, const Ref& present) {
  if (!value || !present) return value;
  return combine_flags(context, "keep_if", value, present);
}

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
  log(this_thread.graph, "tape_begin");
  if (!journal) mark_.set_recording(true);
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
  if (!journal) mark_.set_recording(false);
  if (logged_in_ == scope_) log(scope_.get(), "tape_end");
  sweep();
}

void FL_Tape::watch(Tensor& tensor) {
  const Claim claim(*this);
  if (!is_floating(tensor.dtype) || spent_) return;
  log(while_recording_ ? scope_.get() : this_thread.graph, "tape_watch", {&tensor});
  slots_.try_emplace(tensor.id);
  mark_.put_on(tensor);
}

// The ops of a backward pass depend on the shapes. So a graph with free axes logs the calls to its tapes, and
// makes them again at each size. Returns the graph if it is such a graph.
Graph* FL_Tape::log_in(Graph* graph) {
  if (!graph || !graph->is_logging()) return nullptr;
  if (!logged_in_ && slots_.empty()) {
    logged_in_ = graph->shared_from_this();
    number_in_log_ = graph->log_size();
  }
  if (logged_in_.get() != graph) {
    invalid(
        "with free axes, a tape must watch, record and give its gradient in the same traced function or "
        "loop body; create the tape there");
  }
  return graph;
}

void FL_Tape::log(Graph* graph, const char* call, Inputs inputs) {
  if (log_in(graph)) graph->log_call(call, inputs, {number_in_log_, persistent_}, {});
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

// Works like `find`, but also gives a slot to a tensor that another thread computed from a followed one.
FL_Tape::Slot* FL_Tape::follow(const Tensor& tensor) {
  Slot* slot = find(tensor);
  if (slot || !mark_.is_on(tensor)) return slot;
  return strays_.emplace_back(&slots_[tensor.id]);
}

// Walks back from the originals, and returns the followed tensors that it reaches without passing an input.
std::vector<FL_Tape::Slot*> FL_Tape::find_undeclared(Inputs inputs, Inputs originals) {
  std::unordered_set<const Slot*> seen = {nullptr};
  std::vector<Slot*> pending, found;
  uint64_t newest_input = 0;
  for (const Tensor* input : inputs) {
    seen.insert(follow(*input));
    newest_input = std::max(newest_input, input->id);
  }
  for (const Tensor* original : originals) pending.push_back(follow(*original));
  while (!pending.empty()) {
    Slot* slot = pending.back();
    pending.pop_back();
    if (!seen.insert(slot).second) continue;
    const Step* producer = slot->producer;
    // A tensor that is older than an input existed before the function was called.
    if (!producer || producer->results[0].id < newest_input) {
      found.push_back(slot);
      continue;
    }
    pending.insert(pending.end(), producer->sources.begin(), producer->sources.end());
    pending.insert(pending.end(), producer->undeclared.begin(), producer->undeclared.end());
  }
  return found;
}

// Returns null if the step is no business of this tape.
FL_Tape::Step* FL_Tape::start_step(Inputs inputs, const Tensor& output, bool save_inputs, Inputs originals) {
  if (spent_ || output.graph != scope_) return nullptr;
  const auto is_followed = [this](const Tensor* tensor) { return follow(*tensor) != nullptr; };
  if (std::none_of(inputs.begin(), inputs.end(), is_followed) &&
      std::none_of(originals.begin(), originals.end(), is_followed))
    return nullptr;
  sweep_if_due();
  auto step = std::make_unique<Step>();
  step->operands.reserve(inputs.size());
  step->sources.reserve(inputs.size());
  for (Tensor* input : inputs) {
    step->operands.push_back({*input, save_inputs ? saved_operand(*input, output) : Ref()});
    step->sources.push_back(follow(*input));
  }
  if (originals.size() > 0) step->undeclared = find_undeclared(inputs, originals);
  for (Slot* source : step->sources) {
    if (source) ++source->consumers;
  }
  for (Slot* source : step->undeclared) ++source->consumers;
  return steps_.emplace_back(std::move(step)).get();
}

void FL_Tape::add_result(Step& step, Tensor& output, bool saved) {
  step.results.emplace_back(output, slots_[output.id], saved).slot.producer = &step;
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
    for (Slot* source : step->undeclared) --source->consumers;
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

void felloe::record_backward(Inputs inputs, Span<Ref> outputs, const Backward& backward, Inputs originals) {
  for (Tape* tape = this_thread.tapes; tape && outputs.size() > 0; tape = tape->outer_) {
    if (tape->journal && !outputs[0]->graph) {
      tape->journal->push_back([operands = Refs(inputs.begin(), inputs.end()), results = outputs.to_vector(),
                                backward, values = Refs(originals.begin(), originals.end())] {
        record_backward(borrow(operands), results, backward, borrow(values));
      });
    }
    Tape::Step* step = tape->start_step(inputs, *outputs[0], false, originals);
    if (!step) continue;
    step->backward = backward;
    for (const Ref& output : outputs) tape->add_result(*step, *output, false);
  }
}

bool felloe::is_watched(const Tensor& tensor) {
  for (Tape* tape = this_thread.tapes; tape; tape = tape->outer_) {
    if (tape->journal && recording_marks(tensor) != 0) return true;
    if (!tape->spent_ && is_floating(tensor.dtype) && (tape->find(tensor) || tape->mark_.is_on(tensor)))
      return true;
  }
  return false;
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
      tape_.strays_.clear();
    }
    for (auto& [id, slot] : tape_.slots_) {
      slot.leads_to_source = false;
      slot.gradient = slot.present = Ref();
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
    for (const Tensor* target : targets) tape_.follow(*target);
    mark_paths();
    // A persistent tape that is still recording gains steps from here on, which are not part of this walk.
    size_t index = tape_.steps_.size();
    for (int target = 0; target < targets.size(); ++target)
      seed(*targets[target], seeds.size() ? seeds[target] : nullptr);
    while (index-- > 0) {
      propagate(*tape_.steps_[index]);
      if (tape_.spent_) tape_.steps_.pop_back();
    }
    if (std::any_of(tape_.strays_.begin(), tape_.strays_.end(), has_gradient)) {
      fail(FL_FAILED_PRECONDITION,
           "the target depends on ops that ran on another thread, which the tape did not record; run them on "
           "the tape's thread or with a ParallelDevice, or pass their result through stop_gradient");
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
  static bool has_gradient(const Slot* slot) { return slot->gradient || !slot->patches.empty(); }
  static bool any_on_path(const std::vector<Slot*>& slots) {
    return std::any_of(slots.begin(), slots.end(), is_on_path);
  }

  void mark_paths() {
    for (Slot* slot : tape_.strays_) slot->leads_to_source = true;
    for (Slot* slot : wanted_) slot->leads_to_source = true;
    for (const auto& step : tape_.steps_) {
      if (!any_on_path(step->sources) && !any_on_path(step->undeclared)) continue;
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

  // Must be called before a gradient with this flag is added to the slot.
  void merge_presence(Slot& slot, const Ref& present) {
    slot.present = has_gradient(&slot) ? either_present(context_, slot.present, present) : present;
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
  // wait to the end, where one op sums them all.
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
    if (!has_gradient(&result.slot)) return;
    Ref present = result.slot.present;
    if (step.op == &keep_if_) {
      const Ref& flag = step.operands[1].saved;
      if (flag->graph) {
        present = present ? combine_flags(context_, "logical_and", present, flag) : flag;
      } else if (!is_true(*flag)) {
        return;
      }
    }
    const Backprop backprop = {{&context_, take_gradient(result.slot)},
                               {&context_, result.saved ? result.tensor : Ref()},
                               step.operands,
                               step.attributes};
    for (int input = 0; input < backprop.operands.size(); ++input) {
      if (!is_on_path(step.sources[input]) || !is_floating(step.operands[input].dtype)) continue;
      merge_presence(*step.sources[input], present);
      // A portable scalar's gradient may have to change devices first.
      if (step.op->patch && backprop.g.tensor->device == step.operands[input].device) {
        collect(*step.sources[input], step.op->patch(backprop), step.operands[input]);
      } else {
        Value gradient = fit(step.op->gradient(backprop, input), step.operands[input]);
        // An op that saves nothing is linear, and so turns zeros into zeros.
        if (step.op->saves) gradient.tensor = zero_unless(context_, std::move(gradient.tensor), present);
        accumulate(*step.sources[input], std::move(gradient));
      }
    }
  }

  void propagate_backward(Step& step) {
    Gradients incoming;
    bool has_incoming = false;
    for (Result& result : step.results) {
      has_incoming |= has_gradient(&result.slot);
      incoming.push_back({take_gradient(result.slot), result.slot.present});
    }
    if (!has_incoming) return;
    if (any_on_path(step.undeclared)) {
      fail(
          FL_FAILED_PRECONDITION,
          "custom_gradient: the function uses a tensor that needs a gradient and is not among its arguments; "
          "pass the tensor as an argument, or use it through stop_gradient");
    }
    std::vector<bool> wanted;
    for (size_t input = 0; input < step.sources.size(); ++input) {
      wanted.push_back(is_on_path(step.sources[input]) && is_floating(step.operands[input].dtype));
    }
    if (std::count(wanted.begin(), wanted.end(), true) == 0) return;
    const Gradients outgoing = step.backward(context_, incoming, wanted);
    for (size_t input = 0; input < wanted.size(); ++input) {
      if (!wanted[input] || !outgoing[input].value) continue;
      merge_presence(*step.sources[input], outgoing[input].present);
      accumulate(*step.sources[input], fit({&context_, outgoing[input].value}, step.operands[input]));
    }
  }

  Tape& tape_;
  Context& context_;
  const Op& keep_if_ = op_named("keep_if");
  std::vector<Slot*> wanted_;
};

// Logs one step, whose inputs are the targets, the seeds that are given and the sources. Its attributes are
// the tape's two, the number of targets, whether each target has a seed, and whether each source is
// connected.
Refs FL_Tape::logged_gradient(Context& context, Graph& graph, Inputs targets, Inputs seeds, Inputs sources) {
  std::vector<Tensor*> inputs = targets.to_vector();
  std::vector<int64_t> attributes = {number_in_log_, persistent_, targets.size()};
  for (int target = 0; target < targets.size(); ++target) {
    attributes.push_back(seeds.size() > 0 && seeds[target]);
    if (attributes.back()) inputs.push_back(seeds[target]);
  }
  inputs.insert(inputs.end(), sources.begin(), sources.end());
  graph.check_usable(inputs);

  Refs gradients, outputs;
  {
    const Unlogged unlogged(graph);
    gradients = Walk(*this, context).run(targets, seeds, sources);
    for (int source = 0; source < sources.size(); ++source) {
      Ref& gradient = gradients[source];
      attributes.push_back(static_cast<bool>(gradient));
      if (!gradient) continue;
      // The step's outputs must be new, consecutive values.
      gradient = dispatch(context, op_named("reshape"), {gradient.get()}, gradient->shape);
      gradient->lengths = sources[source]->lengths;
      outputs.push_back(gradient);
    }
  }
  graph.log_call("tape_gradient", inputs, attributes, outputs);
  return gradients;
}

Refs FL_Tape::gradient(Context& context, Inputs targets, Inputs seeds, Inputs sources) {
  const Claim claim(*this);
  if (walking_) fail(FL_FAILED_PRECONDITION, "the tape is already computing a gradient");
  if (spent_) fail(FL_FAILED_PRECONDITION, "a tape gives one gradient; make it persistent to ask for more");
  std::vector<Tensor*> given = targets.to_vector();
  std::copy_if(seeds.begin(), seeds.end(), std::back_inserter(given), [](Tensor* seed) { return seed; });
  if (Graph* graph = log_in(destination_graph(given))) {
    const InGraph scope(*graph);
    return logged_gradient(context, *graph, targets, seeds, sources);
  }
  return Walk(*this, context).run(targets, seeds, sources);
}
