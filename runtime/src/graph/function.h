// A function is a program with the tensors that it captured, its names, its free axes and its state.
#pragma once

#include <mutex>

#include "core/worker.h"
#include "graph/program.h"

namespace felloe {

using Function = FL_Function;
using Names = std::vector<std::string>;
class FreeAxes;

// Returns whether a captured tensor is concrete, local, and safe from other libraries' writes.
inline bool can_be_folded(const Tensor& capture) { return !capture.graph && !capture.owner().memory_owner; }

// The tensors that a function carries from one call to the next. Each is passed as one of the program's
// inputs, and is then replaced by one of its outputs.
struct State {
  std::vector<int> inputs, outputs;
  // The other inputs and outputs, which are all that a caller sees.
  std::vector<int> open_inputs, open_outputs;
  // The mutex guards the values, and is held for a whole call.
  PerProcess<std::recursive_mutex> mutex;
  Refs values;

  Refs snapshot();
};

}  // namespace felloe

struct FL_Function {
  felloe::ProgramPtr program;
  felloe::Refs captures;
  // These include the state. They are empty for a part of a compound.
  felloe::Names input_names = {}, output_names = {};
  // Set if the function has free axes. `program` and `captures` then describe it at the example sizes.
  std::shared_ptr<const felloe::FreeAxes> free_axes = nullptr;
  std::shared_ptr<felloe::State> state = nullptr;

  // These count and number what a caller passes and gets, which leaves out the state.
  int input_count() const { return state ? static_cast<int>(state->open_inputs.size()) : declared_count(); }
  int output_count() const {
    return state ? static_cast<int>(state->open_outputs.size()) : program->output_count();
  }
  int program_input(int index) const { return state ? state->open_inputs[index] : index; }
  int program_output(int index) const { return state ? state->open_outputs[index] : index; }
  // Returns the number of the program's inputs that are not captures.
  int declared_count() const { return program->input_count() - static_cast<int>(captures.size()); }
  // Returns the name of a free axis of one of the program's inputs, or null if the length is fixed.
  const char* axis_name(int input, int axis) const;

  // Gives the names "input_0", "output_0" and so on.
  void number_inputs_and_outputs();
  // Each refuses names that are empty or repeated.
  void name_inputs(const felloe::Names& names);
  void name_outputs(const felloe::Names& names);

  // Turns each name's input and output into state, which starts at the given value.
  void add_state(const felloe::Names& names, felloe::Inputs values);
  felloe::Names state_names() const;
  felloe::Ref get_state(std::string_view name) const;
  void set_state(std::string_view name, felloe::Tensor& value) const;

  felloe::Refs call(felloe::Context& context, felloe::Inputs inputs) const;

 private:
  int state_index(std::string_view name) const;
  void check_state(int input, const felloe::Spec& value) const;
  felloe::Ref as_state(int input, felloe::Tensor& value) const;
  felloe::Refs call_program(felloe::Context& context, felloe::Inputs inputs) const;
  felloe::Refs call_with_state(felloe::Context& context, felloe::Inputs inputs) const;
};
