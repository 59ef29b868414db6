// Elementwise loops over consecutive elements, and the copies that make elements consecutive. Part of
// loops.cc.
#pragma once

#include <cstring>

#include "cpu/cpu.h"
#include "cpu/loops/interleaved.h"
#include "kernels/functors.h"

// An output is either apart from an input or the very same memory.
#ifdef __clang__
#define FL_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define FL_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace felloe::cpu {
namespace {

// Compilers do not vectorise loads of bool.
template <class T>
using Stored = std::conditional_t<kIsBool<T>, uint8_t, T>;

template <class F, class T>
[[gnu::flatten, gnu::noinline]] void whole_registers(T* y, const T* a, [[maybe_unused]] const T* b,
                                                     int64_t count) {
  using Batch = xsimd::batch<T>;
  for (int64_t i = 0; i < count; i += Batch::size) {
    if constexpr (F::kArity == 1) {
      F::apply(Batch::load_unaligned(a + i)).store_unaligned(y + i);
    } else {
      F::apply(Batch::load_unaligned(a + i), Batch::load_unaligned(b + i)).store_unaligned(y + i);
    }
  }
}

// The tail takes the same route as the rest, so that a result does not depend on its position.
template <class T>
[[gnu::noinline]] void with_tail(void (*loop)(T*, const T*, const T*, int64_t), T* y, const T* a, const T* b,
                                 int64_t count) {
  constexpr int64_t kLanes = xsimd::batch<T>::size;
  const int64_t tail = count % kLanes, whole = count - tail;
  if (whole > 0) loop(y, a, b, whole);
  if (tail == 0) return;
  T firsts[kLanes], seconds[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    firsts[lane] = a[whole + (lane < tail ? lane : 0)];
    seconds[lane] = b[whole + (lane < tail ? lane : 0)];
  }
  loop(firsts, firsts, seconds, kLanes);
  for (int64_t lane = 0; lane < tail; ++lane) y[whole + lane] = firsts[lane];
}

template <class F, class T>
void simd_loop(void* output, const void* a, const void* b, const void*, int64_t count) {
  void (*loop)(T*, const T*, const T*, int64_t);
  if constexpr (std::is_same_v<F, Gelu> && std::is_same_v<T, float>) {
    loop = gelu_of_floats;
  } else {
    loop = whole_registers<F, T>;
  }
  with_tail(loop, static_cast<T*>(output), static_cast<const T*>(a),
            static_cast<const T*>(F::kArity == 1 ? a : b), count);
}

template <class F, class T>
void plain_loop(void* output, const void* a, const void* b, const void* c, int64_t count) {
  FL_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Stored<MapResult<F, T>>*>(output)[i] =
        apply_functor<F, T>(static_cast<const Stored<FirstOperand<F, T>>*>(a)[i],
                            F::kArity > 1 ? static_cast<const Stored<T>*>(b)[i] : 0,
                            F::kArity > 2 ? static_cast<const Stored<T>*>(c)[i] : 0);
  }
}

// Left to itself, the compiler branches on each element.
template <class To>
void from_bool_loop(void* output, const void* input, const void*, const void*, int64_t count) {
  FL_INDEPENDENT
  for (int64_t i = 0; i < count; ++i)
    static_cast<To*>(output)[i] = static_cast<To>((static_cast<const uint8_t*>(input)[i] + 255) >> 8);
}

// The upper half of a product. Vector units multiply at most 32 bits by 32.
FL_INLINE uint32_t high_half(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
FL_INLINE uint64_t high_half(uint64_t a, uint64_t b) {
  constexpr uint64_t kLow = 0xffffffff;
  const uint64_t middle = (a >> 32) * (b & kLow) + ((a & kLow) * (b & kLow) >> 32);
  return (a >> 32) * (b >> 32) + (middle >> 32) + (((a & kLow) * (b >> 32) + (middle & kLow)) >> 32);
}

// Processors have no vector division of integers, but a divisor that stays the same can be replaced by a
// multiplication and a shift (Granlund and Montgomery, 1994).
template <class F, class T>
void division_loop(void* output, const void* a, const void* b, const void*, int64_t count) {
  using Word = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>;
  constexpr int kBits = 8 * sizeof(T);
  const T *dividends = static_cast<const T*>(a), *divisors = static_cast<const T*>(b), divisor = divisors[0];
  T differences = 0;
  for (int64_t i = 0; i < count; ++i) differences |= divisors[i] ^ divisor;
  const Word size = divisor < 0 ? -Word(divisor) : Word(divisor);
  if (differences != 0 || size < 2 || count < 16) return plain_loop<F, T>(output, a, b, nullptr, count);

  const Word shift = 63 - __builtin_clzll(size - 1);
  const Word factor = static_cast<Word>(((Wide(1) << (kBits + shift)) - 1) / size + 1);
  const Word flip = divisor < 0 ? ~Word(0) : 0;
  FL_INDEPENDENT
  for (int64_t i = 0; i < count; ++i) {
    // Below zero, the quotient is the complement of the quotient of the complement.
    const Word x = dividends[i], flipped = (x ^ flip) - flip;
    const Word below = static_cast<T>(flipped & ~(x & flip)) >> (kBits - 1);
    const Word quotient = (high_half(flipped ^ below, factor) >> shift) ^ below;
    static_cast<T*>(output)[i] = std::is_same_v<F, Remainder> ? x - quotient * Word(divisor) : quotient;
  }
}

template <class F, class T>
struct MapEntry {
  static constexpr MapLoop get() {
    if constexpr (!contains(F::kDomain, kDTypeOf<T>)) {
      return nullptr;
    } else if constexpr (F::kKeepsIntegers && !kIsFloat<T>) {
      return MapEntry<CastTo<T>, T>::get();
    } else if constexpr (F::kExplicitSimd && kIsFloat<T>) {
      return simd_loop<F, T>;
    } else if constexpr (!kIsFloat<T> && (std::is_same_v<F, FloorDivide> || std::is_same_v<F, Remainder>)) {
      return division_loop<F, T>;
    } else if constexpr (kIsBool<T> && std::is_same_v<F, CastTo<MapResult<F, T>>>) {
      return from_bool_loop<Stored<MapResult<F, T>>>;
    } else {
      return plain_loop<F, T>;
    }
  }
};

template <class Word>
void copy_words(Rectangle to, Rectangle from, int64_t rows, int64_t columns) {
  typedef Word Element __attribute__((may_alias));
  constexpr int64_t kShortRow = 16, kLongRow = 256;
  if (columns < kShortRow && rows > columns) {
    std::swap(rows, columns);
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
  }
  const auto copy = [&](int64_t to_stride, int64_t from_stride) __attribute__((always_inline)) {
    for (int64_t row = 0; row < rows; ++row) {
      Element* __restrict target = reinterpret_cast<Element*>(to.data) + row * to.row_stride;
      const Element* source = reinterpret_cast<const Element*>(from.data) + row * from.row_stride;
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) target[i * to_stride] = source[i * from_stride];
    }
  };
  if (to.column_stride == 1 && from.column_stride == 1 && columns >= kLongRow) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(reinterpret_cast<Word*>(to.data) + row * to.row_stride,
                  reinterpret_cast<Word*>(from.data) + row * from.row_stride, columns * sizeof(Word));
    }
    return;
  }
  // Strides that are constants vectorise.
  if (to.column_stride != 1) return copy(to.column_stride, from.column_stride);
  if (from.column_stride == 0) return copy(1, 0);
  if (from.column_stride == 1) return copy(1, 1);
  if (from.column_stride == 2) return copy(1, 2);
  if (from.column_stride == -1) return copy(1, -1);
  copy(1, from.column_stride);
}

void copy_rectangle(Rectangle to, Rectangle from, int width, int64_t rows, int64_t columns) {
  (width == 4   ? copy_words<uint32_t>
   : width == 8 ? copy_words<uint64_t>
                : copy_words<uint8_t>)(to, from, rows, columns);
}

}  // namespace
}  // namespace felloe::cpu
