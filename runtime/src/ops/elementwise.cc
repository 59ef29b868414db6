// Table entries for the functors of unary.h and binary.h, and for where and cast.
#include <array>
#include <cstring>

#include "core/layout.h"
#include "ops/reduction.h"
#include "ops/value.h"

namespace felloe {
namespace {

constexpr const char* kFamily = "elementwise";

void infer_shape(const Call& call, Inferred& result) {
  call.expect_attributes(0);
  result.shape = call.input().shape;
  for (const Tensor* input : call.inputs.from(1)) {
    if (!broadcast_with(result.shape, input->shape)) {
      invalid("shapes ", result.shape, " and ", input->shape, " do not broadcast");
    }
  }
}

template <Domain kDomain, bool kGivesBool>
void infer_map(const Call& call, Inferred& result) {
  infer_shape(call, result);
  DType dtype = call.input().dtype;
  if (call.inputs.size() == 2 && call.input(1).dtype != dtype) dtype = promote(dtype, call.input(1).dtype);
  result.compute_in(contains(kDomain, dtype) ? dtype : enter_domain(kDomain, dtype));
  if (kGivesBool) result.dtype = DType::kBool;
}

void map_kernel(const Call& call, Tensor& output) { run_map(call.op.functor, call.inputs, output); }

// `x ** 2` is common, and pow does not vectorise.
bool is_host_two(Tensor& exponent) {
  if (exponent.size != 1 || exponent.device->is_gpu) return false;
  return std::memcmp(exponent.data, portable_scalar(exponent.dtype, 2)->data, exponent.bytes()) == 0;
}

void pow_kernel(const Call& call, Tensor& output) {
  if (!is_floating(output.dtype)) {
    const int64_t lowest = integer_range(call.input(1)).lowest;
    if (lowest < 0)
      invalid("an integer cannot be raised to the negative power ", lowest, "; cast it to a float first");
  }
  if (is_host_two(call.input(1))) return run_map(kFunctorNumber<Square>, call.inputs.first(1), output);
  run_map(kFunctorNumber<Pow>, call.inputs, output);
}

template <class F>
Value functor_gradient(const Backprop& step, [[maybe_unused]] int input) {
  if constexpr (F::kArity == 1) {
    return F::gradient(step.g, step.x(), step.y);
  } else {
    return F::gradient(input, step.g, step.x(0), step.x(1), step.y);
  }
}

template <class F>
constexpr Op entry() {
  constexpr auto infer =
      infer_map<F::kDomain,
                kIsBool<MapResult<F, std::conditional_t<F::kDomain == Domain::kLogical, bool, float>>>>;
  Op op = {F::kName, kFamily, F::kArity, infer, pow_kernel, nullptr, F::kSaves, F::kNoGradient};
  if constexpr (F::kNoGradient == nullptr) op.gradient = functor_gradient<F>;
  if (!std::is_same_v<F, Pow>) {
    op.kernel = map_kernel;
    op.functor = kFunctorNumber<F>;
  }
  return op;
}

void infer_where(const Call& call, Inferred& result) {
  infer_shape(call, result);
  result.compute_in(promote(call.input(1).dtype, call.input(2).dtype));
  result.first_operand = DType::kBool;
}

Value where_gradient(const Backprop& step, int input) {
  return input == 1 ? step.g.only_where(step.x()) : where(step.x(), step.g.like(0), step.g);
}

void infer_cast(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  result.dtype = checked_dtype(call.attributes[0]);
  result.shape = call.input().shape;
}

void cast_kernel(const Call& call, Tensor& output) { copy_into(call.input(), output); }
Value cast_gradient(const Backprop& step, int) { return step.g.cast(step.operands[0].dtype); }

// In the order of MapFunctors, so that `call` finds an op by its functor's number.
template <class... F>
constexpr auto entries(List<F...>) {
  return std::array{
      entry<F>()...,
      Op{"where", kFamily, 3, infer_where, map_kernel, where_gradient, kSavesInputs, nullptr, nullptr,
         kFunctorNumber<Where>},
      Op{"cast", "cast", 1, infer_cast, cast_kernel, cast_gradient},
  };
}

}  // namespace

Span<Op> elementwise_ops() {
  static constexpr auto kOps = entries(UnaryFunctors{} + BinaryFunctors{});
  return {kOps.data(), kOps.size()};
}

}  // namespace felloe
