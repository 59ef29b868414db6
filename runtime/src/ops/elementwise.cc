// Table entries for the functors of unary.h, binary.h and transcendental.h, and for where and cast.
#include "ops/elementwise.h"

#include <array>

#include "core/layout.h"
#include "cpu/cpu.h"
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

// As in NumPy, a few common powers have cheaper ways than pow.
MapStep power_step(const Tensor& exponent) {
  if (exponent.size == 1 && !exponent.device->is_gpu) {
    double power = 0;
    cpu::loops().map(cast_functor(DType::kFloat64), exponent.dtype)(&power, exponent.data, nullptr, nullptr,
                                                                    1);
    if (power == 2) return {kFunctorNumber<Square>, 1};
    if (power == 1) return {cast_functor(exponent.dtype), 1};
    if (power == 0.5) return {kFunctorNumber<Sqrt>, 1};
    if (power == -1 && is_floating(exponent.dtype)) return {kFunctorNumber<Reciprocal>, 1};
  }
  return {kFunctorNumber<Pow>, 2};
}

void pow_kernel(const Call& call, Tensor& output) {
  if (!is_floating(output.dtype)) {
    const int64_t lowest = integer_range(call.input(1)).lowest;
    if (lowest < 0)
      invalid("an integer cannot be raised to the negative power ", lowest, "; cast it to a float first");
  }
  const MapStep step = power_step(call.input(1));
  run_map(step.functor, call.inputs.first(step.operands), output);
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
  using Element = std::conditional_t<contains(F::kDomain, DType::kFloat32), float,
                                     std::conditional_t<F::kDomain == Domain::kLogical, bool, int32_t>>;
  constexpr auto infer = infer_map<F::kDomain, kIsBool<MapResult<F, Element>>>;
  Op op = {F::kName, kFamily, F::kArity, infer, map_kernel, nullptr, F::kSaves, F::kNoGradient};
  op.functor = kFunctorNumber<F>;
  if constexpr (F::kNoGradient == nullptr) op.gradient = functor_gradient<F>;
  if (std::is_same_v<F, Pow>) op.kernel = pow_kernel;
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

// clip_below and clip_above are maximum and minimum, except that in a tie the first operand gets the
// gradient.
template <class F>
Value clip_gradient(const Backprop& step, int input) {
  const Value is_clipped = std::is_same_v<F, Maximum> ? step.x(1) > step.x(0) : step.x(0) > step.x(1);
  return input == 1 ? step.g.only_where(is_clipped) : where(is_clipped, step.g.like(0), step.g);
}

template <class F>
constexpr Op clip_entry(const char* name) {
  return {name,
          "clip",
          2,
          infer_map<Domain::kAny, false>,
          map_kernel,
          clip_gradient<F>,
          kSavesInputs,
          nullptr,
          nullptr,
          kFunctorNumber<F>};
}

// In the order of MapFunctors, so that `call` finds an op by its functor's number.
template <class... F>
constexpr auto entries(List<F...>) {
  return std::array{
      entry<F>()...,
      Op{"where", kFamily, 3, infer_where, map_kernel, where_gradient, kSavesInputs, nullptr, nullptr,
         kFunctorNumber<Where>},
      Op{"cast", "cast", 1, infer_cast, cast_kernel, cast_gradient, kSavesNothing, nullptr, nullptr,
         cast_functor(DType::kBool)},
      clip_entry<Maximum>("clip_below"),
      clip_entry<Minimum>("clip_above"),
  };
}

}  // namespace

MapStep map_step(const Op& op, DType result, const Spec& last, const Tensor* constant) {
  if (op.kernel == cast_kernel) return {cast_functor(result), 1};
  if (op.kernel != pow_kernel) return {op.functor, op.input_count};
  const MapStep step = constant ? power_step(*constant) : MapStep{op.functor, 2};
  const bool depends_on_value = !constant && checked_size(last.shape) == 1;
  const bool checks_exponents = !is_floating(result) && step.functor == op.functor;
  return depends_on_value || checks_exponents ? MapStep{-1, 0} : step;
}

Span<Op> elementwise_ops() {
  static constexpr auto kOps = entries(OpFunctors{});
  return {kOps.data(), kOps.size()};
}

}  // namespace felloe
