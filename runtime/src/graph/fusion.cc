#include "graph/fusion.h"

#include <unordered_map>

#include "core/loop_nest.h"
#include "cpu/blocks.h"

namespace felloe {
namespace {

// Nothing but the program's own reference can see this memory.
bool is_private(const Tensor& tensor) {
  return tensor.references == 1 && tensor.dense && !tensor.base && !tensor.memory_owner && !tensor.completion;
}

constexpr int64_t kBeyondCache = 1 << 17, kCacheLine = 64;

// Asks for elements from `first` on of the operands that are consecutive. They need not exist.
void prefetch(const LoopNest<FusedOp::kMaxOperands>& nest, char* const* slots, int64_t first, int64_t count) {
  for (int operand = 0; operand < nest.operands; ++operand) {
    if (nest.strides[nest.rank - 1][operand] != 1) continue;
    const uintptr_t start = reinterpret_cast<uintptr_t>(slots[operand]) + first * nest.width[operand];
    for (int64_t offset = 0; offset < count * nest.width[operand]; offset += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(start + offset), 0, 2);
  }
}

}  // namespace

FusedOp::FusedOp(const Program& program, Span<Member> members, const std::vector<int>& uses) {
  struct Use {
    int count = 0, last = -1, slot = -1;
    bool is_made_here = false;
  };
  std::unordered_map<int, Use> local;
  for (int index = 0; index < members.size(); ++index) {
    const auto& [node, step] = members[index];
    for (int value : Span<int>(node->inputs).first(step.operands)) {
      Use& use = local[value];
      if (use.count++ == 0 && !use.is_made_here) inputs_.push_back(value);
      use.last = index;
      widest_ = std::max(widest_, width_of(program.values[value].dtype));
    }
    local[node->first_output].is_made_here = true;
    widest_ = std::max(widest_, width_of(program.values[node->first_output].dtype));
  }

  int operands = 0;
  for (int index = 0; index < members.size(); ++index) {
    const int value = members[index].node->first_output;
    if (local[value].count == uses[value]) continue;
    outputs_.push_back({value, index});
    local[value].slot = operands++;
  }
  for (int value : inputs_) {
    local[value].slot = operands++;
    input_last_read_.push_back(local[value].last);
  }

  std::vector<int> free_registers;
  for (int index = 0; index < members.size(); ++index) {
    const auto& [node, step] = members[index];
    // The result's register is chosen before the inputs' are freed, as it may be wider than they are.
    int& result = local[node->first_output].slot;
    if (result < 0) {
      if (free_registers.empty()) free_registers.push_back(operands + registers_++);
      result = free_registers.back();
      free_registers.pop_back();
    }
    const DType dtype = program.values[node->inputs[step.operands - 1]].dtype;
    const Spec& spec = program.values[node->first_output];
    const int64_t bytes = checked_size(spec.shape) * width_of(spec.dtype);
    const cpu::Loops& loops =
        members.size() == 1 ? cpu::single_pass_loops(step.functor, dtype, bytes) : cpu::loops();
    Instruction instruction = {loops.map(step.functor, dtype), {result}};
    for (int operand = 0; operand < step.operands; ++operand) {
      Use& use = local[node->inputs[operand]];
      instruction.slots[operand + 1] = use.slot;
      if (--use.count == 0 && use.slot >= operands) free_registers.push_back(use.slot);
    }
    instructions_.push_back(instruction);
  }
}

bool FusedOp::fits() const {
  return outputs_.size() + inputs_.size() <= kMaxOperands && registers_ <= cpu::kMaxRegisters;
}

void FusedOp::plan_reuse(const Program& program, const Flags& is_needed_later) {
  for (size_t input = 0; input < inputs_.size(); ++input) {
    const Spec& spec = program.values[inputs_[input]];
    const auto can_take_it = [&](const Output& output) {
      const Spec& wanted = program.values[output.value];
      return output.donor < 0 && input_last_read_[input] <= output.written_by && wanted.same_type(spec) &&
             wanted.device == spec.device;
    };
    const auto heir = std::find_if(outputs_.begin(), outputs_.end(), can_take_it);
    if (heir != outputs_.end() && !is_needed_later[inputs_[input]]) heir->donor = inputs_[input];
  }
}

void FusedOp::run(const Program& program, Refs& values) const {
  const int output_count = static_cast<int>(outputs_.size());
  Tensor* operands[kMaxOperands];
  int count = output_count;
  for (int value : inputs_) {
    operands[count] = values[value].get();
    if (operands[count]->completion) await_elements(*operands[count]);
    ++count;
  }
  const Inputs inputs(operands + output_count, inputs_.size());
  for (int index = 0; index < output_count; ++index) {
    const Output& output = outputs_[index];
    const ValueSpec& spec = program.values[output.value];
    Ref& result = values[output.value];
    const bool inherits = output.donor >= 0 && is_private(*values[output.donor]);
    result = inherits ? std::move(values[output.donor]) : allocate_like(spec, inputs);
    result->portable = spec.portable;
    result->device = spec.device;
    operands[index] = result.get();
  }

  LoopNest<kMaxOperands> nest;
  describe_loops(Inputs(operands, count), nest);
  const auto steps = static_cast<int64_t>(instructions_.size());
  const cpu::Blocks blocks(nest, output_count, registers_, widest_, steps == 1);
  const bool streams = nest.size >= kBeyondCache && steps > 1;
  blocks.for_each(steps, [&](char* const* slots, int64_t size) {
    const int64_t share = streams ? divide_up(size, steps * 16) * 16 : 0;
    int64_t fetched = 0;
    for (const auto& [loop, at] : instructions_) {
      // Each step asks for a share of the next block, so that memory is busy while the ops compute.
      if (streams && fetched < size) prefetch(nest, slots, size + fetched, share);
      fetched += share;
      loop(slots[at[0]], slots[at[1]], slots[at[2]], slots[at[3]], size);
    }
  });
}

}  // namespace felloe
