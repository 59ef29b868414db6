// softmax and log_softmax. Attribute: the axis.
#include "core/layout.h"
#include "ops/reduction.h"
#include "ops/value.h"

namespace felloe {
namespace {

void infer_softmax(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  checked_axis(call.attributes[0], call.input().shape);
  result.compute_in(enter_domain(Domain::kFloating, call.input().dtype));
  result.shape = call.input().shape;
}

// For an axis that is not consecutive in memory: several passes, each of which reads memory in order.
void softmax_by_parts(Tensor& input, int axis, bool logarithm, Tensor& output) {
  const Ref highest = reduce_along(index_in<Max>(Reducers{}), input, axis);
  run_map(kFunctorNumber<Subtract>, {&input, highest.get()}, output);
  run_map(kFunctorNumber<Exp>, {&output}, output);
  const Ref total = reduce_along(index_in<Sum>(Reducers{}), output, axis);
  if (!logarithm) return run_map(kFunctorNumber<Divide>, {&output, total.get()}, output);
  run_map(kFunctorNumber<Log>, {total.get()}, *total);
  run_map(kFunctorNumber<Subtract>, {&input, highest.get()}, output);
  run_map(kFunctorNumber<Subtract>, {&output, total.get()}, output);
}

template <bool kLogarithm>
void softmax_kernel(const Call& call, Tensor& output) {
  const int axis = checked_axis(call.attributes[0], output.shape);
  const int64_t length = output.shape[axis], rows = output.size / length;
  const Device& device = *output.device;
  // A GPU's kernel gives each row one block, which would leave most of it idle. Its reductions split rows.
  const bool few_long_rows = device.is_gpu && length >= 16384 && rows < 128;
  if (few_long_rows || output.shape.product(axis + 1, output.rank()) > 1)
    return softmax_by_parts(call.input(), axis, kLogarithm, output);
  const Ref input = dense(call.input());
  device.check(device.backend->softmax(device.number, output.dtype,
                                       {input->data, output.data, rows, length, kLogarithm}));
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
