// Matrix products that are tiny, short or of integers, and all of them in a build without BLAS. Part of
// loops.cc.
#pragma once

#include "cpu/loops/map.h"

namespace felloe::cpu {
namespace {

// A tile of the output stays in registers while a panel of b, packed so that it stays in the first-level
// cache, passes by. a is read where it lies.
template <class, class T>
struct Matmul {
  // Unsigned, so that sums wrap.
  using Element = std::conditional_t<kIsFloat<T>, T, xsimd::as_unsigned_integer_t<Stored<T>>>;
  using Batch = xsimd::batch<Element>;
  static constexpr int kLanes = Batch::size, kRows = 6, kDepth = 96;
  // As many as leave room for the operands, among 32 registers or 16.
  static constexpr int kWideVectors = !kIsFloat<T> ? 1 : sizeof(Batch) == 64 ? 4 : 2;

  // Part of one product: rows [top, bottom) and `width` columns from `left` on.
  struct Block {
    const Element *a, *b;
    Element* output;
    int64_t top, bottom, left, width;
  };

  static FL_INLINE Batch multiply_add(Batch a, Batch b, Batch sum) {
    if constexpr (kIsBool<T>) return sum | (a & b);
    if constexpr (!kIsBool<T>) return xsimd::fma(a, b, sum);
  }

  // Adds the products of `depth` columns of a and a panel to a tile, or with `is_first` sets the tile to
  // them.
  template <int kVectors>
  [[gnu::noinline]] static void multiply_tile(const Element* const* rows, int64_t a_stride,
                                              const Element* panel, int64_t depth, Element* const* tile,
                                              bool is_first) {
    Batch sums[kRows * kVectors];
#pragma GCC unroll 24
    for (int cell = 0; cell < kRows * kVectors; ++cell)
      sums[cell] =
          is_first ? Batch(0) : Batch::load_unaligned(tile[cell / kVectors] + cell % kVectors * kLanes);
    for (int64_t at = 0; depth > 0; --depth, at += a_stride, panel += kVectors * kLanes) {
#pragma GCC unroll 24
      for (int cell = 0; cell < kRows * kVectors; ++cell) {
        const Batch column = Batch::load_aligned(panel + cell % kVectors * kLanes);
        sums[cell] = multiply_add(Batch(rows[cell / kVectors][at]), column, sums[cell]);
      }
    }
#pragma GCC unroll 24
    for (int cell = 0; cell < kRows * kVectors; ++cell)
      sums[cell].store_unaligned(tile[cell / kVectors] + cell % kVectors * kLanes);
  }

  [[gnu::noinline]] static void multiply_block(const MatmulArgs& args, const Block& block) {
    const int64_t pitch = block.width > kLanes ? kWideVectors * kLanes : kLanes;
    const auto multiply = block.width > kLanes ? multiply_tile<kWideVectors> : multiply_tile<1>;
    const bool is_whole = block.width == pitch;
    // A tile that overhangs the output's edge is worked on here.
    alignas(64) Element panel[kDepth * kWideVectors * kLanes], overhang[kRows][kWideVectors * kLanes] = {};
    if (!is_whole) std::memset(panel, 0, smaller(kDepth, args.k) * pitch * sizeof(T));
    for (int64_t start = 0; start < args.k; start += kDepth) {
      const int64_t depth = smaller(kDepth, args.k - start);
      const Element* source = block.b + start * args.b.row_stride + block.left * args.b.column_stride;
      copy_rectangle(
          {reinterpret_cast<char*>(panel), pitch, 1},
          {reinterpret_cast<char*>(const_cast<Element*>(source)), args.b.row_stride, args.b.column_stride},
          sizeof(T), depth, block.width);
      for (int64_t top = block.top; top < block.bottom; top += kRows) {
        const int64_t height = smaller(kRows, block.bottom - top);
        Element* const corner = block.output + top * args.n + block.left;
        const Element* rows[kRows];
        Element* tile[kRows];
        for (int row = 0; row < kRows; ++row) {
          rows[row] =
              block.a + (top + smaller(row, height - 1)) * args.a.row_stride + start * args.a.column_stride;
          tile[row] = is_whole && row < height ? corner + row * args.n : overhang[row];
        }
        for (int row = 0; !is_whole && start > 0 && row < height; ++row)
          std::memcpy(overhang[row], corner + row * args.n, block.width * sizeof(T));
        multiply(rows, args.a.column_stride, panel, depth, tile, start == 0);
        for (int row = 0; !is_whole && row < height; ++row)
          std::memcpy(corner + row * args.n, overhang[row], block.width * sizeof(T));
      }
    }
  }

  // Where a tile would be mostly padding.
  static void multiply_by_dots(const MatmulArgs& args, const Block& block) {
    for (int64_t row = block.top; row < block.bottom; ++row) {
      for (int64_t column = block.left; column < block.left + block.width; ++column) {
        const Element *a = block.a + row * args.a.row_stride, *b = block.b + column * args.b.column_stride;
        T sum = 0;
        int64_t p = 0;
        if constexpr (kIsFloat<T>) {
          if (args.a.column_stride == 1 && args.b.row_stride == 1 && args.k >= kLanes) {
            Batch sums(0);
            for (; p + kLanes <= args.k; p += kLanes)
              sums = xsimd::fma(Batch::load_unaligned(a + p), Batch::load_unaligned(b + p), sums);
            sum = xsimd::reduce_add(sums);
          }
        }
        for (; p < args.k; ++p)
          sum = Add::apply(sum, Multiply::apply(T(a[p * args.a.column_stride]), T(b[p * args.b.row_stride])));
        block.output[row * args.n + column] = sum;
      }
    }
  }

  static void run(const MatmulArgs& args) {
    constexpr int64_t kWidth = kWideVectors * kLanes, kWorthPacking = 8 * kRows;
    const auto multiply = args.n == 1 || args.m * args.n <= 16 ? multiply_by_dots : multiply_block;
    // Each block packs its own panels, so the rows are cut only as far as the threads need.
    const int64_t across = divide_up(args.n, kWidth);
    const int64_t height =
        larger(kWorthPacking, divide_up(args.m, divide_up(thread_count(), args.batch * across)));
    const int64_t down = divide_up(args.m, height);
    const int64_t cost = smaller(height, args.m) * smaller(kWidth, args.n) * args.k / kLanes + 16;
    parallel_for(args.batch * down * across, cost, [&](int64_t index, int64_t last) {
      for (; index < last; ++index) {
        int64_t batch = index, top = 0, left = 0;
        if (down * across > 1)
          batch = index / across / down, top = index / across % down * height, left = index % across * kWidth;
        multiply(args, {static_cast<const Element*>(args.a.data) + batch * args.a.batch_stride,
                        static_cast<const Element*>(args.b.data) + batch * args.b.batch_stride,
                        static_cast<Element*>(args.output) + batch * args.m * args.n, top,
                        smaller(top + height, args.m), left, smaller(kWidth, args.n - left)});
      }
    });
  }
  static constexpr auto get() { return run; }
};

bool beats_blas(const MatmulArgs& args) {
  // A call to BLAS costs more than a short dot product.
  if (args.m == 1 && args.n == 1 && args.k <= 256) return true;
  // BLAS packs a as well, which a few hundred rows do not repay. That was measured with AVX-512 only.
  return sizeof(xsimd::batch<float>) == 64 && args.m >= 12 && args.m <= 384 && args.n >= 64 && args.k >= 64 &&
         args.a.column_stride == 1 && args.b.column_stride == 1;
}

}  // namespace
}  // namespace felloe::cpu
