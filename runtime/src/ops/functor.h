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
  // Whether the CPU should call `apply` on SIMD registers, because no compiler can vectorise it.
  static constexpr bool kExplicitSimd = false;
  // Whether arithmetic rather than memory bounds it, so that wide loads on a GPU would only add code.
  static constexpr bool kCostly = false;
};

template <int kInputs, Domain kTakes = Domain::kAny>
struct Predicate : Functor<kInputs, kTakes> {
  static constexpr const char* kNoGradient = "its result is bool";
};

// Runs the op of functor F from a gradient. Defined in ops/value.h, which kernels never see.
template <class F, class V, class... Rest>
V call(const V& first, const Rest&... rest);

// Specialised by the CPU loops for SIMD registers.
template <class T>
struct Math {
  static FL_INLINE T exp(T x) { return ::exp(x); }
  static FL_INLINE T log(T x) { return ::log(x); }
  static FL_INLINE T tanh(T x) { return ::tanh(x); }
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
