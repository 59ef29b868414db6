#include "graph/recipe.h"

#include "autodiff/tape.h"
#include "core/layout.h"

namespace felloe {
namespace {

Refs pick(const Refs& values, const std::vector<int>& numbers) {
  Refs picked;
  for (int number : numbers) {
    if (number < 0 || static_cast<size_t>(number) >= values.size())
      invalid("it uses value ", number, " before making it");
    picked.push_back(values[number]);
  }
  return picked;
}

std::vector<int64_t> examples_of(const Lengths& lengths) {
  std::vector<int64_t> examples;
  for (const Length& length : lengths) examples.push_back(length.example());
  return examples;
}

// The tapes of one program while it is built. The attributes of each call start with the tape's number and
// whether it is persistent.
class ReplayedTapes {
 public:
  ~ReplayedTapes() {
    for (const auto& [number, tape] : tapes_) {
      if (tape->is_recording_here()) tape->end();
    }
  }

  Refs call(Context& context, std::string_view name, Inputs inputs, Attributes attributes) {
    if (attributes.size() < 2) invalid(name, " needs a tape");
    if (!tapes_.count(attributes[0]))
      tapes_.emplace(attributes[0], std::make_shared<Tape>(attributes[1] != 0));
    Tape& tape = *tapes_[attributes[0]];
    if (name == "tape_gradient") return gradient(context, tape, inputs, attributes.from(2));
    if (name == "tape_begin") {
      tape.begin();
    } else if (name == "tape_end") {
      tape.end();
    } else if (name == "tape_watch" && inputs.size() == 1) {
      tape.watch(*inputs[0]);
    } else {
      invalid("'", name, "' is not a call to a tape");
    }
    return {};
  }

 private:
  // FL_Tape::logged_gradient describes the inputs and the attributes.
  static Refs gradient(Context& context, Tape& tape, Inputs inputs, Attributes attributes) {
    const auto check = [](bool holds) {
      if (!holds) invalid("tape_gradient: the attributes do not match the inputs");
    };
    check(attributes.size() > 0 && attributes[0] >= 0 && attributes[0] < attributes.size() &&
          attributes[0] <= inputs.size());
    const int target_count = static_cast<int>(attributes[0]);
    Inputs rest = inputs.from(target_count);
    std::vector<Tensor*> seeds;
    for (int64_t is_seeded : attributes.from(1).first(target_count)) {
      check(!is_seeded || rest.size() > 0);
      seeds.push_back(is_seeded ? rest[0] : nullptr);
      if (is_seeded) rest = rest.from(1);
    }
    const Attributes connected = attributes.from(1 + target_count);
    check(connected.size() == rest.size());
    const Refs gradients = tape.gradient(context, inputs.first(target_count), seeds, rest);
    Refs outputs;
    for (int source = 0; source < rest.size(); ++source) {
      if (static_cast<bool>(gradients[source]) != (connected[source] != 0))
        invalid("tape_gradient: source ", source, " is not connected as it was in the trace");
      if (gradients[source]) outputs.push_back(gradients[source]);
    }
    return outputs;
  }

  std::map<int64_t, std::shared_ptr<Tape>> tapes_;
};

}  // namespace

const CompoundKind* find_compound(std::string_view name) {
  for (const CompoundKind* kind : {&kWhile, &kPullback, &kCustomGradient}) {
    if (name == kind->name) return kind;
  }
  return nullptr;
}

Recipe recipe_of(const Program& program) {
  Recipe recipe;
  std::vector<int> renumbered(program.values.size(), -1);
  int next = 0;
  for (int value : program.inputs) {
    const ValueSpec& spec = program.values[value];
    renumbered[value] = next++;
    recipe.inputs.push_back(
        {spec.dtype, spec.lengths ? *spec.lengths : Lengths(spec.shape.begin(), spec.shape.end())});
  }
  const auto add_step = [&](const char* name, const Node& node, Lengths attributes) {
    Recipe::Step step = {name, {}, std::move(attributes), node.compound ? node.compound->label : "", {}};
    for (int value : node.inputs) step.inputs.push_back(renumbered[value]);
    for (int output = 0; output < node.output_count; ++output)
      renumbered[node.first_output + output] = next++;
    if (node.compound) {
      for (const ProgramPtr& inner : node.compound->programs) step.programs.push_back(recipe_of(*inner));
    }
    recipe.steps.push_back(std::move(step));
  };
  if (program.log) {
    for (const LoggedCall& call : *program.log) add_step(call.name, call.node, call.attributes);
  } else {
    for (const Node& node : program.nodes) {
      const std::vector<int64_t>& attributes = node.op ? node.attributes : node.compound->attributes;
      add_step(node.name(), node, Lengths(attributes.begin(), attributes.end()));
    }
  }
  for (int value : program.outputs) recipe.outputs.push_back(renumbered[value]);
  return recipe;
}

Lengths Builder::resolve(const Lengths& lengths) const {
  Lengths resolved;
  for (const Length& length : lengths) resolved.push_back(resolve(length));
  return resolved;
}

Function Builder::function(const Recipe& recipe, Refs captures) const {
  const auto graph = std::make_shared<Graph>(context_, Engine{true});
  Function function = finish(*graph, recipe, captures);
  function.captures.insert(function.captures.begin(), captures.begin(), captures.end());
  return function;
}

// The result's own captures are only the constants that building made, such as those of a backward pass.
Function Builder::finish(Graph& graph, const Recipe& recipe, Span<Ref> captures) const try {
  const int declared = static_cast<int>(recipe.inputs.size()) - captures.size();
  Refs values;
  for (const Recipe::Input& input : recipe.inputs) {
    const int capture = static_cast<int>(values.size()) - declared;
    const bool is_constant = capture >= 0 && can_be_folded(*captures[capture]);
    values.push_back(graph.add_input(input.dtype, device_, resolve(input.shape), is_constant));
  }
  return graph.finish(borrow(add_steps(graph, recipe, std::move(values))));
} catch (...) {
  graph.close();
  throw;
}

Refs Builder::add_steps(Graph& graph, const Recipe& recipe, Refs values) const {
  const InGraph scope(graph);
  ReplayedTapes tapes;
  for (const Recipe::Step& step : recipe.steps) {
    const Refs inputs = pick(values, step.inputs);
    Lengths attributes = resolve(step.attributes);
    Refs outputs;
    if (const CompoundKind* kind = find_compound(step.name)) {
      outputs = add_compound(graph, *kind, step, inputs);
    } else if (step.name.rfind("tape_", 0) == 0) {
      outputs = tapes.call(context_, step.name, borrow(inputs), examples_of(attributes));
    } else {
      if (step.name == "to_device") attributes = {device_.id.kind, device_.id.number};
      outputs = {dispatch_with_lengths(context_, op_named(step.name), borrow(inputs), attributes)};
    }
    values.insert(values.end(), outputs.begin(), outputs.end());
  }
  return pick(values, recipe.outputs);
}

Refs Builder::add_compound(Graph& graph, const CompoundKind& kind, const Recipe::Step& step,
                           Refs inputs) const {
  auto compound =
      std::make_shared<Compound>(Compound{&kind, {}, examples_of(resolve(step.attributes)), step.label});
  for (const Recipe& inner : step.programs) {
    const Function part = finish(*graph.new_child(), inner, {});
    // The program's new captures follow its other inputs. Those end the compound's inputs, except for a
    // loop's condition and for a pullback, whose programs take the first ones.
    const bool takes_first = compound->programs.empty() && &kind != &kCustomGradient;
    const size_t end = takes_first ? std::min(inner.inputs.size(), inputs.size()) : inputs.size();
    inputs.insert(inputs.begin() + end, part.captures.begin(), part.captures.end());
    compound->programs.push_back(part.program);
  }
  // In formats 1 and 2 a pullback has no flags, and all its gradients count as present.
  const Program& first = *compound->programs[0];
  const bool lacks_flags = &kind == &kPullback && inputs.size() == first.inputs.size() + first.outputs.size();
  if (lacks_flags) inputs.resize(inputs.size() + first.outputs.size(), portable_scalar(DType::kBool, 1));
  Refs outputs = dispatch_compound(context_, compound, borrow(inputs));
  if (lacks_flags) outputs.resize(compound->attributes.size());
  return outputs;
}

}  // namespace felloe
