// Elementwise ops of one operand. To add one, write its struct and name it in the list at the end.
// A gradient gets g, the gradient of the result, and whichever of the operand x and the result y it saves.
#pragma once

#include "ops/functor.h"

namespace felloe {

struct Negative : Functor<1, Domain::kNumeric> {
  static constexpr const char* kName = "negative";
  template <class T>
  static FL_INLINE T apply(T x) {
    return static_cast<T>(-wrapping(x));
  }
  template <class V>
  static V gradient(const V& g, const V&, const V&) {
    return -g;
  }
};

struct Sign : Functor<1, Domain::kNumeric> {
  static constexpr const char* kName = "sign";
  static constexpr const char* kNoGradient = "it is piecewise constant";
  template <class T>
  static FL_INLINE T apply(T x) {
    return x != x ? x : static_cast<T>((x > 0) - (x < 0));
  }
};

#define FL_ROUNDING(Name, name, function)                                  \
  struct Name : Functor<1, Domain::kAny> {                                 \
    static constexpr const char* kName = name;                             \
    static constexpr const char* kNoGradient = "it is piecewise constant"; \
    static constexpr bool kKeepsIntegers = true;                           \
    template <class T>                                                     \
    static FL_INLINE T apply(T x) {                                        \
      if constexpr (kIsFloat<T>) x = ::function(x);                        \
      return x;                                                            \
    }                                                                      \
  }
FL_ROUNDING(Floor, "floor", floor);
FL_ROUNDING(Ceil, "ceil", ceil);
FL_ROUNDING(Round, "round", rint);
FL_ROUNDING(Trunc, "trunc", trunc);
#undef FL_ROUNDING

struct Abs : Functor<1, Domain::kAny, kSavesInputs> {
  static constexpr const char* kName = "abs";
  template <class T>
  static FL_INLINE T apply(T x) {
    if constexpr (kIsFloat<T>) {
      x = ::fabs(x);
    } else if constexpr (!kIsBool<T>) {
      x = x < 0 ? Negative::apply(x) : x;
    }
    return x;
  }
  template <class V>
  static V gradient(const V& g, const V& x, const V&) {
    return g * call<Sign>(x);
  }
};

struct Square : Functor<1, Domain::kNumeric, kSavesInputs> {
  static constexpr const char* kName = "square";
  template <class T>
  static FL_INLINE T apply(T x) {
    return static_cast<T>(wrapping(x) * wrapping(x));
  }
  template <class V>
  static V gradient(const V& g, const V& x, const V&) {
    return g * (x + x);
  }
};

struct Sqrt : Functor<1, Domain::kFloating, kSavesOutput> {
  static constexpr const char* kName = "sqrt";
  template <class T>
  static FL_INLINE T apply(T x) {
    return ::sqrt(x);
  }
  template <class V>
  static V gradient(const V& g, const V&, const V& y) {
    return g / (y + y);
  }
};

struct Reciprocal : Functor<1, Domain::kFloating, kSavesOutput> {
  static constexpr const char* kName = "reciprocal";
  template <class T>
  static FL_INLINE T apply(T x) {
    return 1 / x;
  }
  template <class V>
  static V gradient(const V& g, const V&, const V& y) {
    return -g * y * y;
  }
};

struct Exp : Functor<1, Domain::kFloating, kSavesOutput> {
  static constexpr const char* kName = "exp";
  static constexpr bool kExplicitSimd = true;
  template <class T>
  static FL_INLINE T apply(T x) {
    return Math<T>::exp(x);
  }
  template <class V>
  static V gradient(const V& g, const V&, const V& y) {
    return g * y;
  }
};

struct Log : Functor<1, Domain::kFloating, kSavesInputs> {
  static constexpr const char* kName = "log";
  static constexpr bool kExplicitSimd = true;
  template <class T>
  static FL_INLINE T apply(T x) {
    return Math<T>::log(x);
  }
  template <class V>
  static V gradient(const V& g, const V& x, const V&) {
    return g / x;
  }
};

struct Tanh : Functor<1, Domain::kFloating, kSavesOutput> {
  static constexpr const char* kName = "tanh";
  static constexpr bool kExplicitSimd = true;
  template <class T>
  static FL_INLINE T apply(T x) {
    return Math<T>::tanh(x);
  }
  template <class V>
  static V gradient(const V& g, const V&, const V& y) {
    return g * (y.like(1) - y * y);
  }
};

struct Sigmoid : Functor<1, Domain::kFloating, kSavesOutput> {
  static constexpr const char* kName = "sigmoid";
  static constexpr bool kExplicitSimd = true;
  template <class T>
  static FL_INLINE T apply(T x) {
    return T(1) / (T(1) + Math<T>::exp(-x));
  }
  template <class V>
  static V gradient(const V& g, const V&, const V& y) {
    return g * y * (y.like(1) - y);
  }
};

struct Relu : Functor<1, Domain::kNumeric, kSavesOutput> {
  static constexpr const char* kName = "relu";
  template <class T>
  static FL_INLINE T apply(T x) {
    return x <= 0 ? T(0) : x;
  }
  template <class V>
  static V gradient(const V& g, const V&, const V& y) {
    return g.only_where(y > y.like(0));
  }
};

struct IsNan : Predicate<1, Domain::kFloating> {
  static constexpr const char* kName = "isnan";
  template <class T>
  static FL_INLINE bool apply(T x) {
    return x != x;
  }
};

struct IsFinite : Predicate<1, Domain::kFloating> {
  static constexpr const char* kName = "isfinite";
  template <class T>
  static FL_INLINE bool apply(T x) {
    return x - x == 0;
  }
};

struct IsInf : Predicate<1, Domain::kFloating> {
  static constexpr const char* kName = "isinf";
  template <class T>
  static FL_INLINE bool apply(T x) {
    return ::fabs(x) == kHighest<T>;
  }
};

struct LogicalNot : Predicate<1, Domain::kLogical> {
  static constexpr const char* kName = "logical_not";
  static FL_INLINE bool apply(bool x) { return !x; }
};

using UnaryFunctors = List<Negative, Sign, Floor, Ceil, Round, Trunc, Abs, Square, Sqrt, Reciprocal, Exp, Log,
                           Tanh, Sigmoid, Relu, IsNan, IsFinite, IsInf, LogicalNot>;

}  // namespace felloe
