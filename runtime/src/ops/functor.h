// What an elementwise op is made of. Each is one struct, from which the op table and every backend are
// generated:
//
//   kName      the op's name
//   apply      the op on single elements; its result type is the op's
//   gradient   written with ordinary ops, or else kNoGradient says why there is none
#pragma once

#include "kernels/scalar.h"

namespace felloe {

// What a tape must keep for a gradient.
enum Saves : unsigned { kSavesNothing = 0, kSavesInputs = 1, kSavesOutput = 2 };

template <int kInputs, Domain kTakes, unsigned kNeeds = kSavesNothing>
struct Functor {
  static constexpr int kArity = kInputs;
  static constexpr Domain kDomain = kTakes;
  static constexpr unsigned kSaves = kNeeds;
  static constexpr const char* kNoGradient = nullptr;
  // Whether the CPU should call `apply` on SIMD registers of floats, because no compiler can vectorise it.
  static constexpr bool kExplicitSimd = false;
  // Whether arithmetic rather than memory bounds it, so that wide loads on a GPU would only add code.
  static constexpr bool kCostly = false;
  // Whether it leaves integers and bools as they are, so that the copy can serve for those.
  static constexpr bool kKeepsIntegers = false;
};

template <int kInputs, Domain kTakes = Domain::kAny>
struct Predicate : Functor<kInputs, kTakes> {
  static constexpr const char* kNoGradient = "its result is bool";
};

// Runs the op of functor F from a gradient. Defined in ops/value.h, which kernels never see.
template <class F, class V, class... Rest>
V call(const V& first, const Rest&... rest);

// The C library's functions. The CPU loops specialise this for SIMD registers.
template <class T>
struct Math {
#define FL_FROM_LIBM(name)                        \
  template <class... Operands>                    \
  static FL_INLINE T name(Operands... operands) { \
    return ::name(operands...);                   \
  }
  FL_FROM_LIBM(exp)
  FL_FROM_LIBM(expm1)
  FL_FROM_LIBM(log)
  FL_FROM_LIBM(log1p)
  FL_FROM_LIBM(log2)
  FL_FROM_LIBM(log10)
  FL_FROM_LIBM(sin)
  FL_FROM_LIBM(cos)
  FL_FROM_LIBM(tan)
  FL_FROM_LIBM(asin)
  FL_FROM_LIBM(acos)
  FL_FROM_LIBM(atan)
  FL_FROM_LIBM(atan2)
  FL_FROM_LIBM(sinh)
  FL_FROM_LIBM(cosh)
  FL_FROM_LIBM(tanh)
  FL_FROM_LIBM(asinh)
  FL_FROM_LIBM(acosh)
  FL_FROM_LIBM(atanh)
  FL_FROM_LIBM(erf)
#undef FL_FROM_LIBM
  static FL_INLINE T gelu(T x) { return x < T(-40) ? T(-0.0) : T(0.5) * x * ::erfc(x * T(-M_SQRT1_2)); }
  static FL_INLINE T pow(T a, T b) { return b == 2 ? a * a : ::pow(a, b); }
};

// Integers wrap as in NumPy; signed overflow would be undefined.
template <class T>
FL_INLINE auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else {
    return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(x);
  }
}

}  // namespace felloe
