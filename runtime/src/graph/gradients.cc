// The two compounds that carry gradients through graphs.
#include <algorithm>
#include <optional>

#include "autodiff/tape.h"
#include "core/layout.h"
#include "graph/graph.h"

namespace felloe {
namespace {

// ---- pullback: runs a program under a tape of its own. A pullback's gradient is a pullback too, so loops of
// unknown length have derivatives of every order.
// Inputs: the program's, a gradient for each of its outputs, and a flag for each of those gradients.
// Attributes: the inputs whose gradients are wanted. Outputs: those gradients, and then a flag for each.
// A flag is a 0-d bool that says whether the gradient is present.

std::vector<Spec> infer_pullback(const Compound& compound, Inputs inputs) {
  const Program& program = *compound.programs[0];
  if (inputs.size() != program.input_count() + 2 * program.output_count())
    invalid("pullback: wrong number of inputs");
  check_inputs(program, 0, inputs.first(program.input_count()), "pullback");
  for (const Tensor* flag : inputs.from(program.input_count() + program.output_count())) {
    if (flag->dtype != DType::kBool || flag->rank() != 0) invalid("pullback: a flag must be a scalar bool");
  }
  std::vector<Spec> outputs, flags;
  for (int64_t input : compound.attributes) {
    if (input < 0 || input >= program.input_count()) invalid("pullback: there is no input ", input);
    outputs.push_back(program.input(static_cast<int>(input)));
    flags.push_back({DType::kBool, outputs.back().device, Dims()});
  }
  outputs.insert(outputs.end(), flags.begin(), flags.end());
  return outputs;
}

int pullback_model(const Compound& compound, int output) {
  return output < static_cast<int>(compound.attributes.size()) ? static_cast<int>(compound.attributes[output])
                                                               : -1;
}

Refs run_pullback(Context& context, const CompoundPtr& compound, Inputs inputs) {
  const Program& program = *compound->programs[0];
  std::vector<Tensor*> arguments = inputs.first(program.input_count()).to_vector();
  const auto tape = std::make_shared<Tape>(false);
  Refs sources;
  for (int64_t input : compound->attributes) {
    // A new identity for each, since one tensor may be passed twice.
    Tensor*& argument = arguments[input];
    argument =
        sources.emplace_back(dispatch(context, op_named("reshape"), {argument}, argument->shape)).get();
    tape->watch(*argument);
  }
  Refs outputs;
  tape->begin();
  try {
    outputs = run_program(context, program, arguments);
  } catch (...) {
    tape->end();
    throw;
  }
  tape->end();

  const Inputs given = inputs.from(program.input_count());
  std::vector<Tensor*> targets, seeds;
  for (int output = 0; output < program.output_count(); ++output) {
    if (!is_true(*given[program.output_count() + output])) continue;
    targets.push_back(outputs[output].get());
    seeds.push_back(given[output]);
  }
  Refs results = tape->gradient(context, targets, seeds, borrow(sources));
  for (size_t index = 0; index < sources.size(); ++index) {
    const bool is_present = static_cast<bool>(results[index]);
    if (!is_present) results[index] = filled(context, *sources[index], 0).tensor;
    results.push_back(filled(context, {DType::kBool, sources[index]->device, Dims()}, is_present).tensor);
  }
  return results;
}

Flags reaching_pullback(const Compound&, int input_count, const Flags& outputs) {
  return Flags(input_count, std::count(outputs.begin(), outputs.end(), true) > 0);
}

// A program that applies the compound and returns the flagged outputs.
ProgramPtr wrap(Context& context, const CompoundPtr& compound, Inputs inputs, const Flags& flagged) {
  const auto graph = std::make_shared<Graph>(context, Engine());
  Refs parameters, kept;
  for (const Tensor* input : inputs) {
    parameters.push_back(graph->add_input(*input));
    parameters.back()->portable = input->portable;
  }
  const Refs outputs = graph->add(compound, borrow(parameters));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (flagged[index]) kept.push_back(outputs[index]);
  }
  return graph->finish(borrow(kept)).program;
}

Gradients pull_back(Context& context, const CompoundPtr& compound, Refs inputs, const Gradients& gradients,
                    const Flags& wanted) {
  const int count = static_cast<int>(inputs.size());
  Flags seeded;
  for (const Gradient& gradient : gradients) seeded.push_back(static_cast<bool>(gradient.value));
  const Flags connected = compound->kind->inputs_reaching(*compound, count, seeded);
  auto pullback = std::make_shared<Compound>(
      Compound{&kPullback, {wrap(context, compound, borrow(inputs), seeded)}, {}, ""});
  for (int input = 0; input < count; ++input) {
    if (wanted[input] && connected[input]) pullback->attributes.push_back(input);
  }
  Refs flags;
  for (const Gradient& gradient : gradients) {
    if (!gradient.value) continue;
    inputs.push_back(gradient.value);
    flags.push_back(gradient.present ? gradient.present : portable_scalar(DType::kBool, 1));
  }
  inputs.insert(inputs.end(), flags.begin(), flags.end());
  Gradients results(count);
  const Refs found = dispatch_compound(context, pullback, borrow(inputs));
  const size_t half = pullback->attributes.size();
  for (size_t index = 0; index < half; ++index)
    results[pullback->attributes[index]] = {found[index], found[half + index]};
  return results;
}

// ---- custom_gradient: passes values through, and gives them the gradient that its program computes.
// Inputs: the values, the tensors that they are to depend on, and the program's captures.
// Attributes: the number of values, the number of those tensors, and which of them each program output is
// for.

struct Custom {
  explicit Custom(const Compound& compound)
      : program(*compound.programs[0]),
        values(static_cast<int>(compound.attributes[0])),
        dependencies(static_cast<int>(compound.attributes[1])),
        targets(Attributes(compound.attributes).from(2)) {}

  const Program& program;
  const int values, dependencies;
  const Attributes targets;
};

void check_gradient(const Spec& gradient, const Spec& input, int64_t index) {
  if (gradient.same_type(input)) return;
  invalid("custom_gradient: the gradient for input ", index, " is ", gradient.describe(),
          ", but the input is ", input.describe());
}

std::vector<Spec> infer_custom(const Compound& compound, Inputs inputs) {
  const auto& attributes = compound.attributes;
  const auto is_count = [&](int64_t count) { return count >= 0 && count <= inputs.size(); };
  if (attributes.size() != 2 + compound.programs[0]->outputs.size() || !is_count(attributes[0]) ||
      !is_count(attributes[1]) || !is_count(attributes[0] + attributes[1])) {
    invalid("custom_gradient: the attributes do not match the inputs");
  }
  const Custom custom(compound);
  std::vector<Tensor*> arguments = inputs.to_vector();
  arguments.erase(arguments.begin() + custom.values, arguments.begin() + custom.values + custom.dependencies);
  check_inputs(custom.program, 0, arguments, "custom_gradient");
  for (int index = 0; index < custom.targets.size(); ++index) {
    const int64_t target = custom.targets[index];
    if (target < 0 || target >= custom.dependencies) invalid("custom_gradient: there is no input ", target);
    check_gradient(custom.program.output(index), *inputs[custom.values + static_cast<int>(target)], target);
  }
  std::vector<Spec> outputs;
  for (const Tensor* value : inputs.first(custom.values)) outputs.push_back(*value);
  return outputs;
}

// Records `gradient`, giving it zeros for the outputs that have no gradient of their own.
void record_with_zeros(Inputs inputs, Inputs originals, const Refs& outputs,
                       std::function<Refs(Context&, Inputs)> gradient) {
  std::vector<Spec> specs;
  std::vector<Tensor*> dependencies = inputs.to_vector();
  dependencies.insert(dependencies.end(), originals.begin(), originals.end());
  for (const Ref& output : outputs) {
    specs.push_back(*output);
    inherit_marks(dependencies, *output);
  }
  const auto backward = [specs, gradient](Context& context, const Gradients& incoming, const Flags&) {
    Refs given;
    std::optional<Ref> present;
    for (size_t index = 0; index < specs.size(); ++index) {
      const auto& [value, flag] = incoming[index];
      given.push_back(value ? value : filled(context, specs[index], 0).tensor);
      if (value) present = present ? either_present(context, *present, flag) : flag;
    }
    Gradients outgoing;
    for (Ref& value : gradient(context, borrow(given)))
      outgoing.push_back({zero_unless(context, std::move(value), *present), *present});
    return outgoing;
  };
  record_backward(inputs, outputs, backward, originals);
}

void record_custom(const CompoundPtr& compound, Inputs inputs, const Refs& outputs) {
  const Custom layout(*compound);
  const Inputs captured = inputs.from(layout.values + layout.dependencies);
  const auto gradient = [compound, captures = Refs(captured.begin(), captured.end())](Context& context,
                                                                                      Inputs incoming) {
    const Custom custom(*compound);
    const Refs found = Function{compound->programs[0], captures}.call(context, incoming);
    Refs results(custom.dependencies);
    for (int index = 0; index < custom.targets.size(); ++index) results[custom.targets[index]] = found[index];
    return results;
  };
  record_with_zeros(inputs.from(layout.values).first(layout.dependencies), inputs.first(layout.values),
                    outputs, gradient);
}

Refs stand_ins(Inputs values) {
  Refs results;
  for (Tensor* value : values) results.push_back(alias_of(*value));
  return results;
}

Refs run_custom(Context&, const CompoundPtr& compound, Inputs inputs) {
  Refs outputs = stand_ins(inputs.first(Custom(*compound).values));
  record_custom(compound, inputs, outputs);
  return outputs;
}

Flags reaching_custom(const Compound& compound, int input_count, const Flags& outputs) {
  const Custom custom(compound);
  Flags inputs(input_count);
  const bool is_reached = std::count(outputs.begin(), outputs.end(), true) > 0;
  for (int64_t target : custom.targets) inputs[custom.values + target] = is_reached;
  // The values count too, so that the tape can report a tensor that they use and have no gradient for.
  std::fill_n(inputs.begin(), custom.values, is_reached);
  return inputs;
}

Refs trace_custom_gradient(Context& context, Graph& graph, Refs operands, int value_count,
                           const GradientFunction& gradient) {
  const std::shared_ptr<Graph> backward = graph.new_child();
  Refs incoming, outgoing;
  for (int index = 0; index < value_count; ++index)
    incoming.push_back(backward->add_input_like(*operands[index]));
  {
    const InGraph scope(*backward);
    outgoing = gradient(borrow(incoming));
  }
  auto compound = std::make_shared<Compound>(
      Compound{&kCustomGradient, {}, {value_count, static_cast<int64_t>(outgoing.size())}, ""});
  std::vector<Tensor*> results;
  for (size_t index = 0; index < outgoing.size(); ++index) {
    if (!outgoing[index]) continue;
    compound->attributes.push_back(static_cast<int64_t>(index));
    results.push_back(outgoing[index].get());
  }
  const Function traced = backward->finish(results);
  compound->programs = {traced.program};
  operands.insert(operands.end(), traced.captures.begin(), traced.captures.end());
  return dispatch_compound(context, compound, borrow(operands));
}

}  // namespace

const CompoundKind kPullback = {
    "pullback", 1, infer_pullback, run_pullback, record_pullback, reaching_pullback, pullback_model};
const CompoundKind kCustomGradient = {
    "custom_gradient", 1, infer_custom, run_custom, record_custom, reaching_custom, same_position};

void record_pullback(const CompoundPtr& compound, Inputs inputs, const Refs& outputs) {
  const Refs saved(inputs.begin(), inputs.end());
  record_backward(inputs, outputs,
                  [compound, saved](Context& context, const Gradients& gradients, const Flags& wanted) {
                    return pull_back(context, compound, saved, gradients, wanted);
                  });
}

Refs custom_gradient(Context& context, Inputs inputs, Inputs outputs, const GradientFunction& gradient) {
  Refs operands(outputs.begin(), outputs.end());
  for (Tensor* input : inputs) operands.emplace_back(input);
  if (Graph* graph = destination_graph(borrow(operands))) {
    return trace_custom_gradient(context, *graph, std::move(operands), outputs.size(), gradient);
  }
  std::vector<Spec> specs;
  for (const Tensor* input : inputs) specs.push_back(*input);
  Refs results = stand_ins(outputs);
  record_with_zeros(inputs, outputs, results, [specs, gradient](Context&, Inputs incoming) {
    Refs outgoing = gradient(incoming);
    for (size_t index = 0; index < specs.size(); ++index) {
      if (outgoing[index]) check_gradient(*outgoing[index], specs[index], static_cast<int64_t>(index));
    }
    return outgoing;
  });
  return results;
}

}  // namespace felloe
