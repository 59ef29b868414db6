// Ops that select elements, and those that put them back. In each pair, one is the other's gradient.
#include <algorithm>

#include "core/layout.h"
#include "ops/reduction.h"
#include "ops/value.h"

namespace felloe {
namespace {

// A slice of one axis, resolved as Python does.
struct Range {
  Range(int64_t length, const int64_t* start_stop_step) : step(larger(start_stop_step[2], -INT64_MAX)) {
    if (step == 0) invalid("a step must not be 0");
    const auto resolve = [&](int64_t bound) {
      return std::clamp<int64_t>(bound < 0 ? bound + length : bound, step < 0 ? -1 : 0,
                                 step < 0 ? length - 1 : length);
    };
    start = resolve(start_stop_step[0]);
    const int64_t stop = resolve(start_stop_step[1]);
    count = step > 0 ? divide_up(larger(stop - start, 0), step) : divide_up(larger(start - stop, 0), -step);
    if (count <= 1) step = 1;
  }
  int64_t step, start, count;
};

// Each axis has `group` attributes, of which the last three are its slice.
Dims sliced_shape(const Dims& whole, Attributes attributes, int group) {
  Dims shape;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    shape.push_back(Range(whole[axis], &attributes[(axis + 1) * group - 3]).count);
  }
  return shape;
}

Ref sliced_view(Tensor& whole, Attributes attributes, int group) {
  Dims strides;
  int64_t offset = 0;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const Range range(whole.shape[axis], &attributes[(axis + 1) * group - 3]);
    strides.push_back(whole.strides[axis] * range.step);
    offset += whole.strides[axis] * range.start;
  }
  return view_of(whole, sliced_shape(whole.shape, attributes, group), strides, offset);
}

void infer_slice(const Call& call, Inferred& result) {
  call.expect_attributes(3 * call.input().rank());
  result.shape = sliced_shape(call.input().shape, call.attributes, 3);
}

Ref slice_view(const Call& call, const Spec&) { return sliced_view(call.input(), call.attributes, 3); }

Value slice_gradient(const Backprop& step, int) {
  std::vector<int64_t> attributes;
  for (int index = 0; index < step.attributes.size(); ++index) {
    if (index % 3 == 0) attributes.push_back(step.shape()[index / 3]);
    attributes.push_back(step.attributes[index]);
  }
  return step.g.apply("unslice", attributes);
}

void infer_unslice(const Call& call, Inferred& result) {
  call.expect_attributes(4 * call.input().rank());
  for (int axis = 0; axis < call.input().rank(); ++axis) result.shape.push_back(call.attributes[4 * axis]);
  checked_size(result.shape);
  const Dims slice = sliced_shape(result.shape, call.attributes, 4);
  if (slice != call.input().shape)
    invalid("shape ", call.input().shape, " does not fill a slice of shape ", slice);
}

void unslice_kernel(const Call& call, Tensor& output) {
  fill_with_zeros(output);
  copy_into(call.input(), *sliced_view(output, call.attributes, 4));
}

Value unslice_gradient(const Backprop& step, int) {
  std::vector<int64_t> attributes;
  for (int index = 0; index < step.attributes.size(); ++index) {
    if (index % 4 != 0) attributes.push_back(step.attributes[index]);
  }
  return step.g.apply("slice", attributes);
}

void infer_concat(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  result.shape = call.input().shape;
  const int axis = checked_axis(call.attributes[0], result.shape);
  for (const Tensor* input : call.inputs.from(1)) {
    Dims expected = result.shape;
    if (input->rank() == expected.rank()) expected[axis] = input->shape[axis];
    if (input->shape != expected) {
      invalid("shapes ", call.input().shape, " and ", input->shape, " must differ only along axis ", axis);
    }
    result.shape[axis] += input->shape[axis];
    checked_size(result.shape);
    result.compute_in(promote(result.dtype, input->dtype));
  }
}

void concat_kernel(const Call& call, Tensor& output) {
  const int axis = checked_axis(call.attributes[0], output.shape);
  int64_t start = 0;
  for (Tensor* input : call.inputs) {
    copy_into(*input, *view_of(output, input->shape, output.strides, start * output.strides[axis]));
    start += input->shape[axis];
  }
}

Value concat_gradient(const Backprop& step, int input) {
  const int axis = checked_axis(step.attributes[0], step.shape());
  int64_t start = 0;
  for (int earlier = 0; earlier < input; ++earlier) start += step.shape(earlier)[axis];
  std::vector<int64_t> slices;
  for (int each = 0; each < step.shape().rank(); ++each) {
    const int64_t first = each == axis ? start : 0;
    slices.insert(slices.end(), {first, first + step.shape(input)[each], 1});
  }
  return step.g.apply("slice", slices);
}

// Replaces `count` axes of `shape`, from `first` on, by `middle`.
Dims splice(const Dims& shape, int first, int count, Span<int64_t> middle) {
  Dims result(Span<int64_t>(shape).first(first));
  for (int64_t length : middle) result.push_back(length);
  for (int64_t length : Span<int64_t>(shape).from(first + count)) result.push_back(length);
  return result;
}

void infer_indices(const Tensor& indices, int64_t length, Inferred& result) {
  if (indices.dtype == DType::kBool || is_floating(indices.dtype))
    invalid("indices must be integers, not ", indices.dtype);
  if (length == 0 && indices.size > 0) fail(FL_OUT_OF_RANGE, "an axis of length 0 has no elements to index");
  result.other_operands = DType::kInt64;
}

// Pairs `table` and `selection`, both dense, through the indices, and hands them to a backend's function.
void run_indexed(decltype(Backend::gather) function, Tensor& table, int axis, Tensor& indices,
                 Tensor& selection) {
  const int64_t length = table.shape[axis];
  const IntegerRange range = integer_range(indices);
  if (range.lowest < -length || range.highest >= length) {
    fail(FL_OUT_OF_RANGE, "index ", range.highest >= length ? range.highest : range.lowest,
         " is out of range for axis ", axis, " of shape ", table.shape);
  }
  const Ref flat = dense(indices);
  const IndexArgs args = {
      table.data, selection.data, reinterpret_cast<const int64_t*>(flat->data), table.shape.product(0, axis),
      length,     indices.size,   table.shape.product(axis + 1, table.rank())};
  table.device->check(function(table.device->number, table.dtype, args));
}

void infer_take(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  const int axis = checked_axis(call.attributes[0], call.input().shape);
  infer_indices(call.input(1), call.input().shape[axis], result);
  result.shape = splice(call.input().shape, axis, 1, call.input(1).shape);
}

void take_kernel(const Call& call, Tensor& output) {
  const int axis = checked_axis(call.attributes[0], call.input().shape);
  run_indexed(output.device->backend->gather, *dense(call.input()), axis, call.input(1), output);
}

Value take_gradient(const Backprop& step, int) {
  const int axis = checked_axis(step.attributes[0], step.shape());
  return step.g.apply("scatter_add", step.x(1), {axis, step.shape()[axis]});
}

// The axis of the result that the indices point along.
int scatter_axis(const Call& call) {
  const int rank = call.input().rank() - call.input(1).rank() + 1;
  const int64_t axis = call.attributes[0] < 0 ? call.attributes[0] + rank : call.attributes[0];
  if (axis < 0 || axis >= rank ||
      !std::equal(call.input(1).shape.begin(), call.input(1).shape.end(),
                  call.input().shape.begin() + axis)) {
    invalid("indices of shape ", call.input(1).shape, " do not match shape ", call.input().shape, " at axis ",
            call.attributes[0]);
  }
  return static_cast<int>(axis);
}

void infer_scatter_add(const Call& call, Inferred& result) {
  call.expect_attributes(2);
  result.compute_in(enter_domain(Domain::kFloating, call.input().dtype));
  infer_indices(call.input(1), call.attributes[1], result);
  result.shape = splice(call.input().shape, scatter_axis(call), call.input(1).rank(), {call.attributes[1]});
}

void scatter_add_kernel(const Call& call, Tensor& output) {
  fill_with_zeros(output);
  if (call.input().size == 0) return;
  run_indexed(output.device->backend->scatter_add, output, scatter_axis(call), call.input(1),
              *dense(call.input()));
}

Value scatter_add_gradient(const Backprop& step, int) {
  return step.g.apply("take", step.x(1), {step.attributes[0]});
}

}  // namespace

Span<Op> indexing_ops() {
  static constexpr Op kOps[] = {
      {"slice", "indexing", 1, infer_slice, nullptr, slice_gradient, kSavesNothing, nullptr, slice_view},
      {"unslice", "indexing", 1, infer_unslice, unslice_kernel, unslice_gradient},
      {"concat", "indexing", Op::kVariadic, infer_concat, concat_kernel, concat_gradient},
      {"take", "indexing", 2, infer_take, take_kernel, take_gradient, kSavesInputs},
      {"scatter_add", "indexing", 2, infer_scatter_add, scatter_add_kernel, scatter_add_gradient,
       kSavesInputs},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
