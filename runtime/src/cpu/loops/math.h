// The C library's functions on SIMD registers. Part of loops.cc.
#pragma once

#include <limits>
#include <xsimd/xsimd.hpp>

#include "ops/functor.h"

// glibc's libmvec has the functions whose argument reduction xsimd does slowly or inexactly. Their names
// spell out the instruction set and the lanes.
#if XSIMD_WITH_AVX512F
#define FL_LIBMVEC(name) _ZGVeN8##name
#define FL_LIBMVEC_FLOAT(name) _ZGVeN16##name##f
#elif XSIMD_WITH_AVX2
#define FL_LIBMVEC(name) _ZGVdN4##name
#define FL_LIBMVEC_FLOAT(name) _ZGVdN8##name##f
#elif defined(__x86_64__)
#define FL_LIBMVEC(name) _ZGVbN2##name
#define FL_LIBMVEC_FLOAT(name) _ZGVbN4##name##f
#endif

#ifdef FL_LIBMVEC
extern "C" {
using Floats = xsimd::batch<float>::register_type;
using Doubles = xsimd::batch<double>::register_type;
Floats FL_LIBMVEC_FLOAT(v_sin)(Floats), FL_LIBMVEC_FLOAT(v_cos)(Floats),
    FL_LIBMVEC_FLOAT(vv_pow)(Floats, Floats);
Doubles FL_LIBMVEC(v_sin)(Doubles), FL_LIBMVEC(v_cos)(Doubles), FL_LIBMVEC(vv_pow)(Doubles, Doubles);
}
#endif

namespace felloe {

template <class T>
struct Math<xsimd::batch<T>> {
  using Batch = xsimd::batch<T>;
  using Mask = typename Batch::batch_bool_type;
  static constexpr bool kIsSingle = sizeof(T) == 4;
  using Bits = std::conditional_t<kIsSingle, uint32_t, uint64_t>;
  static constexpr int kFractionBits = kIsSingle ? 23 : 52;
  static constexpr Bits kBias = kIsSingle ? 127 : 1023;
  static constexpr T kRounder = 1.5 * (Bits(1) << kFractionBits);
  // ln 2 in two parts, of which the first has so few bits that its product with an exponent is exact.
  static constexpr T kLn2High = kIsSingle ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr T kLn2Low = kIsSingle ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
  // Below these, the exponential and the square are safe from overflow.
  static constexpr T kExpLimit = kIsSingle ? 87 : 708, kSquareLimit = kIsSingle ? 1e18 : 1e150;

  // Works out the doubtful lanes again, one by one, with the C library.
  [[gnu::noinline]] static Batch redo(Batch result, Mask doubtful, T (*exact)(T, T), Batch a, Batch b) {
    T firsts[Batch::size], seconds[Batch::size], results[Batch::size];
    a.store_unaligned(firsts);
    b.store_unaligned(seconds);
    result.store_unaligned(results);
    for (uint64_t lane = 0, lanes = doubtful.mask(); lanes != 0; ++lane, lanes /= 2) {
      if (lanes % 2) results[lane] = exact(firsts[lane], seconds[lane]);
    }
    return Batch::load_unaligned(results);
  }
  static FL_INLINE Batch mend(Batch result, Mask doubtful, Batch x, T (*exact)(T, T)) {
    return xsimd::none(doubtful) ? result : redo(result, doubtful, exact, x, x);
  }
  // Subnormal, infinite, NaN, or at least `limit` in size.
  static FL_INLINE Mask is_extreme(Batch x, T limit) {
    const Batch size = xsimd::abs(x);
    return !(size < limit) || (size > T(0) && size < std::numeric_limits<T>::min());
  }

  // c[0] + c[1] x + ..., as an even and an odd half that do not wait for each other.
  template <int kCount, class Coefficient>
  static FL_INLINE Batch polynomial(Batch x, Coefficient c) {
    static_assert(kCount % 2 == 0);
    const Batch square = x * x;
    Batch even(c(kCount - 2)), odd(c(kCount - 1));
#pragma GCC unroll 8
    for (int term = kCount - 4; term >= 0; term -= 2) {
      even = xsimd::fma(even, square, Batch(c(term)));
      odd = xsimd::fma(odd, square, Batch(c(term + 1)));
    }
    return xsimd::fma(odd, x, even);
  }

  // exp(x) is power * (1 + rest), for x within kExpLimit.
  struct Exponential {
    FL_INLINE explicit Exponential(Batch x) {
      static constexpr double kFactorials[] = {2,     6,      24,      120,      720,       5040,
                                               40320, 362880, 3628800, 39916800, 479001600, 6227020800};
      // x = n ln 2 + r. Adding kRounder leaves n in the low bits.
      const Batch rounded = xsimd::fma(x, Batch(T(M_LOG2E)), Batch(kRounder)), n = rounded - kRounder;
      const Batch r = xsimd::fnma(n, Batch(kLn2Low), xsimd::fnma(n, Batch(kLn2High), x));
      const Batch series =
          polynomial<kIsSingle ? 6 : 12>(r, [](int term) { return T(1 / kFactorials[term]); });
      power = xsimd::bitwise_cast<T>((xsimd::bitwise_cast<Bits>(rounded) + kBias) << kFractionBits);
      rest = xsimd::fma(series, r * r, r);
    }
    Batch power, rest;
  };

  // log(x) is exponent * ln 2 + 2 s + rest, for positive normal x. s is (m - 1) / (m + 1) for the mantissa m.
  struct Logarithm {
    FL_INLINE explicit Logarithm(Batch x) {
      const auto bits = xsimd::bitwise_cast<Bits>(x);
      const auto one = xsimd::bitwise_cast<Bits>(Batch(1)),
                 lowest = xsimd::bitwise_cast<Bits>(Batch(T(M_SQRT1_2)));
      const auto biased = (bits + (one - lowest)) >> kFractionBits;
      exponent =
          xsimd::bitwise_cast<T>(xsimd::bitwise_cast<Bits>(Batch(kRounder)) + biased) - (kRounder + kBias);
      const Batch f = xsimd::bitwise_cast<T>(bits + one - (biased << kFractionBits)) - T(1);
      const Batch inverse = T(1) / (f + T(2));
      s = f * inverse;
      const Batch square = s * s, rounding = xsimd::fnma(s, f, xsimd::fnma(s, Batch(2), f)) * inverse;
      const Batch series =
          polynomial<kIsSingle ? 6 : 12>(square, [](int term) { return T(2) / (2 * term + 3); });
      rest = xsimd::fma(series * square, s, rounding + rounding);
    }
    Batch exponent, s, rest;
  };

  static FL_INLINE Batch exp(Batch x) {
    const Exponential parts(x);
    const Batch result = xsimd::fma(parts.power, parts.rest, parts.power), size = xsimd::abs(x);
    if (xsimd::none(size > kExpLimit)) return result;
    // Masked scores are often far below zero, so they must not take the slow way.
    constexpr T kSaturated = kIsSingle ? 105 : 746;
    const Batch saturated = xsimd::select(x > T(0), Batch(kHighest<T>), Batch(0));
    return mend(xsimd::select(size > kExpLimit, saturated, result), size > kExpLimit && size < kSaturated, x,
                [](T lane, T) { return ::exp(lane); });
  }

  static FL_INLINE Batch log(Batch x) {
    const Logarithm parts(x);
    const Batch small = xsimd::fma(parts.exponent, Batch(kLn2Low), parts.rest);
    const Batch result = xsimd::fma(parts.exponent, Batch(kLn2High), xsimd::fma(parts.s, Batch(2), small));
    const Mask usual = x >= std::numeric_limits<T>::min() && x < kHighest<T>;
    if (xsimd::all(usual)) return result;
    const Batch undefined = xsimd::select(x == T(0), Batch(kLowest<T>), Batch(T(NAN)));
    return mend(xsimd::select(usual, result, undefined), x > T(0) && !usual, x,
                [](T lane, T) { return ::log(lane); });
  }

  // m / (m + 2) with m = expm1(2|x|): one path for every lane, where xsimd works out two.
  static FL_INLINE Batch tanh(Batch x) {
    const Batch size = xsimd::abs(x);
    const Exponential parts(xsimd::select(size > 20, Batch(40), size + size));
    const Batch m = xsimd::fma(parts.power, parts.rest, parts.power - T(1));
    return xsimd::copysign(m / (m + T(2)), x);
  }

  // exp(b log a), with the logarithm and the product each held as a sum of two numbers. That needs a fused
  // multiply-add, and serves while the result is far from overflow. The library takes the other lanes.
  static FL_INLINE Batch pow(Batch a, Batch b) {
#ifdef __FMA__
    const Batch size = xsimd::abs(a);
    const Logarithm parts(size);
    const Batch whole = parts.exponent * kLn2High, twice = parts.s + parts.s, sum = whole + twice;
    const Batch small = xsimd::fma(parts.exponent, Batch(kLn2Low), parts.rest) + (twice - (sum - whole));
    const Batch high = sum + small, low = small - (high - sum);
    const Batch product = b * high, error = xsimd::fma(b, low, xsimd::fms(b, high, product));
    const Exponential power(product);
    const Batch rest = xsimd::fma(error, power.rest + T(1), power.rest), half = b * T(0.5);
    const Batch result = xsimd::fma(power.power, rest, power.power);
    const Batch signed_result = xsimd::select(xsimd::floor(half) == half, result, xsimd::copysign(result, a));
    const Mask usual = size >= std::numeric_limits<T>::min() && size < kHighest<T> &&
                       xsimd::abs(product) < kExpLimit && xsimd::abs(b) < T(64) &&
                       (a > T(0) || xsimd::floor(b) == b);
    return xsimd::all(usual) ? signed_result : xsimd::select(usual, signed_result, library_pow(a, b));
#else
    return library_pow(a, b);
#endif
  }

#define FL_FROM_XSIMD(name, limit)                                                                \
  static FL_INLINE Batch name(Batch x) {                                                          \
    return mend(xsimd::name(x), is_extreme(x, limit), x, [](T lane, T) { return ::name(lane); }); \
  }
// These keep the sign of a zero.
#define FL_THROUGH_ZERO(name, limit)                                                      \
  static FL_INLINE Batch name(Batch x) {                                                  \
    const Batch result = xsimd::select(x == T(0), x, xsimd::name(x));                     \
    return mend(result, is_extreme(x, limit), x, [](T lane, T) { return ::name(lane); }); \
  }
  FL_FROM_XSIMD(log2, kSquareLimit)
  FL_FROM_XSIMD(log10, kSquareLimit)
  FL_FROM_XSIMD(acos, kSquareLimit)
  FL_FROM_XSIMD(cosh, kExpLimit)
  FL_THROUGH_ZERO(expm1, kExpLimit)
  FL_THROUGH_ZERO(log1p, kSquareLimit)
  FL_THROUGH_ZERO(asin, kSquareLimit)
  FL_THROUGH_ZERO(atan, kSquareLimit)
  FL_THROUGH_ZERO(sinh, kExpLimit)
  FL_THROUGH_ZERO(asinh, kSquareLimit)
  FL_THROUGH_ZERO(atanh, kSquareLimit)
#undef FL_FROM_XSIMD
#undef FL_THROUGH_ZERO

  static FL_INLINE Batch erf(Batch x) {
    if constexpr (kIsSingle) {
      // Past 6 the result rounds to 1, and xsimd's intermediate values would overflow.
      const Batch size = xsimd::abs(x), result = xsimd::erf(xsimd::select(size < T(6), size, Batch(6)));
      return xsimd::select(x == x, xsimd::copysign(result, x), x);
    } else {
      // For float64, xsimd's is off by up to 66 ulp.
      return mend(x, Mask(true), x, [](T lane, T) { return ::erf(lane); });
    }
  }

  // For float64. interleaved.h has float32's.
  static FL_INLINE Batch gelu(Batch x) {
    return mend(x, Mask(true), x, [](T lane, T) { return Math<T>::gelu(lane); });
  }

  static FL_INLINE Batch acosh(Batch x) {
    const Batch result = xsimd::select(x < T(1), Batch(T(NAN)), xsimd::acosh(x));
    return mend(result, !(x < kSquareLimit), x, [](T lane, T) { return ::acosh(lane); });
  }
  static FL_INLINE Batch atan2(Batch a, Batch b) {
    const Batch ratio = a / b, angle = xsimd::atan(ratio);
    const Batch result = xsimd::select(b < T(0), angle + xsimd::copysign(Batch(T(M_PI)), a), angle);
    const Mask doubtful = is_extreme(ratio, kSquareLimit) || ratio == T(0);
    return xsimd::none(doubtful) ? result
                                 : redo(result, doubtful, [](T y, T x) { return ::atan2(y, x); }, a, b);
  }
  static FL_INLINE Batch tan(Batch x) { return sin(x) / cos(x); }

#ifdef FL_LIBMVEC
#define FL_CALL_LIBMVEC(name, ...)              \
  if constexpr (sizeof(T) == 4) {               \
    return FL_LIBMVEC_FLOAT(name)(__VA_ARGS__); \
  } else {                                      \
    return FL_LIBMVEC(name)(__VA_ARGS__);       \
  }
  static FL_INLINE Batch sin(Batch x) { FL_CALL_LIBMVEC(v_sin, x) }
  static FL_INLINE Batch cos(Batch x) { FL_CALL_LIBMVEC(v_cos, x) }
  static FL_INLINE Batch library_pow(Batch a, Batch b) { FL_CALL_LIBMVEC(vv_pow, a, b) }
#undef FL_CALL_LIBMVEC
#else
  static FL_INLINE Batch sin(Batch x) {
    return mend(x, Mask(true), x, [](T lane, T) { return ::sin(lane); });
  }
  static FL_INLINE Batch cos(Batch x) {
    return mend(x, Mask(true), x, [](T lane, T) { return ::cos(lane); });
  }
  static FL_INLINE Batch library_pow(Batch a, Batch b) {
    return redo(a, Mask(true), [](T base, T power) { return ::pow(base, power); }, a, b);
  }
#endif
};

}  // namespace felloe
