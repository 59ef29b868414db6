#include "graph/graph.h"

#include <algorithm>

#include "core/dispatch.h"
#include "core/layout.h"
#include "graph/length_rules.h"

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

std::shared_ptr<const Lengths> if_symbolic(Lengths lengths) {
  const auto is_fixed = [](const Length& length) { return length.is_fixed(); };
  if (std::all_of(lengths.begin(), lengths.end(), is_fixed)) return nullptr;
  return std::make_shared<const Lengths>(std::move(lengths));
}

// An array of another library is copied at each use, so a weight that is used often is captured often.
void share_equal_captures(Refs& captures) {
  constexpr int64_t kWorthSharing = 256;
  std::unordered_map<std::string_view, Tensor*> by_content;
  for (Ref& capture : captures) {
    const bool is_private = capture->references == 1 && !capture->graph && !capture->completion &&
                            !capture->base && !capture->memory_owner;
    if (!is_private || !capture->dense || !capture->device->is_host() || capture->bytes() < kWorthSharing)
      continue;
    const std::string_view content(capture->data, capture->bytes());
    Tensor& first = *by_content.try_emplace(content, capture.get()).first->second;
    if (&first != capture.get() && first.same_type(*capture) && first.device == capture->device)
      capture = alias_of(first);
  }
}

}  // namespace

Unlogged::Unlogged(Graph& graph) : axes_(graph.axes()) { ++axes_->unlogged; }

void felloe::note_failure(Inputs inputs, Span<Length> attributes, const Error& error) {
  for (const Tensor* input : inputs) {
    if (input->lengths) input->graph->axes()->failure = error.message;
  }
  for (const Length& attribute : attributes) {
    if (attribute.axes) attribute.axes->failure = error.message;
  }
}

Ref felloe::dispatch_with_lengths(Context& context, const Op& op, Inputs inputs, const Lengths& attributes) {
  const Graph* graph = destination_graph(inputs);
  std::vector<int64_t> examples;
  for (const Length& attribute : attributes) {
    if (graph) graph->check_owns(attribute);
    if (!graph && !attribute.is_fixed())
      invalid("the symbolic length ", attribute.describe(), " cannot be used outside its trace");
    examples.push_back(attribute.example());
  }
  return dispatch(context, {op, inputs, examples, attributes.data()});
}

Ref felloe::scalar_of(const Length& length, DType dtype) {
  if (dtype == DType::kInt32 && !(length.as_double() >= INT32_MIN && length.as_double() <= INT32_MAX))
    invalid(length.describe(), " is out of range for int32");
  // Python also turns an integer into a float32 by way of a float64.
  const bool is_real = length.is_real || is_floating(dtype);
  const double real = length.as_double();
  const Spec wide = {is_real ? DType::kFloat64 : DType::kInt64, &cpu_device(), Dims()};
  Ref scalar = portable_scalar(dtype, 0);
  copy_into(*(is_real ? from_host(wide, &real) : from_host(wide, &length.integer)), *scalar);
  if (length.axes) length.axes->scalars.emplace(scalar->id, length);
  return scalar;
}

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
  child->axes_ = axes_;
  if (axes_) child->program_.log.emplace();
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

void FL_Graph::check_owns(const Length& length) const {
  if (length.axes && length.axes != axes_)
    invalid("the symbolic length ", length.describe(), " belongs to another trace");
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
    program_.values.push_back({tensor, tensor.portable, false, tensor.lengths});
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

Ref FL_Graph::add_input(DType dtype, const Device& device, const Lengths& shape, bool is_constant) {
  for (const Length& length : shape) check_owns(length);
  Ref input = add_input({dtype, &device, example_shape(shape)}, is_constant);
  input->lengths = program_.values[input->value].lengths = if_symbolic(shape);
  return input;
}

Ref FL_Graph::add_input_like(const Tensor& model) {
  return add_input(model.dtype, *model.device, lengths_of(model));
}

Length FL_Graph::add_axis(const std::string& name, int64_t example) {
  check_usable();
  if (parent_ || !program_.nodes.empty())
    fail(FL_FAILED_PRECONDITION, "free axes must be added to the outermost graph, before its first op");
  if (!axes_) {
    axes_ = std::make_shared<Axes>();
    program_.log.emplace();
  }
  return axes_->add_axis(name, example);
}

void FL_Graph::log_call(const char* name, Inputs inputs, Attributes attributes, Span<Ref> outputs) {
  check_usable(inputs);
  Node node = {nullptr, {}, nullptr, {}, outputs.size() > 0 ? outputs[0]->value : 0, outputs.size()};
  for (Tensor* input : inputs) node.inputs.push_back(value_of(*input));
  program_.log->push_back({name, std::move(node), Lengths(attributes.begin(), attributes.end())});
}

void FL_Graph::add_node(Node node, Inputs inputs) {
  for (Tensor* input : inputs) node.inputs.push_back(value_of(*input));
  program_.nodes.push_back(std::move(node));
}

Ref FL_Graph::add(const Call& call, const Spec& result, bool portable) {
  check_usable(call.inputs);
  Lengths attributes, lengths;
  if (is_logging()) {
    attributes = call.lengths ? Lengths(call.lengths, call.lengths + call.attributes.size())
                              : Lengths(call.attributes.begin(), call.attributes.end());
    lengths = result_lengths(call, attributes);
    if (example_shape(lengths) != result.shape)
      fail(FL_INTERNAL, call.op.name, ": the symbolic lengths disagree with shape ", result.shape);
  }
  Ref output = new_value(result, portable);
  output->lengths = if_symbolic(std::move(lengths));
  add_node({&call.op, call.attributes.to_vector(), nullptr, {}, output->value, 1}, call.inputs);
  if (is_logging()) program_.log->push_back({call.op.name, program_.nodes.back(), std::move(attributes)});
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
  if (!is_logging()) return outputs;
  for (size_t output = 0; output < outputs.size(); ++output) {
    const int model = compound->kind->model_of(*compound, static_cast<int>(output));
    if (model >= 0) outputs[output]->lengths = inputs[model]->lengths;
  }
  const Lengths attributes(compound->attributes.begin(), compound->attributes.end());
  program_.log->push_back({compound->kind->name, program_.nodes.back(), attributes});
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
    program->values[captured_values_[index]].is_constant = can_be_folded(capture);
  }
  share_equal_captures(function.captures);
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
