// Ops that rearrange or move elements. Most are views, and cost the same at any size.
#include "core/layout.h"
#include "core/remote.h"
#include "ops/value.h"

namespace felloe {
namespace {

void infer_reshape(const Call& call, Inferred& result) {
  const Tensor& input = call.input();
  result.shape = Dims(call.attributes);
  int free_axis = -1;
  for (int axis = 0; axis < result.shape.rank(); ++axis) {
    if (result.shape[axis] != -1) continue;
    if (free_axis >= 0) invalid("shape ", call.attributes, " has more than one -1");
    result.shape[free_axis = axis] = 1;
  }
  const int64_t known = checked_size(result.shape);
  if (free_axis < 0 ? known != input.size : known == 0 || input.size % known != 0) {
    invalid("cannot give shape ", call.attributes, " to the ", input.size, " elements of shape ",
            input.shape);
  }
  if (free_axis >= 0) result.shape[free_axis] = input.size / known;
}

// Pairs runs of old and new axes that hold equally many elements. Each old run must be walkable as one axis.
Ref reshape_view(const Call& call, const Spec& result) {
  Tensor& input = call.input();
  const Dims& shape = result.shape;
  Dims strides = shape;
  for (int old_end = input.rank(), new_end = shape.rank(); input.size > 1 && old_end > 0 && new_end > 0;) {
    int old_start = old_end - 1, new_start = new_end - 1;
    for (int64_t have = input.shape[old_start], want = shape[new_start]; have != want;) {
      if (have < want) {
        have *= input.shape[--old_start];
      } else {
        want *= shape[--new_start];
      }
    }
    int64_t stride;
    if (!merge_axes(input, old_start, old_end, &stride)) return Ref();
    for (int axis = new_end - 1; axis >= new_start; stride *= shape[axis--]) strides[axis] = stride;
    old_end = old_start;
    new_end = new_start;
  }
  return view_of(input, shape, strides);
}

void reshape_kernel(const Call& call, Tensor& output) {
  const Ref destination = new_handle(call.input());
  destination->data = output.data;
  copy_into(call.input(), *destination);
}

Value reshape_gradient(const Backprop& step, int) { return step.g.reshape(step.shape()); }

void infer_transpose(const Call& call, Inferred& result) {
  const Dims& shape = call.input().shape;
  unsigned seen = 0;
  for (int64_t axis : call.attributes) seen |= 1u << checked_axis(axis, shape);
  if (call.attributes.size() != shape.rank() || seen != (1u << shape.rank()) - 1) {
    invalid("axes ", call.attributes, " are not a permutation of the axes of shape ", shape);
  }
  for (int64_t axis : call.attributes) result.shape.push_back(shape[checked_axis(axis, shape)]);
}

Ref transpose_view(const Call& call, const Spec&) { return permuted_view(call.input(), call.attributes); }

Value transpose_gradient(const Backprop& step, int) {
  Dims inverse = step.shape();
  for (int axis = 0; axis < inverse.rank(); ++axis)
    inverse[checked_axis(step.attributes[axis], step.shape())] = axis;
  return step.g.apply("transpose", inverse);
}

void infer_broadcast(const Call& call, Inferred& result) {
  const Dims wanted(call.attributes);
  checked_size(wanted);
  result.shape = wanted;
  if (!broadcast_with(result.shape, call.input().shape) || result.shape != wanted) {
    invalid("shape ", call.input().shape, " does not broadcast to ", wanted);
  }
}

Ref broadcast(const Call& call, const Spec& result) { return broadcast_view(call.input(), result.shape); }
Value broadcast_gradient(const Backprop& step, int) { return step.g; }

void infer_stop_gradient(const Call& call, Inferred& result) {
  call.expect_attributes(0);
  result.shape = call.input().shape;
}

Ref alias(const Call& call, const Spec&) { return alias_of(call.input()); }

// keep_if gives its first input if the 0-d flag is true, and zeros if it is not. Unlike `where`, it passes no
// gradient at all in the second case.
void infer_keep_if(const Call& call, Inferred& result) {
  call.expect_attributes(0);
  if (call.input(1).rank() != 0) invalid("the flag must be 0-d, not of shape ", call.input(1).shape);
  result.other_operands = DType::kBool;
  result.shape = call.input().shape;
}

void keep_if_kernel(const Call& call, Tensor& output) {
  run_map(kFunctorNumber<Where>, {call.inputs[1], call.inputs[0], portable_scalar(output.dtype, 0).get()},
          output);
}

Value keep_if_gradient(const Backprop& step, int) { return step.g.apply("keep_if", step.x(1)); }

void infer_to_device(const Call& call, Inferred& result) {
  call.expect_attributes(2);
  const int64_t number = call.attributes[1];
  if (!call.attributes[0] && (number < 0 || number >= kMaxCpuDevices)) invalid("there is no cpu:", number);
  if (call.attributes[0] == DeviceId::kRemote) {
    result.device = &remote_device(number);
  } else {
    result.device = call.attributes[0] ? &gpu_device(number) : &cpu_device(static_cast<int>(number));
  }
  result.shape = call.input().shape;
}

Ref to_device_view(const Call& call, const Spec& result) {
  Tensor& input = call.input();
  if (input.device == result.device) return alias_of(input);
  return input.device->is_gpu || result.device->is_gpu ? Ref() : on_device(input, *result.device);
}

void to_device_kernel(const Call& call, Tensor& output) { transfer(call.input(), output); }

Value to_device_gradient(const Backprop& step, int) {
  return {step.g.context, move_to(*step.g.context, *step.g.tensor, *step.operands[0].device)};
}

}  // namespace

Span<Op> shape_ops() {
  static constexpr Op kOps[] = {
      {"reshape", "shape", 1, infer_reshape, reshape_kernel, reshape_gradient, kSavesNothing, nullptr,
       reshape_view},
      {"transpose", "shape", 1, infer_transpose, nullptr, transpose_gradient, kSavesNothing, nullptr,
       transpose_view},
      {"broadcast_to", "shape", 1, infer_broadcast, nullptr, broadcast_gradient, kSavesNothing, nullptr,
       broadcast},
      {"stop_gradient", "shape", 1, infer_stop_gradient, nullptr, nullptr, kSavesNothing,
       "that is its purpose", alias},
      {"keep_if", "shape", 2, infer_keep_if, keep_if_kernel, keep_if_gradient, kSavesInputs},
      {"to_device", "shape", 1, infer_to_device, to_device_kernel, to_device_gradient, kSavesNothing, nullptr,
       to_device_view},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
