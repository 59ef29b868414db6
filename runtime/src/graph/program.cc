#include "graph/graph.h"

namespace felloe {

const char* Node::name() const { return op ? op->name : compound->kind->name; }

void check_inputs(const Program& program, int first, Inputs inputs, const char* what) {
  if (first + inputs.size() != program.input_count()) {
    invalid(what, " takes ", program.input_count() - first, " inputs, not ", inputs.size());
  }
  for (int index = 0; index < inputs.size(); ++index) {
    const Spec& wanted = program.input(first + index);
    const Tensor& given = *inputs[index];
    if (given.same_type(wanted) && (given.device == wanted.device || given.portable)) continue;
    invalid(what, " was traced with input ", first + index, " as ", wanted.describe(), " on ",
            wanted.device->name, ", but got ", given.describe(), " on ", given.device->name);
  }
}

Flags inputs_reaching(const Program& program, const Flags& outputs) {
  Flags reaches(program.values.size());
  const auto mark = [&](int value) { reaches[value] = is_floating(program.values[value].dtype); };
  for (int output = 0; output < program.output_count(); ++output) {
    if (outputs[output]) mark(program.outputs[output]);
  }
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    const int count = static_cast<int>(node->inputs.size());
    const auto first = reaches.begin() + node->first_output;
    const Flags inputs = node->op ? Flags(count, *first && node->op->gradient)
                                  : node->compound->kind->inputs_reaching(
                                        *node->compound, count, Flags(first, first + node->output_count));
    for (int input = 0; input < count; ++input) {
      if (inputs[input]) mark(node->inputs[input]);
    }
  }
  Flags inputs;
  for (int value : program.inputs) inputs.push_back(reaches[value]);
  return inputs;
}

Refs dispatch_compound(Context& context, const CompoundPtr& compound, Inputs inputs) {
  Graph* graph = destination_graph(inputs);
  if (!graph) {
    context.log_op(compound->kind->name);
    return compound->kind->run(context, compound, inputs);
  }
  Refs outputs = graph->add(compound, inputs);
  if (this_thread.tapes) compound->kind->record(compound, inputs, outputs);
  return outputs;
}

}  // namespace felloe
