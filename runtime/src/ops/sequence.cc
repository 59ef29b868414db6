// Ops that run along one axis in order. Attribute: the axis. Only the host has kernels for them.
#include <algorithm>

#include "core/layout.h"
#include "ops/value.h"

namespace felloe {
namespace {

// Dense (outer, length, inner) arrays.
struct Lines {
  const char* input;
  char* output;
  int64_t outer, length, inner;
};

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

void infer_cumulative_sum(const Call& call, Inferred& result) {
  infer_lines(call, result);
  if (!is_floating(result.dtype)) result.compute_in(DType::kInt64);
}

template <class T>
void add_up(const Lines& lines) {
  const T* x = reinterpret_cast<const T*>(lines.input);
  T* y = reinterpret_cast<T*>(lines.output);
  const int64_t size = lines.length * lines.inner;
  for (int64_t group = 0; group < lines.outer; ++group, x += size, y += size) {
    std::copy_n(x, lines.inner, y);
    if (lines.inner == 1) {
      T total = x[0];
      for (int64_t i = 1; i < size; ++i) y[i] = total = Add::apply(total, x[i]);
    } else {
      for (int64_t i = lines.inner; i < size; ++i) y[i] = Add::apply(y[i - lines.inner], x[i]);
    }
  }
}

void cumulative_sum_kernel(const Call& call, Tensor& output) {
  const DType dtype = output.dtype;
  run_on_lines(call, output,
               dtype == DType::kInt64     ? add_up<int64_t>
               : dtype == DType::kFloat32 ? add_up<float>
                                          : add_up<double>);
}

Value cumulative_sum_gradient(const Backprop& step, int) {
  std::vector<int64_t> backwards;
  for (int axis = checked_axis(step.attributes[0], step.shape()); axis > 0; --axis)
    backwards.insert(backwards.end(), {0, INT64_MAX, 1});
  backwards.insert(backwards.end(), {-1, INT64_MIN, -1});
  return step.g.apply("index", backwards).apply("cumulative_sum", step.attributes).apply("index", backwards);
}

// Every value of the narrower dtypes is one of the wider, so two kernels serve.
void infer_argsort(const Call& call, Inferred& result) {
  infer_lines(call, result);
  result.compute_in(is_floating(result.dtype) ? DType::kFloat64 : DType::kInt64);
  result.dtype = DType::kInt64;
}

// Stable, with NaN last.
template <class T>
void sort_positions(const Lines& lines) {
  struct Entry {
    T value;
    int64_t position;
  };
  std::vector<Entry> entries(lines.length);
  for (int64_t line = 0; line < lines.outer * lines.inner; ++line) {
    const int64_t start = line / lines.inner * lines.length * lines.inner + line % lines.inner;
    for (int64_t i = 0; i < lines.length; ++i)
      entries[i] = {reinterpret_cast<const T*>(lines.input)[start + i * lines.inner], i};
    std::stable_sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
      return a.value < b.value || (b.value != b.value && a.value == a.value);
    });
    for (int64_t i = 0; i < lines.length; ++i)
      reinterpret_cast<int64_t*>(lines.output)[start + i * lines.inner] = entries[i].position;
  }
}

void argsort_kernel(const Call& call, Tensor& output) {
  run_on_lines(call, output,
               is_floating(call.input().dtype) ? sort_positions<double> : sort_positions<int64_t>);
}

}  // namespace

Span<Op> sequence_ops() {
  static constexpr Op kOps[] = {
      {"cumulative_sum", "sequence", 1, infer_cumulative_sum, cumulative_sum_kernel, cumulative_sum_gradient},
      {"argsort", "sequence", 1, infer_argsort, argsort_kernel, nullptr, kSavesNothing,
       "its result is an index"},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
