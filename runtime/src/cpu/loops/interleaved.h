// Functions of float32 on several SIMD registers at once. A polynomial is one long chain of dependent steps,
// so the processor is kept busy only if the steps of several registers alternate. Part of loops.cc.
#pragma once

#include "cpu/loops/math.h"

#define FL_EACH_REGISTER(index) _Pragma("GCC unroll 4") for (int index = 0; index < kCount; ++index)

namespace felloe::cpu {
namespace {

using FloatBatch = xsimd::batch<float>;

// Replaces each x by c[0] + c[1] x + ...
template <int kCount, int kTerms>
FL_INLINE void apply_polynomial(FloatBatch (&x)[kCount], const float (&c)[kTerms]) {
  FloatBatch sums[kCount];
  FL_EACH_REGISTER(i) sums[i] = FloatBatch(c[kTerms - 1]);
#pragma GCC unroll 8
  for (int term = kTerms - 2; term >= 0; --term) {
    FL_EACH_REGISTER(i) sums[i] = xsimd::fma(sums[i], x[i], FloatBatch(c[term]));
  }
  FL_EACH_REGISTER(i) x[i] = sums[i];
}

// Replaces each x, from -127 to 127, by 2^x. The result is 0 at -127, and NaN for NaN.
template <int kCount>
FL_INLINE void raise_two_to(FloatBatch (&x)[kCount]) {
  // A minimax fit of 2^r on [-1/2, 1/2], with a relative error of 1e-7.
  static constexpr float kPower[] = {
      1, 0.693146978f, 0.24022242f, 0.0555073377f, 0.0096715204f, 0.00132647461f};
  // Adding this leaves the rounded, biased exponent in the low bits.
  constexpr float kShift = Math<FloatBatch>::kRounder + 127;
  FloatBatch rounded[kCount];
  FL_EACH_REGISTER(i) rounded[i] = x[i] + kShift;
  FL_EACH_REGISTER(i) x[i] -= rounded[i] - kShift;
  apply_polynomial(x, kPower);
  FL_EACH_REGISTER(i) x[i] *= xsimd::bitwise_cast<float>(xsimd::bitwise_cast<uint32_t>(rounded[i]) << 23);
}

// gelu(x) is max(x, 0) - |x| Q(|x|), where Q is the upper tail of the normal distribution. Past 6, the second
// term is under 6e-9 and is dropped.
template <int kCount>
FL_INLINE void gelu_of_registers(float* y, const float* x) {
  // A minimax fit of log2 Q on [0, 6], weighted by its effect on the result.
  static constexpr float kLogTail[] = {-1,
                                       -1.15112265f,
                                       -0.459043226f,
                                       -0.052998288f,
                                       0.00776339012f,
                                       -0.000642579972f,
                                       8.30976233e-06f,
                                       1.84937559e-06f};
  FloatBatch sizes[kCount], tails[kCount];
  FL_EACH_REGISTER(i) {
    const FloatBatch size = xsimd::abs(FloatBatch::load_unaligned(x + i * FloatBatch::size));
    tails[i] = sizes[i] = xsimd::select(size < 6.0f, size, FloatBatch(0));
  }
  apply_polynomial(tails, kLogTail);
  raise_two_to(tails);
  FL_EACH_REGISTER(i) {
    const FloatBatch value = FloatBatch::load_unaligned(x + i * FloatBatch::size);
    const FloatBatch positive_part = xsimd::select(value < 0.0f, FloatBatch(0), value);
    xsimd::fnma(sizes[i], tails[i], positive_part).store_unaligned(y + i * FloatBatch::size);
  }
}

// `count` is a whole number of registers.
[[gnu::noinline]] void gelu_of_floats(float* y, const float* x, const float*, int64_t count) {
  constexpr int64_t kLanes = FloatBatch::size;
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) gelu_of_registers<4>(y + i, x + i);
  for (; i < count; i += kLanes) gelu_of_registers<1>(y + i, x + i);
}

}  // namespace
}  // namespace felloe::cpu
