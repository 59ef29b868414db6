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
  const Ref scalar = portable_scalar(spec.dtype, number);
  scalar->portable = false;
  return Value{&context, on_device(*scalar, *spec.device)}.broadcast_to(spec.shape);
}

}  // namespace felloe
