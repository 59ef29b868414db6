// The notation in which gradients are written. Every operation is an ordinary dispatch, so that an outer tape
// can differentiate it and a graph can hold it.
#pragma once

#include "core/dispatch.h"
#include "kernels/functors.h"

namespace felloe {

struct Value {
  Context* context = nullptr;
  Ref tensor;

  const Dims& shape() const { return tensor->shape; }
  // A scalar of this dtype.
  Value like(double number) const { return {context, portable_scalar(tensor->dtype, number)}; }
  Value apply(const char* op, Attributes attributes = {}) const {
    return {context, dispatch(*context, op_named(op), {tensor.get()}, attributes)};
  }
  Value apply(const char* op, const Value& other, Attributes attributes = {}) const {
    return {context, dispatch(*context, op_named(op), {tensor.get(), other.tensor.get()}, attributes)};
  }
  Value reshape(const Dims& to) const { return shape() == to ? *this : apply("reshape", to); }
  Value broadcast_to(const Dims& to) const { return shape() == to ? *this : apply("broadcast_to", to); }
  Value cast(DType to) const {
    return tensor->dtype == to ? *this : apply("cast", {static_cast<int64_t>(to)});
  }
  Value only_where(const Value& condition) const { return call<Where>(condition, *this, like(0)); }
};

template <class F, class V, class... Rest>
V call(const V& first, const Rest&... rest) {
  const Op& op = elementwise_ops()[kFunctorNumber<F>];
  return {first.context, dispatch(*first.context, op, {first.tensor.get(), rest.tensor.get()...})};
}

Value operator-(const Value& x);
Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value where(const Value& condition, const Value& a, const Value& b);

// A tensor of `spec` whose elements are all `number`.
Value filled(Context& context, const Spec& spec, double number);

// The gradient of a part of a tensor. Spreading one over the whole tensor costs as much as spreading many, so
// a tape collects them.
struct Patch {
  Value values;
  Value indices;                    // Null for a slice.
  std::vector<int64_t> attributes;  // Those of unslice, or of scatter_add.
};

// The gradient of the whole tensor, from at least one patch.
Value sum_patches(Span<Patch> patches);

// An input of a recorded op. `saved` is null unless the op asked for it.
struct Operand : Spec {
  Ref saved;
};

// What an op's gradient is given.
struct Backprop {
  Value g;  // The gradient of the result.
  Value y;  // The result, if saved.
  Span<Operand> operands;
  Attributes attributes;

  Value x(int input = 0) const { return {g.context, operands[input].saved}; }
  const Dims& shape(int input = 0) const { return operands[input].shape; }
};

}  // namespace felloe
