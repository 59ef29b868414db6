#include "ops/value.h"

#include "core/layout.h"

namespace felloe {

Value operator-(const Value& x) { return call<Negative>(x); }
Value operator+(const Value& a, const Value& b) { return call<Add>(a, b); }
Value operator-(const Value& a, const Value& b) { return call<Subtract>(a, b); }
Value operator*(const Value& a, const Value& b) { return call<Multiply>(a, b); }
Value operator/(const Value& a, const Value& b) { return call<Divide>(a, b); }
Value operator==(const Value& a, const Value& b) { return call<Equal>(a, b); }
Value operator>(const Value& a, const Value& b) { return call<Greater>(a, b); }
Value where(const Value& condition, const Value& a, const Value& b) { return call<Where>(condition, a, b); }

Value filled(Context& context, const Spec& spec, double number) {
  const Ref scalar = on_device(*portable_scalar(spec.dtype, number), *spec.device);
  return {&context, broadcast_view(*scalar, spec.shape)};
}

}  // namespace felloe
