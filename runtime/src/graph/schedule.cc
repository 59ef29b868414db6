// Runs programs. A tiny elementwise op costs far less than the tensor that would hold its result, so a
// schedule may keep such values in registers, slots of one scratch block, and call the CPU's loops on them
// directly.
#include <algorithm>
#include <cstring>

#include "core/dispatch.h"
#include "core/layout.h"
#include "cpu/cpu.h"
#include "graph/graph.h"

namespace felloe {

class Schedule {
 public:
  Schedule(const Program& program, bool use_registers)
      : register_of_(program.values.size(), kNone), is_tensor_(program.values.size(), true) {
    for (size_t index = 0; index < program.nodes.size(); ++index) {
      const Node& node = program.nodes[index];
      if (use_registers && fits_registers(program, node)) {
        add_loop(program, node);
        continue;
      }
      for (int value : node.inputs) need_tensor(value);
      steps_.push_back({Step::kDispatch, static_cast<int>(index)});
    }
    for (int value : program.outputs) need_tensor(value);
    add_releases(program);
  }

  Refs run(Context& context, const Program& program, Inputs inputs) const {
    Refs values(program.values.size());
    for (int index = 0; index < inputs.size(); ++index) values[program.inputs[index]] = Ref(inputs[index]);
    const std::unique_ptr<char[]> scratch(scratch_bytes_ ? new char[scratch_bytes_] : nullptr);
    char* const base = scratch.get();
    std::vector<Tensor*> operands;
    for (const Step& step : steps_) {
      switch (step.kind) {
        case Step::kLoop:
          step.loop(base + step.at[0], base + step.at[1], base + step.at[2], base + step.at[3], step.count);
          break;
        case Step::kLoad:
          load(*values[step.subject], base + step.at[0]);
          break;
        case Step::kRepeat:
          cpu::copy_strided(base + step.at[0], 1, base + step.at[1], 0, step.subject, step.count);
          break;
        case Step::kStore:
          values[step.subject] = from_host(program.values[step.subject], base + step.at[0]);
          values[step.subject]->portable = program.values[step.subject].portable;
          break;
        case Step::kDispatch:
          dispatch_node(context, program.nodes[step.subject], values, operands);
          break;
        case Step::kRelease:
          values[step.subject] = Ref();
      }
    }
    Refs outputs;
    outputs.reserve(program.outputs.size());
    for (int value : program.outputs) outputs.push_back(values[value]);
    return outputs;
  }

 private:
  static constexpr int kNone = -1;
  static constexpr int64_t kMaxRegisterElements = 64;
  static constexpr int kMaxScratchBytes = 1 << 24;

  struct Step {
    enum Kind { kLoop, kLoad, kRepeat, kStore, kDispatch, kRelease } kind;
    int subject = 0;  // A value; the node for kDispatch; the element's width for kRepeat.
    int count = 0;
    int at[kMaxOperands] = {};  // Offsets of registers, the output's first.
    cpu::MapLoop loop = nullptr;
  };

  static void load(Tensor& tensor, char* to) {
    if (tensor.completion) await_elements(tensor);
    if (!tensor.dense) return to_host(tensor, to);
    std::memcpy(to, tensor.data, tensor.bytes());
  }

  static void dispatch_node(Context& context, const Node& node, Refs& values,
                            std::vector<Tensor*>& operands) {
    operands.clear();
    for (int value : node.inputs) operands.push_back(values[value].get());
    if (node.op) {
      values[node.first_output] = dispatch(context, *node.op, operands, node.attributes);
    } else {
      Refs outputs = dispatch_compound(context, node.compound, operands);
      std::move(outputs.begin(), outputs.end(), values.begin() + node.first_output);
    }
  }

  bool fits_registers(const Program& program, const Node& node) const {
    if (!node.op || node.op->functor < 0 || scratch_bytes_ > kMaxScratchBytes) return false;
    const Spec& output = program.values[node.first_output];
    const int64_t size = checked_size(output.shape);
    if (output.device->is_gpu || size == 0 || size > kMaxRegisterElements) return false;
    return std::all_of(node.inputs.begin(), node.inputs.end(), [&](int value) {
      const int64_t own = checked_size(program.values[value].shape);
      return own == size || own == 1;
    });
  }

  int new_register(DType dtype, int count) {
    return std::exchange(scratch_bytes_,
                         scratch_bytes_ + static_cast<int>(divide_up(count * width_of(dtype), 16)) * 16);
  }

  // The register that holds `value` as `count` elements.
  int need_register(const Spec& spec, int value, int count) {
    const int size = static_cast<int>(checked_size(spec.shape));
    if (register_of_[value] == kNone) {
      register_of_[value] = new_register(spec.dtype, size);
      steps_.push_back({Step::kLoad, value, size, {register_of_[value]}});
    }
    if (size == count) return register_of_[value];
    steps_.push_back(
        {Step::kRepeat, width_of(spec.dtype), count, {new_register(spec.dtype, count), register_of_[value]}});
    return steps_.back().at[0];
  }

  void need_tensor(int value) {
    if (!is_tensor_[value]) steps_.push_back({Step::kStore, value, 0, {register_of_[value]}});
    is_tensor_[value] = true;
  }

  void add_loop(const Program& program, const Node& node) {
    const Spec& output = program.values[node.first_output];
    Step step = {Step::kLoop, 0, static_cast<int>(checked_size(output.shape))};
    int operand = 1;
    for (int value : node.inputs)
      step.at[operand++] = need_register(program.values[value], value, step.count);
    step.at[0] = register_of_[node.first_output] = new_register(output.dtype, step.count);
    step.loop = cpu::loops().map(node.op->functor, program.values[node.inputs.back()].dtype);
    is_tensor_[node.first_output] = false;
    steps_.push_back(step);
  }

  // Frees each intermediate tensor after the last node that uses it.
  void add_releases(const Program& program) {
    Flags needed_later(program.values.size());
    for (int value : program.outputs) needed_later[value] = true;
    for (int value : program.inputs) needed_later[value] = true;
    std::vector<Step> reversed;
    for (auto step = steps_.rbegin(); step != steps_.rend(); reversed.push_back(*step++)) {
      if (step->kind == Step::kLoad) needed_later[step->subject] = true;
      if (step->kind != Step::kDispatch) continue;
      for (int value : program.nodes[step->subject].inputs) {
        if (!needed_later[value]) reversed.push_back({Step::kRelease, value});
        needed_later[value] = true;
      }
    }
    steps_.assign(reversed.rbegin(), reversed.rend());
  }

  std::vector<Step> steps_;
  int scratch_bytes_ = 0;
  std::vector<int> register_of_;
  Flags is_tensor_;
};

std::shared_ptr<const Schedule> make_schedule(const Program& program, bool use_registers) {
  return std::make_shared<Schedule>(program, use_registers);
}

Refs run_program(Context& context, const Program& program, Inputs inputs) {
  const ThreadState thread = this_thread;
  throw_if_cancelled(thread);
  Graph* graph = destination_graph(inputs);
  if (graph) {
    // Even the ops on captured tensors belong in the graph.
    const InGraph scope(*graph);
    return program.stepwise->run(context, program, inputs);
  }
  const bool observed = thread.tapes || context.logging || context.background;
  return (observed ? program.stepwise : program.direct)->run(context, program, inputs);
}

}  // namespace felloe
