// A program is a finished graph: immutable, and safe to run from any thread.
#pragma once

#include <optional>

#include "core/op.h"
#include "graph/length.h"

namespace felloe {

constexpr int kMaxNesting = 64;

struct Program;
struct Compound;
using ProgramPtr = std::shared_ptr<const Program>;
using CompoundPtr = std::shared_ptr<const Compound>;
using Flags = std::vector<bool>;

// An op of the table, or else a compound. Its outputs are consecutive values.
struct Node {
  const Op* op = nullptr;
  std::vector<int64_t> attributes;
  CompoundPtr compound;
  std::vector<int> inputs;
  int first_output = 0;
  int output_count = 1;

  const char* name() const;
};

struct ValueSpec : Spec {
  bool portable;
  // For a captured input: nothing can write to the tensor, so it is the same at every call.
  bool is_constant = false;
  // For an input: its lengths, if one of them depends on a free axis.
  std::shared_ptr<const Lengths> lengths = nullptr;
};

// What the caller asked of a graph with free axes: an op, a compound, or a call to a tape. The ops of a
// backward pass are not logged.
struct LoggedCall {
  const char* name;
  Node node;
  Lengths attributes;
};

struct Schedules;

struct Program {
  std::vector<ValueSpec> values;
  std::vector<int> inputs;  // Those declared, then those captured.
  std::vector<int> outputs;
  std::vector<Node> nodes;
  // Set if the program has free axes. The nodes are then those for the example sizes.
  std::optional<std::vector<LoggedCall>> log;
  int nesting = 0;
  bool optimises = false;
  std::shared_ptr<Schedules> schedules;

  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return static_cast<int>(outputs.size()); }
  const Spec& input(int index) const { return values[inputs[index]]; }
  const Spec& output(int index) const { return values[outputs[index]]; }
};

std::shared_ptr<Schedules> new_schedules();
// The inputs must have been checked.
Refs run_program(Context& context, const Program& program, Inputs inputs);
// Which inputs have a differentiable path to the flagged outputs.
Flags inputs_reaching(const Program& program, const Flags& outputs);

// A node made of programs, such as a loop.
struct CompoundKind {
  const char* name;
  size_t program_count;
  // Checks the compound against its inputs, as it may come from a damaged file, and describes its outputs.
  std::vector<Spec> (*infer)(const Compound& compound, Inputs inputs);
  // Tapes must come to know how the outputs depend on the inputs.
  Refs (*run)(Context& context, const CompoundPtr& compound, Inputs inputs);
  // Tells tapes the same when it is added to a graph instead.
  void (*record)(const CompoundPtr& compound, Inputs inputs, const Refs& outputs);
  Flags (*inputs_reaching)(const Compound& compound, int input_count, const Flags& outputs);
  // Returns the input that has the shape of an output, or -1 if the output is 0-d.
  int (*model_of)(const Compound& compound, int output);
};

inline int same_position(const Compound&, int output) { return output; }

struct Compound {
  const CompoundKind* kind;
  std::vector<ProgramPtr> programs;
  std::vector<int64_t> attributes;
  std::string label;
};

extern const CompoundKind kWhile, kPullback, kCustomGradient;

// As `dispatch`, for compounds. One that is run must have passed `infer` with inputs of the same types.
Refs dispatch_compound(Context& context, const CompoundPtr& compound, Inputs inputs);
// A `record` for any compound: its gradient runs it again under a tape.
void record_pullback(const CompoundPtr& compound, Inputs inputs, const Refs& outputs);
// Refuses inputs that differ from the program's own, starting at its input `first`.
void check_inputs(const Program& program, int first, Inputs inputs, const char* what);

}  // namespace felloe
