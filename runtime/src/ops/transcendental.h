// Elementwise ops that are functions of the C library, in the manner of unary.h and binary.h.
#pragma once

#include "ops/unary.h"

namespace felloe {

template <int kInputs>
struct LibraryFunction : Functor<kInputs, Domain::kFloating, kSavesInputs> {
  static constexpr bool kExplicitSimd = true;
  static constexpr bool kCostly = true;
};

// `slope` is the derivative at x.
#define FL_FUNCTION(Name, name, slope)                    \
  struct Name : LibraryFunction<1> {                      \
    static constexpr const char* kName = #name;           \
    template <class T>                                    \
    static FL_INLINE T apply(T x) {                       \
      return Math<T>::name(x);                            \
    }                                                     \
    template <class V>                                    \
    static V gradient(const V& g, const V& x, const V&) { \
      const V one = x.like(1);                            \
      return g * (slope);                                 \
    }                                                     \
  }
struct Cos;
struct Cosh;
FL_FUNCTION(Expm1, expm1, call<Exp>(x));
FL_FUNCTION(Log1p, log1p, one / (one + x));
FL_FUNCTION(Log2, log2, x.like(M_LOG2E) / x);
FL_FUNCTION(Log10, log10, x.like(M_LOG10E) / x);
FL_FUNCTION(Sin, sin, call<Cos>(x));
FL_FUNCTION(Cos, cos, -call<Sin>(x));
FL_FUNCTION(Tan, tan, one / call<Square>(call<Cos>(x)));
FL_FUNCTION(Asin, asin, one / call<Sqrt>((one - x) * (one + x)));
FL_FUNCTION(Acos, acos, -one / call<Sqrt>((one - x) * (one + x)));
FL_FUNCTION(Atan, atan, one / (one + x * x));
FL_FUNCTION(Sinh, sinh, call<Cosh>(x));
FL_FUNCTION(Cosh, cosh, call<Sinh>(x));
FL_FUNCTION(Asinh, asinh, one / call<Sqrt>(x * x + one));
FL_FUNCTION(Acosh, acosh, one / call<Sqrt>((x - one) * (x + one)));
FL_FUNCTION(Atanh, atanh, one / ((one - x) * (one + x)));
FL_FUNCTION(Erf, erf, x.like(M_2_SQRTPI) * call<Exp>(-x * x));
// x times the standard normal distribution function at x.
FL_FUNCTION(Gelu, gelu,
            x.like(0.5) * (one + call<Erf>(x * x.like(M_SQRT1_2))) +
                x * x.like(M_2_SQRTPI * M_SQRT1_2 / 2) * call<Exp>(x.like(-0.5) * x * x));
#undef FL_FUNCTION

struct Atan2 : LibraryFunction<2> {
  static constexpr const char* kName = "atan2";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    return Math<T>::atan2(a, b);
  }
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V& b, const V&) {
    return g * (operand == 0 ? b : -a) / (a * a + b * b);
  }
};

struct Hypot : Functor<2, Domain::kFloating, kSavesInputs | kSavesOutput> {
  static constexpr const char* kName = "hypot";
  static constexpr bool kCostly = true;
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    return ::hypot(a, b);
  }
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V& b, const V& y) {
    return g * (operand == 0 ? a : b) / y;
  }
};

using TranscendentalFunctors = List<Expm1, Log1p, Log2, Log10, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh,
                                    Asinh, Acosh, Atanh, Erf, Gelu, Atan2, Hypot>;

}  // namespace felloe
