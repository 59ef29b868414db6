// Ops that normalise lines: softmax and log_softmax, whose attribute is the axis, and standardize.
#include "core/layout.h"
#include "cpu/cpu.h"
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

// ---- standardize: (x - mean) / sqrt(variance + epsilon) along the last axis. Its second input is epsilon.

void infer_standardize(const Call& call, Inferred& result) {
  call.expect_attributes(0);
  checked_axis(-1, call.input().shape);
  if (call.input(1).rank() != 0) invalid("epsilon must be 0-d, not of shape ", call.input(1).shape);
  result.compute_in(enter_domain(Domain::kFloating, call.input().dtype));
  result.shape = call.input().shape;
}

void standardize_kernel(const Call& call, Tensor& output) {
  const int axis = output.rank() - 1;
  if (output.device->is_host()) {
    const int64_t length = output.shape[axis];
    const Ref input = dense(call.input());
    return cpu::loops().standardize(
        output.dtype, {input->data, call.input(1).data, output.data, output.size / length, length});
  }
  constexpr int kMean = index_in<Mean>(Reducers{});
  const Ref mean = reduce_along(kMean, call.input(), axis), squares = allocate(output);
  run_map(kFunctorNumber<Subtract>, {call.inputs[0], mean.get()}, output);
  run_map(kFunctorNumber<Square>, {&output}, *squares);
  const Ref spread = reduce_along(kMean, *squares, axis);
  run_map(kFunctorNumber<Add>, {spread.get(), call.inputs[1]}, *spread);
  run_map(kFunctorNumber<Sqrt>, {spread.get()}, *spread);
  run_map(kFunctorNumber<Divide>, {&output, spread.get()}, output);
}

Value standardize_gradient(const Backprop& step, int input) {
  const auto mean = [](const Value& x) { return x.apply("mean", {true, -1}); };
  const Value variance = mean(call<Square>(step.x() - mean(step.x()))) + step.x(1);
  if (input == 1) return step.g * step.y * step.y.like(-0.5) / variance;
  return (step.g - mean(step.g) - step.y * mean(step.g * step.y)) / call<Sqrt>(variance);
}

}  // namespace

Span<Op> softmax_ops() {
  static constexpr Op kOps[] = {
      {"softmax", "softmax", 1, infer_softmax, softmax_kernel<false>, softmax_gradient, kSavesOutput},
      {"log_softmax", "softmax", 1, infer_softmax, softmax_kernel<true>, log_softmax_gradient, kSavesOutput},
      {"standardize", "softmax", 2, infer_standardize, standardize_kernel, standardize_gradient,
       kSavesInputs | kSavesOutput},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
