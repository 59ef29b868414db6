// Cumulative sums and products.
#include <algorithm>

#include "core/layout.h"
#include "ops/lines.h"

namespace felloe {

void run_on_lines(const Call& call, Tensor& output, void (*kernel)(const Lines& lines)) {
  const Dims& shape = output.shape;
  const int axis = checked_axis(call.attributes[0], shape);
  const Ref input = dense(*on_device(call.input(), cpu_device()));
  fill_on_host(output, [&](Tensor& host) {
    kernel(
        {input->data, host.data, shape.product(0, axis), shape[axis], shape.product(axis + 1, shape.rank())});
  });
}

void infer_lines(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  checked_axis(call.attributes[0], call.input().shape);
  result.shape = call.input().shape;
}

namespace {

void infer_cumulative(const Call& call, Inferred& result) {
  infer_lines(call, result);
  if (!is_floating(result.dtype)) result.compute_in(DType::kInt64);
}

template <class F, class T>
void accumulate_lines(const Lines& lines) {
  const T* x = reinterpret_cast<const T*>(lines.input);
  T* y = reinterpret_cast<T*>(lines.output);
  const int64_t size = lines.length * lines.inner;
  for (int64_t group = 0; group < lines.outer; ++group, x += size, y += size) {
    std::copy_n(x, lines.inner, y);
    if (lines.inner == 1) {
      T total = x[0];
      for (int64_t i = 1; i < size; ++i) y[i] = total = F::apply(total, x[i]);
    } else {
      for (int64_t i = lines.inner; i < size; ++i) y[i] = F::apply(y[i - lines.inner], x[i]);
    }
  }
}

template <class F>
void cumulative_kernel(const Call& call, Tensor& output) {
  const DType dtype = output.dtype;
  run_on_lines(call, output,
               dtype == DType::kInt64     ? accumulate_lines<F, int64_t>
               : dtype == DType::kFloat32 ? accumulate_lines<F, float>
                                          : accumulate_lines<F, double>);
}

Value slice_along(const Value& x, int axis, int64_t start, int64_t stop, int64_t step = 1) {
  std::vector<int64_t> items;
  for (; axis > 0; --axis) items.insert(items.end(), {0, INT64_MAX, 1});
  items.insert(items.end(), {start, stop, step});
  return x.apply("index", items);
}

Value cumulative_sum_gradient(const Backprop& step, int) {
  const int axis = checked_axis(step.attributes[0], step.shape());
  const auto reversed = [axis](const Value& x) { return slice_along(x, axis, -1, INT64_MIN, -1); };
  return reversed(reversed(step.g).apply("cumulative_sum", step.attributes));
}

// The gradient at i is y[i - 1] * s[i], where s[i] = g[i] + x[i + 1] * s[i + 1]. Nothing is divided, so zeros
// are safe. Each round doubles how far ahead s reaches.
Value cumulative_prod_gradient(const Backprop& step, int) {
  const int axis = checked_axis(step.attributes[0], step.shape());
  const int64_t length = step.shape()[axis];
  if (length == 0) return step.g;
  Value sums = step.g, factors = slice_along(step.x(), axis, 1, length);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const Value head = slice_along(sums, axis, 0, -reach) + factors * slice_along(sums, axis, reach, length);
    sums = head.apply("concat", slice_along(sums, axis, -reach, length), {axis});
    factors = slice_along(factors, axis, 0, -reach) * slice_along(factors, axis, reach, length);
  }
  const Value rest = slice_along(step.y, axis, 0, -1) * slice_along(sums, axis, 1, length);
  return slice_along(sums, axis, 0, 1).apply("concat", rest, {axis});
}

}  // namespace

Span<Op> sequence_ops() {
  static constexpr Op kOps[] = {
      {"cumulative_sum", "sequence", 1, infer_cumulative, cumulative_kernel<Add>, cumulative_sum_gradient},
      {"cumulative_prod", "sequence", 1, infer_cumulative, cumulative_kernel<Multiply>,
       cumulative_prod_gradient, kSavesInputs | kSavesOutput},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
