#include "graph/free_axes.h"

#include "core/dispatch.h"
#include "core/layout.h"

namespace felloe {

FreeAxes::FreeAxes(std::shared_ptr<const Axes> its_axes, Recipe its_recipe, std::vector<Capture> its_captures,
                   const Device& device)
    : axes(std::move(its_axes)),
      recipe(std::move(its_recipe)),
      captures(std::move(its_captures)),
      device_(device) {
  Flags has_source(axes->terms().size());
  for (size_t input = 0; input < recipe.inputs.size(); ++input) {
    const Lengths& shape = recipe.inputs[input].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int term = shape[axis].term;
      if (shape[axis].is_fixed()) continue;
      if (input + captures.size() >= recipe.inputs.size() || axes->terms()[term].op != Operator::kAxis)
        invalid("axis ", axis, " of input ", input, " is neither fixed nor a free axis");
      if (!has_source[term]) sources_.push_back({term, static_cast<int>(input), static_cast<int>(axis)});
      has_source[term] = true;
    }
  }
  for (const Axes::Term& term : axes->terms()) {
    if (term.op == Operator::kAxis && !has_source[term.value.term])
      invalid("no input has the free axis '", term.name, "'");
  }
  for (const Capture& capture : captures) {
    if (!capture.length.is_fixed() && capture.tensor->rank() != 0)
      invalid("a capture with axes holds a length");
  }
}

const char* FreeAxes::axis_name(int input, int axis) const {
  const Length& length = recipe.inputs[input].shape[axis];
  return length.is_fixed() ? nullptr : axes->terms()[length.term].name.c_str();
}

Lengths FreeAxes::terms_at(const Lengths& sizes) const {
  Lengths terms(axes->terms().size());
  for (size_t index = 0; index < sizes.size(); ++index) terms[sources_[index].term] = sizes[index];
  axes->substitute(terms);
  return terms;
}

Refs FreeAxes::captures_at(const Builder& builder) const {
  Refs tensors;
  for (const auto& [tensor, length] : captures)
    tensors.push_back(length.is_fixed() ? tensor : scalar_of(builder.resolve(length), tensor->dtype));
  return tensors;
}

void FreeAxes::fail_at(const Lengths& sizes, const Error& error) const {
  Names settings;
  for (size_t index = 0; index < sizes.size(); ++index)
    settings.push_back(join({axes->terms()[sources_[index].term].name, " = ", sizes[index].integer}));
  fail(error.code, "with ", comma_separated(settings), ": ", error.message);
}

std::shared_ptr<const Function> FreeAxes::specialised(Context& context,
                                                      const std::vector<int64_t>& sizes) const {
  constexpr size_t kRecentSizes = 32;
  Recent& recent = recent_.get();
  {
    std::lock_guard lock(recent.mutex);
    for (auto entry = recent.functions.begin(); entry != recent.functions.end(); ++entry) {
      if (entry->first != sizes) continue;
      recent.functions.splice(recent.functions.begin(), recent.functions, entry);
      return entry->second;
    }
  }
  const Lengths lengths(sizes.begin(), sizes.end());
  std::shared_ptr<const Function> function, oldest;  // The oldest is freed after the lock is.
  try {
    const Lengths terms = terms_at(lengths);
    const Builder builder(context, device_, terms);
    Refs tensors = captures_at(builder);
    for (Ref& tensor : tensors) tensor = on_device(*tensor, device_);
    function = std::make_shared<const Function>(builder.function(recipe, std::move(tensors)));
  } catch (const Error& error) {
    fail_at(lengths, error);
  }
  std::lock_guard lock(recent.mutex);
  recent.functions.emplace_front(sizes, function);
  if (recent.functions.size() > kRecentSizes) {
    oldest = std::move(recent.functions.back().second);
    recent.functions.pop_back();
  }
  return function;
}

// Adds the recipe to a trace that has free axes of its own, so that the lengths stay symbolic.
Refs FreeAxes::add_to_trace(Context& context, Graph& graph, Inputs inputs, const Lengths& sizes) const try {
  graph.check_usable(inputs);
  const Lengths terms = terms_at(sizes);
  const Builder builder(context, device_, terms);
  Refs values;
  for (Tensor* input : inputs) {
    const Recipe::Input& wanted = recipe.inputs[values.size()];
    const Lengths shape = builder.resolve(wanted.shape), given = lengths_of(*input);
    const Spec spec = {wanted.dtype, &device_, example_shape(shape)};
    if (!input->same_type(spec) || (input->device != &device_ && !input->portable)) {
      invalid("input ", values.size(), " must be ", spec.describe(), " on ", device_.name, ", not ",
              input->describe(), " on ", input->device->name);
    }
    for (size_t axis = 0; axis < shape.size(); ++axis)
      require(compute(Operator::kEqual, given[axis], shape[axis]));
    values.emplace_back(input);
  }
  for (Ref& tensor : captures_at(builder)) values.push_back(std::move(tensor));
  Refs outputs = builder.add_steps(graph, recipe, std::move(values));
  const InGraph scope(graph);
  for (Ref& output : outputs) {
    // A captured length must not look like a constant to the caller.
    if (!output->graph) output = dispatch(context, op_named("reshape"), {output.get()}, output->shape);
  }
  return outputs;
} catch (const Error& error) {
  note_failure(inputs, sizes, error);
  fail_at(sizes, error);
}

Refs FreeAxes::call(Context& context, Inputs inputs) const {
  std::vector<int64_t> sizes;
  for (const Source& source : sources_) {
    const Tensor& input = *inputs[source.input];
    const size_t rank = recipe.inputs[source.input].shape.size();
    if (static_cast<size_t>(input.rank()) != rank)
      invalid("input ", source.input, " of the function must have ", rank, " axes, but is ",
              input.describe());
    sizes.push_back(input.shape[source.axis]);
  }
  Graph* graph = destination_graph(inputs);
  if (!graph || !graph->is_logging()) return specialised(context, sizes)->call(context, inputs);
  Lengths lengths;
  for (const Source& source : sources_) lengths.push_back(lengths_of(*inputs[source.input])[source.axis]);
  return add_to_trace(context, *graph, inputs, lengths);
}

Function function_with(Context& context, std::shared_ptr<const FreeAxes> free_axes) {
  std::vector<int64_t> examples;
  for (const FreeAxes::Source& source : free_axes->sources_)
    examples.push_back(free_axes->axes->terms()[source.term].value.integer);
  Function function = *free_axes->specialised(context, examples);
  function.free_axes = std::move(free_axes);
  return function;
}

Function with_free_axes(Context& context, const Function& traced, std::shared_ptr<Axes> axes) {
  if (!axes->failure.empty()) {
    invalid(
        "the trace went on after an error that may not occur at other sizes; test the shapes instead of "
        "catching it: ",
        axes->failure);
  }
  const Device& device = traced.declared_count() > 0 ? *traced.program->input(0).device : cpu_device();
  std::vector<Capture> captures;
  for (const Ref& tensor : traced.captures) {
    const auto scalar = axes->scalars.find(tensor->id);
    if (tensor->device != &device) await_elements(*tensor);
    captures.push_back({on_device(*tensor, device),
                        scalar == axes->scalars.end() ? Length() : Length(scalar->second, axes)});
  }
  // The function gets a copy, as the caller may go on to compute with the trace's lengths.
  return function_with(context,
                       std::make_shared<FreeAxes>(std::make_shared<Axes>(*axes), recipe_of(*traced.program),
                                                  std::move(captures), device));
}

}  // namespace felloe
