#include "graph/function.h"

#include <algorithm>

#include "core/layout.h"
#include "graph/free_axes.h"

using namespace felloe;

namespace {

void check_names(const Names& names, int count, const char* role) {
  if (names.size() != static_cast<size_t>(count))
    invalid("there are ", names.size(), " names for ", count, " ", role, "s");
  Names sorted = names;
  std::sort(sorted.begin(), sorted.end());
  if (!sorted.empty() && sorted[0].empty()) invalid("an ", role, "'s name must not be empty");
  const auto twice = std::adjacent_find(sorted.begin(), sorted.end());
  if (twice != sorted.end()) invalid("two ", role, "s are named '", *twice, "'");
}

std::vector<int> all_except(const std::vector<int>& taken, int count) {
  Flags is_taken(count);
  for (int index : taken) is_taken[index] = true;
  std::vector<int> rest;
  for (int index = 0; index < count; ++index) {
    if (!is_taken[index]) rest.push_back(index);
  }
  return rest;
}

// Finds inputs or outputs by name, and hands each one out once.
class UnusedNames {
 public:
  UnusedNames(const Names& names, const std::vector<int>& used, const char* role)
      : names_(names), role_(role) {
    for (int position : all_except(used, static_cast<int>(names.size())))
      positions_.emplace(names[position], position);
  }

  int take(const std::string& name) {
    auto found = positions_.extract(name);
    if (found) return found.mapped();
    if (std::count(names_.begin(), names_.end(), name)) invalid("'", name, "' is state already");
    invalid("state needs an input and an output of the same name, and no ", role_, " is named '", name,
            "'; the ", role_, "s are: ", comma_separated(names_));
  }

 private:
  const Names& names_;
  const char* role_;
  std::map<std::string_view, int> positions_;
};

}  // namespace

Refs State::snapshot() {
  std::lock_guard lock(mutex.get());
  return values;
}

const char* FL_Function::axis_name(int input, int axis) const {
  return free_axes ? free_axes->axis_name(input, axis) : nullptr;
}

void FL_Function::number_inputs_and_outputs() {
  for (int index = 0; index < declared_count(); ++index) input_names.push_back(join({"input_", index}));
  for (int index = 0; index < program->output_count(); ++index)
    output_names.push_back(join({"output_", index}));
}

void FL_Function::name_inputs(const Names& names) {
  if (state) invalid("name the inputs before adding state");
  check_names(names, declared_count(), "input");
  input_names = names;
}

void FL_Function::name_outputs(const Names& names) {
  if (state) invalid("name the outputs before adding state");
  check_names(names, program->output_count(), "output");
  output_names = names;
}

void FL_Function::check_state(int input, const Spec& value) const {
  const Spec& wanted = program->input(input);
  if (!value.same_type(wanted))
    invalid("the state '", input_names[input], "' must be ", wanted.describe(), ", not ", value.describe());
}

Ref FL_Function::as_state(int input, Tensor& value) const {
  await_elements(value);
  check_state(input, value);
  const Ref own = value.is_foreign() ? copy_of(value) : Ref(&value);
  return on_device(*own, *program->input(input).device);
}

void FL_Function::add_state(const Names& names, Inputs values) {
  auto added = std::make_shared<State>();
  if (state) {
    added->inputs = state->inputs;
    added->outputs = state->outputs;
    added->values = state->snapshot();
  }
  UnusedNames inputs(input_names, added->inputs, "input"), outputs(output_names, added->outputs, "output");
  for (int index = 0; index < values.size(); ++index) {
    const std::string& name = names[index];
    const int input = inputs.take(name), output = outputs.take(name);
    for (int axis = 0; axis < program->input(input).shape.rank(); ++axis) {
      if (axis_name(input, axis)) invalid("the state '", name, "' cannot have a free axis");
    }
    check_state(input, program->output(output));
    added->inputs.push_back(input);
    added->outputs.push_back(output);
    added->values.push_back(as_state(input, *values[index]));
  }
  added->open_inputs = all_except(added->inputs, declared_count());
  added->open_outputs = all_except(added->outputs, program->output_count());
  if (!added->values.empty()) state = std::move(added);
}

Names FL_Function::state_names() const {
  Names names;
  if (!state) return names;
  for (int input : state->inputs) names.push_back(input_names[input]);
  return names;
}

int FL_Function::state_index(std::string_view name) const {
  for (size_t index = 0; state && index < state->inputs.size(); ++index) {
    if (input_names[state->inputs[index]] == name) return static_cast<int>(index);
  }
  invalid("the function has no state named '", name, "'; its state is: ", comma_separated(state_names()));
}

Ref FL_Function::get_state(std::string_view name) const {
  const int index = state_index(name);
  std::lock_guard lock(state->mutex.get());
  return state->values[index];
}

void FL_Function::set_state(std::string_view name, Tensor& value) const {
  const int index = state_index(name);
  Ref replacement = as_state(state->inputs[index], value);
  std::lock_guard lock(state->mutex.get());
  std::swap(state->values[index], replacement);
}

Refs FL_Function::call_program(Context& context, Inputs inputs) const {
  if (free_axes) return free_axes->call(context, inputs);
  std::vector<Tensor*> all(program->input_count());
  std::transform(captures.begin(), captures.end(), std::copy(inputs.begin(), inputs.end(), all.begin()),
                 [](const Ref& capture) { return capture.get(); });
  check_inputs(*program, 0, all, "the function");
  // A trace with free axes is valid only at the sizes that this function takes.
  for (const Tensor* input : inputs) {
    for (int axis = 0; input->lengths && input->graph->is_logging() && axis < input->rank(); ++axis)
      require(compute(Operator::kEqual, (*input->lengths)[axis], input->shape[axis]));
  }
  return run_program(context, *program, all);
}

Refs FL_Function::call_with_state(Context& context, Inputs inputs) const {
  if (destination_graph(inputs))
    fail(FL_FAILED_PRECONDITION,
         "a graph with state cannot be called inside a trace, which would not update it");
  Refs updated;  // It ends up with the old values, which are freed after the lock is.
  std::lock_guard lock(state->mutex.get());
  std::vector<Tensor*> all(declared_count());
  for (int index = 0; index < inputs.size(); ++index) all[state->open_inputs[index]] = inputs[index];
  const Refs current = state->values;
  for (size_t index = 0; index < current.size(); ++index) all[state->inputs[index]] = current[index].get();
  const Refs outputs = call_program(context, all);
  // The state changes only if the whole call succeeds, including any work in the background.
  for (const Ref& output : outputs) await_elements(*output);
  for (size_t index = 0; index < current.size(); ++index)
    updated.push_back(as_state(state->inputs[index], *outputs[state->outputs[index]]));
  Refs results;
  for (int output : state->open_outputs) results.push_back(outputs[output]);
  std::swap(state->values, updated);
  return results;
}

Refs FL_Function::call(Context& context, Inputs inputs) const {
  if (inputs.size() != input_count())
    invalid("the function takes ", input_count(), " inputs, not ", inputs.size());
  return state ? call_with_state(context, inputs) : call_program(context, inputs);
}
