// Batched matrix products. As in NumPy, a vector on the left is a row and one on the right a column.
#include <algorithm>

#include "core/layout.h"
#include "ops/value.h"

namespace felloe {
namespace {

Dims as_matrices(const Dims& shape, int input) {
  if (shape.rank() > 1) return shape;
  return input == 0 ? Dims({1, shape[0]}) : Dims({shape[0], 1});
}

struct Product {
  Product(const Dims& left, const Dims& right) {
    if (left.rank() == 0 || right.rank() == 0)
      invalid("shapes ", left, " and ", right, " must both have an axis");
    const Dims a = as_matrices(left, 0), b = as_matrices(right, 1);
    m = a[a.rank() - 2];
    k = a[a.rank() - 1];
    n = b[b.rank() - 1];
    if (k != b[b.rank() - 2])
      invalid("shapes ", left, " and ", right, " do not align: ", k, " is not ", b[b.rank() - 2]);
    batch = Dims(Span<int64_t>(a).first(a.rank() - 2));
    if (!broadcast_with(batch, Dims(Span<int64_t>(b).first(b.rank() - 2)))) {
      invalid("the batch axes of shapes ", left, " and ", right, " do not broadcast");
    }
  }

  Dims batch_of(int64_t rows, int64_t columns) const {
    Dims shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  }

  Dims batch;
  int64_t m, n, k;
};

void infer_matmul(const Call& call, Inferred& result) {
  call.expect_attributes(0);
  const Product product(call.input(0).shape, call.input(1).shape);
  result.compute_in(promote(call.input(0).dtype, call.input(1).dtype));
  result.shape = product.batch;
  if (call.input(0).rank() > 1) result.shape.push_back(product.m);
  if (call.input(1).rank() > 1) result.shape.push_back(product.n);
}

// Fills in `matrices`, and returns the tensor that holds their memory.
Ref describe_matrices(const Call& call, int input, const Dims& shape, Matrices& matrices) {
  Ref operand(call.inputs[input]);
  if (operand->rank() == 1) {
    operand = view_of(*operand, as_matrices(operand->shape, input),
                      Dims({operand->strides[0], operand->strides[0]}));
  }
  const int row_axis = shape.rank() - 2;
  const auto has_unit_stride = [](const Tensor& t) {
    return t.strides[t.rank() - 1] == 1 || t.strides[t.rank() - 2] == 1;
  };
  if (!has_unit_stride(*operand)) operand = dense(*operand);
  operand = broadcast_view(*operand, shape);
  if (!merge_axes(*operand, 0, row_axis, &matrices.batch_stride)) {
    operand = dense(*operand);
    merge_axes(*operand, 0, row_axis, &matrices.batch_stride);
  }
  matrices.data = operand->data;
  matrices.row_stride = operand->strides[row_axis];
  matrices.column_stride = operand->strides[row_axis + 1];
  return operand;
}

void matmul_kernel(const Call& call, Tensor& output) {
  const Product product(call.input(0).shape, call.input(1).shape);
  if (product.k == 0) return fill_with_zeros(output);
  MatmulArgs args = {{}, {}, output.data, checked_size(product.batch), product.m, product.n, product.k};
  const Ref a = describe_matrices(call, 0, product.batch_of(product.m, product.k), args.a);
  const Ref b = describe_matrices(call, 1, product.batch_of(product.k, product.n), args.b);
  if (args.b.batch_stride == 0 && args.a.batch_stride == args.m * args.a.row_stride) {
    // A stack of matrices times one matrix is one tall product.
    args.m *= std::exchange(args.batch, 1);
  }
  const Device& device = *output.device;
  device.check(device.backend->matmul(device.number, output.dtype, args));
}

Value swap_last_axes(const Value& x) {
  Dims axes;
  for (int axis = 0; axis < x.shape().rank(); ++axis) axes.push_back(axis);
  std::swap(axes[axes.rank() - 1], axes[axes.rank() - 2]);
  return x.apply("transpose", axes);
}

// Joins the flagged batch axes of a stack of matrices to their rows, and leaves axes of length 1 behind.
Value stack_rows(const Value& x, const Dims& batch, unsigned flagged) {
  if (flagged == 0) return x;
  Dims padded, order, shape;
  while (padded.rank() + x.shape().rank() < batch.rank() + 2) padded.push_back(1);
  for (int64_t length : x.shape()) padded.push_back(length);
  int64_t rows = padded[batch.rank()];
  for (bool moves : {false, true}) {
    for (int axis = 0; axis < batch.rank(); ++axis) {
      if ((flagged >> axis & 1) == moves) order.push_back(axis);
    }
  }
  for (int axis = 0; axis < batch.rank(); ++axis) {
    shape.push_back(flagged >> axis & 1 ? 1 : padded[axis]);
    if (flagged >> axis & 1) rows *= padded[axis];
  }
  order.push_back(batch.rank());
  order.push_back(batch.rank() + 1);
  shape.push_back(rows);
  shape.push_back(padded[batch.rank() + 1]);
  const Value whole = x.reshape(padded);
  return (std::is_sorted(order.begin(), order.end()) ? whole : whole.apply("transpose", order))
      .reshape(shape);
}

Value matmul_gradient(const Backprop& step, int input) {
  const Product product(step.shape(0), step.shape(1));
  const Value g = step.g.reshape(product.batch_of(product.m, product.n));
  const Value other = step.x(1 - input).reshape(as_matrices(step.shape(1 - input), 1 - input));
  // Along batch axes that the input was broadcast over, its gradient is a sum, which the product can do.
  const Dims own = as_matrices(step.shape(input), input);
  unsigned shared = 0;
  for (int axis = 0, at = own.rank() - 2 - product.batch.rank(); axis < product.batch.rank(); ++axis, ++at) {
    if (at < 0 || own[at] != product.batch[axis]) shared |= 1u << axis;
  }
  if (input == 0 && shared == 0) return g.apply("matmul", swap_last_axes(other)).reshape(step.shape(0));
  const Value left = stack_rows(input == 0 ? swap_last_axes(g) : other, product.batch, shared);
  const Value right = stack_rows(input == 0 ? swap_last_axes(other) : g, product.batch, shared);
  return swap_last_axes(left).apply("matmul", right).reshape(step.shape(input));
}

}  // namespace

Span<Op> matmul_ops() {
  static constexpr Op kMatmul = {"matmul",      "matmul",        2,           infer_matmul,
                                 matmul_kernel, matmul_gradient, kSavesInputs};
  return {&kMatmul, 1};
}

}  // namespace felloe
