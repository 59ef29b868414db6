// pad. Inputs: a tensor and a 0-d constant. Attributes: the mode, then the widths before and after each axis.
#include "core/layout.h"
#include "ops/value.h"

namespace felloe {
namespace {

enum PadMode : int64_t { kConstant, kEdge, kReflect, kSymmetric, kWrap };

void infer_pad(const Call& call, Inferred& result) {
  const Dims& shape = call.input().shape;
  call.expect_attributes(1 + 2 * shape.rank());
  const int64_t mode = call.attributes[0];
  if (mode < kConstant || mode > kWrap) invalid(mode, " is not a mode");
  if (call.input(1).rank() != 0) invalid("the constant must be 0-d, not of shape ", call.input(1).shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t before = call.attributes[1 + 2 * axis], after = call.attributes[2 + 2 * axis];
    if (before < 0 || after < 0) invalid("a width is negative in ", call.attributes.from(1));
    result.shape.push_back(checked_size(Dims({before})) + shape[axis] + checked_size(Dims({after})));
    if (mode != kConstant && shape[axis] == 0 && result.shape[axis] > 0)
      invalid("axis ", axis, " of shape ", shape, " has no elements to copy");
  }
}

// Consecutive positions of the padding that copy evenly spaced positions of the axis.
struct PadRun {
  int64_t source, step, count;
};

// `position` counts from the axis's first element, and lies outside the axis.
PadRun pad_run_at(int64_t mode, int64_t length, int64_t position) {
  if (mode == kEdge || length == 1) return {position < 0 ? 0 : length - 1, 0, INT64_MAX};
  const int64_t period = mode == kWrap ? length : mode == kSymmetric ? 2 * length : 2 * length - 2;
  const int64_t phase = (position % period + period) % period;
  if (phase < length) return {phase, 1, length - phase};
  return {period - phase - (mode == kSymmetric), -1, period - phase};
}

// Copies the tensor into the middle, and then fills the ends of one axis after another.
void pad_kernel(const Call& call, Tensor& output) {
  const int64_t mode = call.attributes[0];
  Dims filled = call.input().shape;
  int64_t corner = 0;
  for (int axis = 0; axis < output.rank(); ++axis)
    corner += call.attributes[1 + 2 * axis] * output.strides[axis];
  copy_into(call.input(), *view_of(output, filled, output.strides, corner));
  for (int axis = output.rank() - 1; axis >= 0; --axis) {
    const int64_t length = filled[axis], stride = output.strides[axis],
                  before = call.attributes[1 + 2 * axis];
    const auto part = [&](int64_t start, int64_t step, int64_t count) {
      Dims shape = filled, strides = output.strides;
      shape[axis] = count;
      strides[axis] *= step;
      return view_of(output, shape, strides, corner + start * stride);
    };
    for (auto [position, end] :
         {std::pair(-before, int64_t{0}), std::pair(length, output.shape[axis] - before)}) {
      for (int64_t count; position < end; position += count) {
        const PadRun run = mode == kConstant ? PadRun{0, 0, INT64_MAX} : pad_run_at(mode, length, position);
        count = smaller(run.count, end - position);
        copy_into(mode == kConstant ? call.input(1) : *part(run.source, run.step, count),
                  *part(position, 1, count));
      }
    }
    corner -= before * stride;
    filled[axis] = output.shape[axis];
  }
}

Value pad_gradient(const Backprop& step, int input) {
  const Attributes attributes = step.attributes;
  const Dims& shape = step.shape();
  if (input == 1) {
    if (attributes[0] != kConstant) return step.g.like(0);
    const Value zeros = filled(*step.g.context, step.operands[0], 0);
    return step.g.only_where(zeros.apply("pad", zeros.like(1), attributes));
  }
  if (attributes[0] == kConstant) {
    std::vector<int64_t> middle;
    for (int axis = 0; axis < shape.rank(); ++axis)
      middle.insert(middle.end(), {attributes[1 + 2 * axis], attributes[1 + 2 * axis] + shape[axis], 1});
    return step.g.apply("slice", middle);
  }
  // Padding the positions of an axis shows where each element of the result came from.
  const Value zero = filled(*step.g.context, {DType::kInt64, step.g.tensor->device, Dims()}, 0);
  Value gradient = step.g;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Value sources =
        zero.apply("arange", zero.like(1), {shape[axis]})
            .apply("pad", zero, {attributes[0], attributes[1 + 2 * axis], attributes[2 + 2 * axis]});
    gradient = gradient.apply("scatter_add", sources, {axis, shape[axis]});
  }
  return gradient;
}

}  // namespace

Span<Op> padding_ops() {
  static constexpr Op kPad = {"pad", "indexing", 2, infer_pad, pad_kernel, pad_gradient};
  return {&kPad, 1};
}

}  // namespace felloe
