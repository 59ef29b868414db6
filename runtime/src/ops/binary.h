// Elementwise ops of two operands. A gradient gets the operand that is wanted, 0 for a or 1 for b, the
// gradient g of the result, and whichever of the operands and the result y it saves. The tape undoes the
// broadcasting.
#pragma once

#include "ops/unary.h"

namespace felloe {

struct Add : Functor<2, Domain::kAny> {
  static constexpr const char* kName = "add";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) + wrapping(b));
  }
  template <class V>
  static V gradient(int, const V& g, const V&, const V&, const V&) {
    return g;
  }
};

struct Subtract : Functor<2, Domain::kNumeric> {
  static constexpr const char* kName = "subtract";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) - wrapping(b));
  }
  template <class V>
  static V gradient(int operand, const V& g, const V&, const V&, const V&) {
    return operand == 0 ? g : -g;
  }
};

struct Multiply : Functor<2, Domain::kAny, kSavesInputs> {
  static constexpr const char* kName = "multiply";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    const auto product = wrapping(a) * wrapping(b);
    return static_cast<T>(product);
  }
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V& b, const V&) {
    return g * (operand == 0 ? b : a);
  }
};

struct Divide : Functor<2, Domain::kFloating, kSavesInputs | kSavesOutput> {
  static constexpr const char* kName = "divide";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    return a / b;
  }
  template <class V>
  static V gradient(int operand, const V& g, const V&, const V& b, const V& y) {
    return operand == 0 ? g / b : -g * y / b;
  }
};

// Rounds towards minus infinity. Integer division by zero gives 0, as in NumPy.
struct FloorDivide : Functor<2, Domain::kNumeric> {
  static constexpr const char* kName = "floor_divide";
  static constexpr bool kCostly = true;
  static constexpr const char* kNoGradient = "it is piecewise constant";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    if constexpr (kIsFloat<T>) {
      if (b == 0) return a / b;
      // Taking the exact remainder away first keeps a / b from rounding up to a whole number.
      const T rest = ::fmod(a, b);
      const T whole = ::rint((a - rest) / b) - T(rest != 0 && (rest < 0) != (b < 0));
      return whole == 0 ? ::copysign(T(0), a / b) : whole;
    } else {
      if (b == 0) return 0;
      if (b == -1) return Negative::apply(a);
      return a / b - T(a % b != 0 && (a < 0) != (b < 0));
    }
  }
};

// Has the sign of the divisor.
struct Remainder : Functor<2, Domain::kNumeric, kSavesInputs> {
  static constexpr const char* kName = "remainder";
  static constexpr bool kCostly = true;
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    T rest;
    if constexpr (kIsFloat<T>) {
      rest = ::fmod(a, b);
      if (rest == 0) return ::copysign(T(0), b);
    } else {
      rest = b == 0 || b == -1 ? 0 : a % b;
    }
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V& b, const V&) {
    return operand == 0 ? g : -g * call<FloorDivide>(a, b);
  }
};

struct Pow : Functor<2, Domain::kNumeric, kSavesInputs | kSavesOutput> {
  static constexpr const char* kName = "pow";
  static constexpr bool kExplicitSimd = true;
  static constexpr bool kCostly = true;
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    if constexpr (!std::is_integral_v<T>) {
      return Math<T>::pow(a, b);
    } else {
      T power = 1;
      for (; b > 0; b /= 2, a = Square::apply(a)) power = b % 2 ? Multiply::apply(power, a) : power;
      return power;
    }
  }
  // Zeros are swapped for ones where the plain formulas would give 0 * inf.
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V& b, const V& y) {
    const V zero = a.like(0), one = a.like(1);
    if (operand == 0) return g * b * call<Pow>(a, where(b == zero, one, b - one));
    return g * y * call<Log>(where(a == zero, one, a));
  }
};

// NaN wins, and a tie shares the gradient.
template <bool kLargest>
struct Extremum : Functor<2, Domain::kAny, kSavesInputs | kSavesOutput> {
  static constexpr const char* kName = kLargest ? "maximum" : "minimum";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    const T chosen = (kLargest ? a > b : a < b) ? a : b;
    return a != a ? a : chosen;
  }
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V& b, const V& y) {
    return where(a == b, g * g.like(0.5), g).only_where((operand == 0 ? a : b) == y);
  }
};
using Maximum = Extremum<true>;
using Minimum = Extremum<false>;

struct CopySign : Functor<2, Domain::kFloating, kSavesInputs | kSavesOutput> {
  static constexpr const char* kName = "copysign";
  template <class T>
  static FL_INLINE T apply(T a, T b) {
    return ::copysign(a, b);
  }
  template <class V>
  static V gradient(int operand, const V& g, const V& a, const V&, const V& y) {
    return g * (operand == 0 ? call<Sign>(a) * call<Sign>(y) : g.like(0));
  }
};

template <class T>
FL_INLINE bool shifts_all_out(T count) {
  return wrapping(count) >= 8 * sizeof(T);
}

#define FL_BITWISE(Name, name, domain, result)                             \
  struct Name : Functor<2, domain> {                                       \
    static constexpr const char* kName = name;                             \
    static constexpr const char* kNoGradient = "its result is an integer"; \
    template <class T>                                                     \
    static FL_INLINE T apply(T a, T b) {                                   \
      return static_cast<T>(result);                                       \
    }                                                                      \
  }
FL_BITWISE(BitwiseAnd, "bitwise_and", Domain::kIntegral, (a & b));
FL_BITWISE(BitwiseOr, "bitwise_or", Domain::kIntegral, (a | b));
FL_BITWISE(BitwiseXor, "bitwise_xor", Domain::kIntegral, (a ^ b));
FL_BITWISE(LeftShift, "bitwise_left_shift", Domain::kInteger,
           (shifts_all_out(b) ? wrapping(T(0)) : wrapping(a) << wrapping(b)));
FL_BITWISE(RightShift, "bitwise_right_shift", Domain::kInteger,
           (a >> (shifts_all_out(b) ? T(8 * sizeof(T) - 1) : b)));
#undef FL_BITWISE

#define FL_PREDICATE(Name, name, domain, op)   \
  struct Name : Predicate<2, domain> {         \
    static constexpr const char* kName = name; \
    template <class T>                         \
    static FL_INLINE bool apply(T a, T b) {    \
      return a op b;                           \
    }                                          \
  }
FL_PREDICATE(Equal, "equal", Domain::kAny, ==);
FL_PREDICATE(NotEqual, "not_equal", Domain::kAny, !=);
FL_PREDICATE(Less, "less", Domain::kAny, <);
FL_PREDICATE(LessEqual, "less_equal", Domain::kAny, <=);
FL_PREDICATE(Greater, "greater", Domain::kAny, >);
FL_PREDICATE(GreaterEqual, "greater_equal", Domain::kAny, >=);
FL_PREDICATE(LogicalAnd, "logical_and", Domain::kLogical, &);
FL_PREDICATE(LogicalOr, "logical_or", Domain::kLogical, |);
#undef FL_PREDICATE

using BinaryFunctors = List<Add, Subtract, Multiply, Divide, FloorDivide, Remainder, Pow, Maximum, Minimum,
                            CopySign, BitwiseAnd, BitwiseOr, BitwiseXor, LeftShift, RightShift, Equal,
                            NotEqual, Less, LessEqual, Greater, GreaterEqual, LogicalAnd, LogicalOr>;

}  // namespace felloe
