// Chains of ops that start with a matrix product, and that the host runs as one kernel.
#pragma once

#include "graph/folding.h"

namespace felloe {

class Pattern {
 public:
  virtual ~Pattern() = default;
  virtual void run(const Program& program, Refs& values) const = 0;

  // The nodes that it does the work of, in order. Only the last one's result is used elsewhere.
  std::vector<const Node*> nodes;
  // The values that it reads when it runs.
  std::vector<int> inputs;
};

// What a pattern is looked for in.
struct PatternSearch {
  const Program& program;
  Constants& constants;
  // The node that reads each value, or null if the value is read several times or is an output.
  std::vector<const Node*> only_reader;

  // Returns the only reader of a node's result, if that is the named op.
  const Node* next(const Node& node, std::string_view name) const {
    const Node* reader = only_reader[node.first_output];
    return reader && reader->op && reader->op->name == name ? reader : nullptr;
  }
  const Spec& result(const Node& node) const { return program.values[node.first_output]; }
};

// Returns the input of a binary node that is not the result of `previous`.
inline int other_input(const Node& node, const Node& previous) {
  return node.inputs[node.inputs[0] == previous.first_output ? 1 : 0];
}

// Each takes a floating matmul on the host, and returns null unless its pattern starts there.
// `activation(x @ constant + constant)`, in which the bias and the activation are optional.
std::unique_ptr<Pattern> match_linear(const PatternSearch& search, const Node& product);
// `softmax(query @ key * constant + bias) @ value`, in which the scale and the bias are optional.
std::unique_ptr<Pattern> match_attention(const PatternSearch& search, const Node& product);

}  // namespace felloe
