#include "graph/graph.h"

#include <algorithm>

using namespace felloe;

namespace {

void drop_unused_nodes(Program& program) {
  Flags used(program.values.size());
  for (int value : program.outputs) used[value] = true;
  std::vector<Node> kept;
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    const auto outputs = used.begin() + node->first_output;
    if (std::count(outputs, outputs + node->output_count, true) == 0) continue;
    for (int value : node->inputs) used[value] = true;
    kept.push_back(std::move(*node));
  }
  std::reverse(kept.begin(), kept.end());
  program.nodes = std::move(kept);
}

}  // namespace

Graph* felloe::destination_graph(Inputs inputs) {
  Graph* graph = this_thread.graph;
  for (const Tensor* input : inputs) {
    if (input->graph && (!graph || input->graph->depth() > graph->depth())) graph = input->graph.get();
  }
  return graph;
}

FL_Graph::FL_Graph(Context& its_context, const Engine& its_engine)
    : context(its_context.shared_from_this()), engine(its_engine) {}

std::shared_ptr<Graph> FL_Graph::new_child() {
  check_usable();
  if (depth() >= kMaxNesting) invalid("graphs may nest at most ", kMaxNesting, " deep");
  auto child = std::make_shared<Graph>(*context, engine);
  child->parent_ = shared_from_this();
  return child;
}

void FL_Graph::check_usable(Inputs tensors) const {
  if (thread_ != &this_thread)
    fail(FL_FAILED_PRECONDITION, "a graph and its symbolic tensors belong to the thread that made it");
  if (finished_)
    fail(FL_FAILED_PRECONDITION,
         "the graph is finished; a symbolic tensor cannot be used after its trace or loop has ended");
  for (const Tensor* tensor : tensors) {
    if (!can_see(*tensor)) invalid("a symbolic tensor, ", tensor->describe(), ", belongs to another graph");
  }
}

bool FL_Graph::can_see(const Tensor& tensor) const {
  return !tensor.graph || tensor.graph.get() == this || (parent_ && parent_->can_see(tensor));
}

bool FL_Graph::has_label(std::string_view label) const {
  return std::any_of(program_.nodes.begin(), program_.nodes.end(),
                     [label](const Node& node) { return node.compound && node.compound->label == label; });
}

Ref FL_Graph::new_value(const Spec& spec, bool portable) {
  Ref tensor = new_handle(spec);
  tensor->graph = shared_from_this();
  tensor->value = static_cast<int>(program_.values.size());
  program_.values.push_back({spec, portable});
  return tensor;
}

// A tensor from outside, concrete or symbolic, becomes a hidden input. So it keeps its identity for tapes.
int FL_Graph::value_of(Tensor& tensor) {
  if (tensor.graph.get() == this) return tensor.value;
  const auto [entry, is_new] =
      value_by_tensor_id_.try_emplace(tensor.id, static_cast<int>(program_.values.size()));
  if (is_new) {
    program_.values.push_back({tensor, tensor.portable});
    captures_.emplace_back(&tensor);
    captured_values_.push_back(entry->second);
  }
  return entry->second;
}

Ref FL_Graph::add_input(const Spec& spec, bool is_constant) {
  check_usable();
  Ref input = new_value(spec);
  program_.values[input->value].is_constant = is_constant;
  program_.inputs.push_back(input->value);
  return input;
}

void FL_Graph::add_node(Node node, Inputs inputs) {
  for (Tensor* input : inputs) node.inputs.push_back(value_of(*input));
  program_.nodes.push_back(std::move(node));
}

Ref FL_Graph::add(const Call& call, const Spec& result, bool portable) {
  check_usable(call.inputs);
  Ref output = new_value(result, portable);
  add_node({&call.op, call.attributes.to_vector(), nullptr, {}, output->value, 1}, call.inputs);
  return output;
}

Refs FL_Graph::add(const CompoundPtr& compound, Inputs inputs) {
  check_usable(inputs);
  const std::vector<Spec> specs = compound->kind->infer(*compound, inputs);
  for (const ProgramPtr& program : compound->programs) {
    if (program->nesting >= kMaxNesting) invalid("graphs may nest at most ", kMaxNesting, " deep");
    program_.nesting = std::max(program_.nesting, program->nesting + 1);
  }
  const int first_output = static_cast<int>(program_.values.size());
  Refs outputs;
  for (const Spec& spec : specs) outputs.push_back(new_value(spec));
  add_node({nullptr, {}, compound, {}, first_output, static_cast<int>(specs.size())}, inputs);
  return outputs;
}

Function FL_Graph::finish(Inputs outputs) {
  check_usable(outputs);
  for (Tensor* output : outputs) program_.outputs.push_back(value_of(*output));
  auto program = std::make_shared<Program>(std::move(program_));
  Function function = {program, std::move(captures_)};
  program->inputs.insert(program->inputs.end(), captured_values_.begin(), captured_values_.end());
  clear();
  if (engine.optimises) drop_unused_nodes(*program);
  for (size_t index = 0; index < function.captures.size(); ++index) {
    const Tensor& capture = *function.captures[index];
    // Otherwise its memory could be written through DLPack.
    if (capture.references == 1 && !capture.graph && !capture.base && !capture.memory_owner)
      program->values[captured_values_[index]].is_constant = true;
  }
  program->optimises = engine.optimises;
  program->schedules = new_schedules();
  return function;
}

void FL_Graph::close() {
  if (thread_ != &this_thread) return;
  clear();
  if (this_thread.graph == this && while_entered_) exit();
}

void FL_Graph::clear() {
  finished_ = true;
  program_ = {};
  captures_.clear();
  value_by_tensor_id_.clear();
}

void FL_Graph::enter() {
  check_usable();
  if (while_entered_) fail(FL_FAILED_PRECONDITION, "the graph has already been entered");
  while_entered_ = shared_from_this();
  entered_before_ = this_thread.graph ? this_thread.graph->shared_from_this() : nullptr;
  this_thread.graph = this;
}

void FL_Graph::exit() {
  if (this_thread.graph != this || !while_entered_)
    fail(FL_FAILED_PRECONDITION, "this is not the graph that the thread last entered");
  this_thread.graph = std::exchange(entered_before_, nullptr).get();
  const std::shared_ptr<Graph> keep_alive = std::move(while_entered_);
}
