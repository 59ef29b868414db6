// One head of attention, a few rows at a time, so that its scores never leave the cache. Part of loops.cc.
#pragma once

#include "cpu/loops/packed.h"

namespace felloe::cpu {
namespace {

struct Attention {
  using Product = Packed<float>;
  static constexpr int64_t kLanes = FloatBatch::size, kRows = 24;
  // Rows of scores are padded to this many registers, which are worked on together.
  static constexpr int kCount = 4;

  static int64_t padded(int64_t n) { return Product::round_up(n, kCount * kLanes); }
  static int64_t scratch_size(const AttentionArgs& args) {
    return Product::packed_size(args.depth, args.n) + Product::packed_size(args.n, args.width) +
           kRows * padded(args.n);
  }

  // Scales a row of scores, adds its bias, and returns the highest. A NaN may be missed, and spreads anyway.
  static float adjust(float* __restrict scores, float scale, const float* bias, int64_t n) {
    if (bias) {
      for (int64_t i = 0; i < n; ++i) scores[i] = scores[i] * scale + bias[i];
    } else {
      for (int64_t i = 0; i < n; ++i) scores[i] *= scale;
    }
    for (int64_t i = n; i < padded(n); ++i) scores[i] = kLowest<float>;
    FloatBatch highest[kCount];
    FL_EACH_REGISTER(i) highest[i] = FloatBatch(kLowest<float>);
    for (int64_t at = 0; at < n; at += kCount * kLanes) {
      FL_EACH_REGISTER(i)
      highest[i] = xsimd::max(highest[i], FloatBatch::load_unaligned(scores + at + i * kLanes));
    }
    return xsimd::reduce_max(
        xsimd::max(xsimd::max(highest[0], highest[1]), xsimd::max(highest[2], highest[3])));
  }

  // Replaces each score by exp(score - highest), and returns their sum.
  static float exponentiate(float* scores, float highest, int64_t n) {
    const FloatBatch lowest_exponent(-127);
    FloatBatch total(0);
    for (int64_t at = 0; at < n; at += kCount * kLanes) {
      FloatBatch powers[kCount];
      FL_EACH_REGISTER(i) {
        const FloatBatch exponent =
            (FloatBatch::load_unaligned(scores + at + i * kLanes) - highest) * static_cast<float>(M_LOG2E);
        powers[i] = xsimd::select(exponent < lowest_exponent, lowest_exponent, exponent);
      }
      raise_two_to(powers);
      FL_EACH_REGISTER(i) powers[i].store_unaligned(scores + at + i * kLanes);
      total += (powers[0] + powers[1]) + (powers[2] + powers[3]);
    }
    return xsimd::reduce_add(total);
  }

  static void multiply(const PackedProductArgs& args) {
    for (int64_t left = 0; left < args.n; left += Product::kStripWidth)
      Product::multiply_strip(args, 0, args.m, left);
  }

  static void run(const AttentionArgs& args, float* scratch) {
    float* const keys = scratch;
    float* const values = keys + Product::packed_size(args.depth, args.n);
    float* const scores = values + Product::packed_size(args.n, args.width);
    const int64_t pitch = padded(args.n), whole_panels = Product::round_up(args.n, Product::kPanelWidth);
    Product::pack(args.key, args.depth, args.n, keys);
    Product::pack(args.value, args.n, args.width, values);
    for (int64_t top = 0; top < args.m; top += kRows) {
      const int64_t rows = smaller(kRows, args.m - top);
      const float* query = static_cast<const float*>(args.query.data) + top * args.query.row_stride;
      multiply({query, args.query.row_stride, keys, nullptr, nullptr, scores, pitch, rows, whole_panels,
                args.depth});
      float highest[kRows], totals[kRows];
      for (int64_t row = 0; row < rows; ++row) {
        const auto* bias = static_cast<const float*>(args.bias.data);
        if (bias) bias += (top + row) * args.bias.row_stride;
        highest[row] = adjust(scores + row * pitch, args.scale, bias, args.n);
      }
      for (int64_t row = 0; row < rows; ++row)
        totals[row] = exponentiate(scores + row * pitch, highest[row], args.n);
      // The output is divided by the totals, as it is usually narrower than the scores.
      float* output = args.output + top * args.output_row_stride;
      multiply({scores, pitch, values, nullptr, nullptr, output, args.output_row_stride, rows, args.width,
                args.n});
      for (int64_t row = 0; row < rows; ++row, output += args.output_row_stride) {
        const float factor = 1 / totals[row];
        for (int64_t i = 0; i < args.width; ++i) output[i] *= factor;
      }
    }
  }
};

}  // namespace
}  // namespace felloe::cpu
