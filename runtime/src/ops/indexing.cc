// Ops that select elements, and those that put them back. In each pair, one is the other's gradient.
#include <algorithm>

#include "core/loop_nest.h"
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
    count = step == 1  ? larger(stop - start, 0)
            : step > 0 ? divide_up(larger(stop - start, 0), step)
                       : divide_up(larger(start - stop, 0), -step);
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

Patch slice_patch(const Backprop& step) {
  Patch patch = {step.g, {}, {}};
  for (int index = 0; index < step.attributes.size(); ++index) {
    if (index % 3 == 0) patch.attributes.push_back(step.shape()[index / 3]);
    patch.attributes.push_back(step.attributes[index]);
  }
  return patch;
}

// ---- index: a whole subscript at once. Each item has three attributes: a slice's start, stop and step; or
// (position, 0, 0) to pick one element and drop the axis; or (0, 1, 0) for a new axis. Axes that are left
// over are taken whole.

// Calls `visit(axis, item)` for each, with an axis of -1 for a new one.
template <class Visit>
void for_each_item(const Dims& shape, Attributes attributes, Visit visit) {
  static constexpr int64_t kWhole[] = {0, INT64_MAX, 1};
  if (attributes.size() % 3 != 0)
    invalid("takes three attributes for each item, not ", attributes.size(), " in all");
  int axis = 0;
  for (const int64_t* item = attributes.begin(); item != attributes.end(); item += 3) {
    const bool is_new = item[2] == 0 && item[1] != 0;
    if (!is_new && axis == shape.rank())
      fail(FL_OUT_OF_RANGE, "there are too many indices for shape ", shape);
    visit(is_new ? -1 : axis++, item);
  }
  while (axis < shape.rank()) visit(axis++, kWhole);
}

void infer_index(const Call& call, Inferred& result) {
  const Dims& shape = call.input().shape;
  for_each_item(shape, call.attributes, [&](int axis, const int64_t* item) {
    if (axis < 0 || item[2] != 0)
      return result.shape.push_back(axis < 0 ? 1 : Range(shape[axis], item).count);
    if (item[0] < -shape[axis] || item[0] >= shape[axis])
      fail(FL_OUT_OF_RANGE, item[0], " is out of range for axis ", axis, " of shape ", shape);
  });
}

Ref index_view(const Call& call, const Spec& result) {
  Tensor& input = call.input();
  Dims strides;
  int64_t offset = 0;
  for_each_item(input.shape, call.attributes, [&](int axis, const int64_t* item) {
    if (axis < 0) {
      strides.push_back(1);
    } else if (item[2] == 0) {
      offset += input.strides[axis] * (item[0] < 0 ? item[0] + input.shape[axis] : item[0]);
    } else {
      const Range range(input.shape[axis], item);
      strides.push_back(input.strides[axis] * range.step);
      offset += input.strides[axis] * range.start;
    }
  });
  return view_of(input, result.shape, strides, offset);
}

Patch index_patch(const Backprop& step) {
  std::vector<int64_t> slices;
  for_each_item(step.shape(), step.attributes, [&](int axis, const int64_t* item) {
    if (axis < 0) return;
    const int64_t stop = item[2] != 0 ? item[1] : item[0] == -1 ? INT64_MAX : item[0] + 1;
    slices.insert(slices.end(), {step.shape()[axis], item[0], stop, item[2] != 0 ? item[2] : 1});
  });
  return {step.g.reshape(sliced_shape(step.shape(), slices, 4)), {}, slices};
}

// ---- unslice: the sum of its inputs, each put back among zeros. Each has four attributes for each axis.

Attributes slice_of(Attributes attributes, int rank, int input) {
  return attributes.from(4 * rank * input).first(4 * rank);
}

void infer_unslice(const Call& call, Inferred& result) {
  const int rank = call.input().rank();
  call.expect_attributes(4 * rank * call.inputs.size());
  for (int axis = 0; axis < rank; ++axis) result.shape.push_back(call.attributes[4 * axis]);
  checked_size(result.shape);
  for (int input = 0; input < call.inputs.size(); ++input) {
    const Dims slice = sliced_shape(result.shape, slice_of(call.attributes, rank, input), 4);
    if (slice != call.input(input).shape)
      invalid("shape ", call.input(input).shape, " does not fill a slice of shape ", slice);
    result.compute_in(promote(result.dtype, call.input(input).dtype));
  }
}

void unslice_kernel(const Call& call, Tensor& output) {
  fill_with_zeros(output);
  copy_into(call.input(), *sliced_view(output, call.attributes, 4));
  for (int input = 1; input < call.inputs.size(); ++input) {
    const Ref part = sliced_view(output, slice_of(call.attributes, output.rank(), input), 4);
    run_map(kFunctorNumber<Add>, {part.get(), call.inputs[input]}, *part);
  }
}

Value unslice_gradient(const Backprop& step, int input) {
  const Attributes own = slice_of(step.attributes, step.shape().rank(), input);
  std::vector<int64_t> attributes;
  for (int index = 0; index < own.size(); ++index) {
    if (index % 4 != 0) attributes.push_back(own[index]);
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

// Pairs `table` and the dense `selection` through the indices, and hands them to a backend's function.
void run_indexed(decltype(Backend::gather) function, Tensor& table, int axis, Tensor& indices,
                 Tensor& selection) {
  const int64_t length = table.shape[axis];
  const IntegerRange range = integer_range(indices);
  if (range.lowest < -length || range.highest >= length) {
    fail(FL_OUT_OF_RANGE, "index ", range.highest >= length ? range.highest : range.lowest,
         " is out of range for axis ", axis, " of shape ", table.shape);
  }
  const Ref flat = dense(indices);
  IndexArgs args;
  args.table = table.data;
  args.selection = selection.data;
  args.indices = reinterpret_cast<const int64_t*>(flat->data);
  args.count = indices.size;
  args.length = length;
  args.step = table.strides[axis];
  describe_axes(table, 0, axis, args.outer);
  describe_axes(table, axis + 1, table.rank(), args.inner);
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
  run_indexed(output.device->backend->gather, call.input(), axis, call.input(1), output);
}

Patch take_patch(const Backprop& step) {
  const int axis = checked_axis(step.attributes[0], step.shape());
  return {step.g, step.x(1), {axis, step.shape()[axis]}};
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
  if (!is_floating(result.dtype)) result.compute_in(DType::kInt64);
  infer_indices(call.input(1), call.attributes[1], result);
  result.shape = splice(call.input().shape, scatter_axis(call), call.input(1).rank(), {call.attributes[1]});
}

void scatter_add_kernel(const Call& call, Tensor& output) {
  const auto add_into = [&](Tensor& sums) {
    fill_with_zeros(sums);
    if (call.input().size == 0) return;
    run_indexed(sums.device->backend->scatter_add, sums, scatter_axis(call),
                *on_device(call.input(1), *sums.device), *dense(*on_device(call.input(), *sums.device)));
  };
  // A GPU has kernels for floats only.
  if (is_floating(output.dtype)) return add_into(output);
  fill_on_host(output, add_into);
}

Value scatter_add_gradient(const Backprop& step, int) {
  return step.g.apply("take", step.x(1), {step.attributes[0]});
}

Value apply_to_all(const char* op, const std::vector<Value>& inputs, Attributes attributes) {
  std::vector<Tensor*> tensors;
  for (const Value& input : inputs) tensors.push_back(input.tensor.get());
  return {inputs[0].context, dispatch(*inputs[0].context, op_named(op), tensors, attributes)};
}

// The sum of patches that were all sliced, or all taken along one axis.
Value sum_alike(const std::vector<const Patch*>& patches) {
  const Patch& first = *patches[0];
  std::vector<Value> values, indices;
  if (!first.indices.tensor) {
    std::vector<int64_t> slices;
    for (const Patch* patch : patches) {
      values.push_back(patch->values);
      slices.insert(slices.end(), patch->attributes.begin(), patch->attributes.end());
    }
    return apply_to_all("unslice", values, slices);
  }
  if (patches.size() == 1) return first.values.apply("scatter_add", first.indices, first.attributes);
  const int64_t axis = first.attributes[0];
  for (const Patch* patch : patches) {
    const Tensor& taken = *patch->indices.tensor;
    values.push_back(patch->values.reshape(splice(patch->values.shape(), axis, taken.rank(), {taken.size})));
    const Ref beside = move_to(*first.values.context, *patch->indices.tensor, *patch->values.tensor->device);
    indices.push_back(Value{first.values.context, beside}.reshape(Dims({taken.size})));
  }
  return apply_to_all("concat", values, {axis})
      .apply("scatter_add", apply_to_all("concat", indices, {0}), first.attributes);
}

template <Patch (*kPatch)(const Backprop&)>
constexpr Op selection_entry(const char* name, int inputs, decltype(Op::infer) infer,
                             decltype(Op::kernel) kernel, decltype(Op::view) view, unsigned saves) {
  const auto gradient = [](const Backprop& step, int) { return sum_patches({kPatch(step)}); };
  return {name, "indexing", inputs, infer, kernel, gradient, saves, nullptr, view, -1, kPatch};
}

}  // namespace

Value sum_patches(Span<Patch> patches) {
  std::vector<const Patch*> by_axis[1 + kMaxRank];  // Slices come first.
  for (const Patch& patch : patches)
    by_axis[patch.indices.tensor ? 1 + patch.attributes[0] : 0].push_back(&patch);
  Value total;
  for (const auto& alike : by_axis) {
    if (!alike.empty()) total = total.tensor ? total + sum_alike(alike) : sum_alike(alike);
  }
  return total;
}

Span<Op> indexing_ops() {
  static constexpr Op kOps[] = {
      selection_entry<index_patch>("index", 1, infer_index, nullptr, index_view, kSavesNothing),
      selection_entry<slice_patch>("slice", 1, infer_slice, nullptr, slice_view, kSavesNothing),
      selection_entry<take_patch>("take", 2, infer_take, take_kernel, nullptr, kSavesInputs),
      {"unslice", "indexing", Op::kVariadic, infer_unslice, unslice_kernel, unslice_gradient},
      {"concat", "indexing", Op::kVariadic, infer_concat, concat_kernel, concat_gradient},
      {"scatter_add", "indexing", 2, infer_scatter_add, scatter_add_kernel, scatter_add_gradient,
       kSavesInputs},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
