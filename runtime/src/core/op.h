// The op table. Each family of ops lists its entries in one file under ops/.
#pragma once

#include "core/context.h"
#include "core/tensor.h"
#include "ops/functor.h"

namespace felloe {

using Op = FL_Op;
using Attributes = Span<int64_t>;
struct Backprop;
struct Patch;
struct Value;

struct Call {
  const Op& op;
  Inputs inputs;
  Attributes attributes;
  // Null, or a length for each attribute, of which `attributes` holds the value at the example sizes.
  const FL_Length* lengths = nullptr;

  Tensor& input(int index = 0) const { return *inputs[index]; }
  void expect_attributes(int count) const {
    if (attributes.size() != count) invalid("takes ", count, " attributes, not ", attributes.size());
  }
};

// What an op's rule works out. `device` starts as that of the inputs.
struct Inferred : Spec {
  // Inputs of other dtypes are cast to these before the op runs.
  DType first_operand, other_operands;

  void compute_in(DType operands) { dtype = first_operand = other_operands = operands; }
};

// NumPy's result type for two dtypes.
DType promote(DType a, DType b);
// The dtype of `domain` in which to compute on operands of `dtype`.
DType enter_domain(Domain domain, DType dtype);

Span<const Op*> op_table();
const Op* find_op(std::string_view name);
// For ops that are known to exist.
const Op& op_named(std::string_view name);

Span<Op> elementwise_ops();
Span<Op> reduction_ops();
Span<Op> matmul_ops();
Span<Op> softmax_ops();
Span<Op> shape_ops();
Span<Op> indexing_ops();
Span<Op> creation_ops();
Span<Op> sequence_ops();
Span<Op> sorting_ops();
Span<Op> position_ops();
Span<Op> padding_ops();

}  // namespace felloe

struct FL_Op {
  static constexpr int kVariadic = -1;

  const char* name;
  const char* family;
  int input_count;
  // Checks every argument, for all backends, and works out the result.
  void (*infer)(const felloe::Call& call, felloe::Inferred& result);
  // Fills an output that is not empty. It is dense, unless the op is elementwise.
  void (*kernel)(const felloe::Call& call, felloe::Tensor& output);
  // The gradient for one floating input. It may have any shape that the input was broadcast to.
  felloe::Value (*gradient)(const felloe::Backprop& step, int input);
  unsigned saves = felloe::kSavesNothing;
  const char* no_gradient = nullptr;
  // Tried before the kernel: the result as a view of the input, or null.
  felloe::Ref (*view)(const felloe::Call& call, const felloe::Spec& result) = nullptr;
  // Set if the op is elementwise: its kernel is `run_map` with this functor, or with one that it prefers.
  int functor = -1;
  // Set if the op selects part of its first input: the gradient, before it is spread over the whole.
  felloe::Patch (*patch)(const felloe::Backprop& step) = nullptr;

  bool is_elementwise() const { return functor >= 0; }
};
