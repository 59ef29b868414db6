// Every functor that a backend has kernels for. A functor's place in its list is its number in a Backend
// call.
#pragma once

#include "kernels/backend.h"
#include "ops/binary.h"
#include "ops/reducers.h"
#include "ops/transcendental.h"

namespace felloe {

struct Where : Functor<3, Domain::kAny> {
  template <class T>
  static FL_INLINE T apply(bool condition, T a, T b) {
    return condition ? a : b;
  }
};

// A cast to the same type is the copy.
template <class To>
struct CastTo : Functor<1, Domain::kAny> {
  template <class T>
  static FL_INLINE To apply(T x) {
    if constexpr (kIsFloat<T> && !kIsFloat<To> && !kIsBool<To>) {
      // Undefined in C++ for NaN and beyond the range; this is what NumPy gives on x86-64.
      x = x >= T(kLowest<To>) && x < -T(kLowest<To>) ? x : T(kLowest<To>);
    }
    return static_cast<To>(x);
  }
};

using OpFunctors = decltype(UnaryFunctors{} + BinaryFunctors{} + TranscendentalFunctors{});
using MapFunctors =
    decltype(OpFunctors{} +
             List<Where, CastTo<bool>, CastTo<int32_t>, CastTo<int64_t>, CastTo<float>, CastTo<double>>{});

template <class F>
constexpr int kFunctorNumber = index_in<F>(MapFunctors{});
constexpr int cast_functor(DType to) { return kFunctorNumber<CastTo<bool>> + static_cast<int>(to); }

// The operand types of functor F's kernel for element type T. Later operands are always T.
template <class F, class T>
using FirstOperand = std::conditional_t<std::is_same_v<F, Where>, bool, T>;

template <class F, class T>
FL_INLINE auto apply_functor(FirstOperand<F, T> a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  if constexpr (F::kArity == 1) {
    return F::apply(a);
  } else if constexpr (F::kArity == 2) {
    return F::apply(a, b);
  } else {
    return F::apply(a, b, c);
  }
}

template <class F, class T>
using MapResult = decltype(apply_functor<F, T>(FirstOperand<F, T>(), T(), T()));

constexpr uint64_t kGpuInterface =
    uint64_t{2} << 48 | sizeof(GpuLibrary) << 32 | MapFunctors::kSize << 16 | Reducers::kSize;

}  // namespace felloe
