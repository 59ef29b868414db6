// Loops. Programs: the condition and the body. Inputs: the variables, then the captures of each program.
#include <chrono>

#include "core/layout.h"
#include "graph/graph.h"

namespace felloe {
namespace {

constexpr std::chrono::milliseconds kPollInterval{20};

struct Loop {
  explicit Loop(const Compound& compound)
      : cond(*compound.programs[0]), body(*compound.programs[1]), count(body.output_count()) {}

  std::vector<Tensor*> cond_inputs(Inputs inputs) const {
    return inputs.first(cond.input_count()).to_vector();
  }
  std::vector<Tensor*> body_inputs(Inputs inputs) const {
    std::vector<Tensor*> own = inputs.from(cond.input_count()).to_vector();
    own.insert(own.begin(), inputs.begin(), inputs.begin() + count);
    return own;
  }

  const Program& cond;
  const Program& body;
  const int count;
};

std::vector<Spec> infer_while(const Compound& compound, Inputs inputs) {
  const Loop loop(compound);
  if (loop.count == 0 || loop.cond.input_count() < loop.count || inputs.size() < loop.cond.input_count() ||
      loop.cond.output_count() != 1) {
    invalid("while: the condition, the body and the inputs do not belong together");
  }
  check_inputs(loop.cond, 0, loop.cond_inputs(inputs), "while: the condition");
  check_inputs(loop.body, 0, loop.body_inputs(inputs), "while: the body");
  const Spec& condition = loop.cond.output(0);
  if (condition.dtype != DType::kBool || condition.shape.rank() != 0) {
    invalid("while: the condition must be a scalar bool, not ", condition.describe());
  }
  std::vector<Spec> outputs;
  for (int index = 0; index < loop.count; ++index) {
    const Spec &before = loop.body.input(index), &after = loop.body.output(index);
    if (!after.same_type(before)) {
      invalid("while: body output ", index, " is ", after.describe(), ", but its loop variable is ",
              before.describe());
    }
    if (after.device != before.device) {
      invalid("while: body output ", index, " is on ", after.device->name, ", but its loop variable is on ",
              before.device->name);
    }
    outputs.push_back(before);
  }
  return outputs;
}

Refs run_while(Context& context, const CompoundPtr& compound, Inputs inputs) {
  const Loop loop(*compound);
  std::vector<Tensor*> cond_inputs = loop.cond_inputs(inputs), body_inputs = loop.body_inputs(inputs);
  Refs variables(inputs.begin(), inputs.begin() + loop.count);
  // Shared by the thread's loops, so that each short inner one does not poll afresh.
  static __thread std::chrono::steady_clock::rep next_poll;
  while (is_true(*run_program(context, loop.cond, cond_inputs)[0])) {
    variables = run_program(context, loop.body, body_inputs);
    for (int index = 0; index < loop.count; ++index)
      cond_inputs[index] = body_inputs[index] = variables[index].get();
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    if (now.count() < next_poll) continue;
    next_poll = (now + kPollInterval).count();
    if (context.interrupted()) fail(FL_CANCELLED, "while: '", compound->label, "' was interrupted");
  }
  return variables;
}

Flags reaching_while(const Compound& compound, int input_count, const Flags& outputs) {
  const Loop loop(compound);
  Flags variables = outputs, body_inputs;
  for (bool grew = true; grew;) {
    body_inputs = inputs_reaching(loop.body, variables);
    grew = false;
    for (int index = 0; index < loop.count; ++index) {
      if (body_inputs[index] && !variables[index]) variables[index] = grew = true;
    }
  }
  variables.resize(input_count);
  std::copy(body_inputs.begin() + loop.count, body_inputs.end(), variables.begin() + loop.cond.input_count());
  return variables;
}

void check_name(const Graph& graph, const char* name) {
  if (!name || !*name) invalid("while: the loop needs a name");
  const std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-/";
  if (std::string_view(name).find_first_not_of(allowed) != std::string_view::npos) {
    invalid("while: the name '", name, "' may hold only letters, digits and '_.-/'");
  }
  if (graph.has_label(name)) invalid("while: the graph already has a loop named '", name, "'");
}

}  // namespace

const CompoundKind kWhile = {"while",      2, infer_while, run_while, record_pullback, reaching_while,
                             same_position};

WhileBuilder::WhileBuilder(Graph& graph, Inputs inputs)
    : parent(graph.shared_from_this()),
      cond(graph.new_child()),
      body(graph.new_child()),
      initial(inputs.begin(), inputs.end()) {
  if (inputs.size() == 0) invalid("while: a loop needs at least one input");
  graph.check_usable(inputs);
  for (const Tensor* input : inputs) {
    cond_inputs.push_back(cond->add_input_like(*input));
    body_inputs.push_back(body->add_input_like(*input));
  }
}

WhileBuilder::~WhileBuilder() {
  cond->close();
  body->close();
}

Refs WhileBuilder::finish(Tensor* condition, Inputs outputs, const char* name) {
  if (!condition) invalid("while: the condition's output is not set");
  for (int index = 0; index < outputs.size(); ++index) {
    if (!outputs[index]) invalid("while: body output ", index, " is not set");
    if (!body->can_see(*outputs[index])) invalid("while: body output ", index, " belongs to another graph");
  }
  parent->check_usable();
  check_name(*parent, name);
  Refs inputs = initial;
  auto compound = std::make_shared<Compound>(Compound{&kWhile, {}, {}, name});
  for (const Function& part : {cond->finish({condition}), body->finish(outputs)}) {
    compound->programs.push_back(part.program);
    inputs.insert(inputs.end(), part.captures.begin(), part.captures.end());
  }
  const InGraph scope(*parent);
  return dispatch_compound(*parent->context, compound, borrow(inputs));
}

}  // namespace felloe
