// softmax and log_softmax. Attribute: the axis.
#include "core/layout.h"
#include "ops/value.h"

namespace felloe {
namespace {

void infer_softmax(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  checked_axis(call.attributes[0], call.input().shape);
  result.compute_in(enter_domain(Domain::kFloating, call.input().dtype));
  result.shape = call.input().shape;
}

void run_on_last_axis(Tensor& input, bool logarithm, Tensor& output) {
  const Ref rows = dense(input);
  const int64_t length = input.shape[input.rank() - 1];
  const Device& device = *output.device;
  const SoftmaxArgs args = {rows->data, output.data, input.size / length, length, logarithm};
  device.check(device.backend->softmax(device.number, output.dtype, args));
}

template <bool kLogarithm>
void softmax_kernel(const Call& call, Tensor& output) {
  const int axis = checked_axis(call.attributes[0], output.shape), last = output.rank() - 1;
  if (axis == last) return run_on_last_axis(call.input(), kLogarithm, output);
  Dims swap;
  for (int each = 0; each <= last; ++each) swap.push_back(each == axis ? last : each == last ? axis : each);
  const Ref swapped = permuted_view(call.input(), swap);
  const Ref result = allocate(*swapped);
  run_on_last_axis(*swapped, kLogarithm, *result);
  copy_into(*permuted_view(*result, swap), output);
}

Value sum_along_axis(const Backprop& step, const Value& x) {
  return x.apply("sum", {true, step.attributes[0]});
}

Value softmax_gradient(const Backprop& step, int) {
  return step.y * (step.g - sum_along_axis(step, step.g * step.y));
}

Value log_softmax_gradient(const Backprop& step, int) {
  return step.g - call<Exp>(step.y) * sum_along_axis(step, step.g);
}

}  // namespace

Span<Op> softmax_ops() {
  static constexpr Op kOps[] = {
      {"softmax", "softmax", 1, infer_softmax, softmax_kernel<false>, softmax_gradient, kSavesOutput},
      {"log_softmax", "softmax", 1, infer_softmax, softmax_kernel<true>, log_softmax_gradient, kSavesOutput},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
