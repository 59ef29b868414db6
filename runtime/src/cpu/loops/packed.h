// Products with a packed right operand, such as a graph's weights. Part of loops.cc.
//
// The matrix is cut into strips of columns, each strip into blocks of rows, and each block into panels that
// are as wide as a tile of registers. They are stored in the order in which a product reads them, so a
// product streams through memory and can fetch each block while it works on the one before.
#pragma once

#include "cpu/loops/map.h"

namespace felloe::cpu {
namespace {

template <class T>
struct Packed {
  using Batch = xsimd::batch<T>;
  // A tile has as many sums as leave room for the operands, among 32 registers or 16.
  static constexpr int kLanes = Batch::size, kVectors = sizeof(Batch) == 64 ? 4 : 2, kRows = 6;
  static constexpr int64_t kPanelWidth = kVectors * kLanes, kStripWidth = 256 / sizeof(T);
  // Two blocks, and the rows of `a` that meet them, fit in the second-level cache.
  static constexpr int64_t kMaxDepth = 384, kMaxHeight = 144;

  static int64_t round_up(int64_t count, int64_t multiple) { return divide_up(count, multiple) * multiple; }
  static int64_t block_depth(int64_t k) { return divide_up(k, divide_up(k, kMaxDepth)); }
  static int64_t packed_size(int64_t k, int64_t n) { return k * round_up(n, kPanelWidth); }

  static void pack(const Matrices& b, int64_t k, int64_t n, void* packed) {
    parallel_for(divide_up(n, kStripWidth), k * kStripWidth, [&](int64_t strip, int64_t last) {
      T* panel = static_cast<T*>(packed) + strip * kStripWidth * k;
      for (; strip < last; ++strip) {
        for (int64_t start = 0, depth; start < k; start += depth) {
          depth = smaller(block_depth(k), k - start);
          for (int64_t left = strip * kStripWidth; left < smaller((strip + 1) * kStripWidth, n);
               left += kPanelWidth) {
            const int64_t width = smaller(kPanelWidth, n - left);
            if (width < kPanelWidth) std::memset(panel, 0, depth * kPanelWidth * sizeof(T));
            const T* source = static_cast<const T*>(b.data) + start * b.row_stride + left * b.column_stride;
            copy_rectangle({reinterpret_cast<char*>(panel), kPanelWidth, 1},
                           {reinterpret_cast<char*>(const_cast<T*>(source)), b.row_stride, b.column_stride},
                           sizeof(T), depth, width);
            panel += depth * kPanelWidth;
          }
        }
      }
    });
  }

  struct Tile {
    const T* a;
    int64_t a_stride;
    const T* panel;
    int64_t depth;
    T* output;
    int64_t output_stride;
    bool is_first;  // If not, the output holds the sums of the earlier blocks.
    const T* bias;  // Null, except in the last block.
    // Each step prefetches at this address and advances it. The address need not exist.
    uintptr_t ahead, ahead_step;
  };

  template <int kHeight>
  [[gnu::noinline]] static void multiply_tile(Tile& tile) {
    Batch sums[kHeight][kVectors];
    const T* rows[kHeight];
#pragma GCC unroll 6
    for (int row = 0; row < kHeight; ++row) {
      rows[row] = tile.a + row * tile.a_stride;
      __builtin_prefetch(tile.output + row * tile.output_stride, 1);
#pragma GCC unroll 4
      for (Batch& sum : sums[row]) sum = Batch(0);
    }
    const T* panel = tile.panel;
    uintptr_t ahead = tile.ahead;
    const uintptr_t ahead_step = tile.ahead_step;
#pragma GCC unroll 2
    for (int64_t at = 0, depth = tile.depth; at < depth; ++at, panel += kPanelWidth, ahead += ahead_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
      Batch columns[kVectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector)
        columns[vector] = Batch::load_unaligned(panel + vector * kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kHeight; ++row) {
        const Batch factor(rows[row][at]);
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector)
          sums[row][vector] = xsimd::fma(factor, columns[vector], sums[row][vector]);
      }
    }
    tile.ahead = ahead;
    const bool is_first = tile.is_first;
    const T* const bias = tile.bias;
    T* output = tile.output;
    const int64_t output_stride = tile.output_stride;
#pragma GCC unroll 6
    for (int row = 0; row < kHeight; ++row, output += output_stride) {
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Batch sum = sums[row][vector];
        if (!is_first) sum += Batch::load_unaligned(output + vector * kLanes);
        if (bias) sum += Batch::load_unaligned(bias + vector * kLanes);
        sum.store_unaligned(output + vector * kLanes);
      }
    }
  }

  static void multiply_any_tile(Tile& tile, int64_t height, int64_t width) {
    static constexpr void (*kByHeight[kRows])(Tile&) = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                                        multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};
    if (width == kPanelWidth) return kByHeight[height - 1](tile);
    // A tile that overhangs the output's edge is computed here.
    T sums[kRows][kPanelWidth];
    Tile padded = {tile.a,      tile.a_stride, tile.panel, tile.depth, sums[0],
                   kPanelWidth, true,          nullptr,    tile.ahead, tile.ahead_step};
    kByHeight[height - 1](padded);
    for (int64_t row = 0; row < height; ++row) {
      T* output = tile.output + row * tile.output_stride;
      for (int64_t column = 0; column < width; ++column) {
        const T sum = tile.is_first ? sums[row][column] : sums[row][column] + output[column];
        output[column] = tile.bias ? sum + tile.bias[column] : sum;
      }
    }
  }

  // Computes `height` rows of one strip of the output.
  static void multiply_strip(const PackedProductArgs& args, int64_t top, int64_t height, int64_t left) {
    const int64_t width = smaller(kStripWidth, args.n - left), tiles = divide_up(height, kRows);
    const T* block = static_cast<const T*>(args.packed) + left * args.k;
    T* const corner = static_cast<T*>(args.output) + top * args.output_row_stride + left;
    Tile tile;
    tile.a_stride = args.a_row_stride;
    tile.output_stride = args.output_row_stride;
    tile.ahead_step = divide_up(kPanelWidth * sizeof(T), tiles);
    for (int64_t start = 0, step = block_depth(args.k); start < args.k; start += step) {
      tile.depth = smaller(step, args.k - start);
      tile.is_first = start == 0;
      const bool adds_bias = args.bias && start + step >= args.k;
      const T* const next_block = block + tile.depth * round_up(width, kPanelWidth);
      tile.ahead = reinterpret_cast<uintptr_t>(next_block);
      // The tiles are about equally high, as a tile of one or two rows would wait for its own sums.
      for (int64_t row = 0, rows, tiles_left = tiles; row < height; row += rows, --tiles_left) {
        rows = divide_up(height - row, tiles_left);
        tile.a = static_cast<const T*>(args.a) + (top + row) * args.a_row_stride + start;
        for (int64_t column = 0; column < width; column += kPanelWidth) {
          tile.panel = block + column * tile.depth;
          tile.output = corner + row * tile.output_stride + column;
          tile.bias = adds_bias ? static_cast<const T*>(args.bias) + left + column : nullptr;
          multiply_any_tile(tile, rows, smaller(kPanelWidth, width - column));
        }
      }
      block = next_block;
    }
    for (int64_t row = 0; args.activation && row < height; ++row) {
      T* const line = corner + row * tile.output_stride;
      args.activation(line, line, nullptr, nullptr, width);
    }
  }

  // Each sum is added up in the same order, however the rows are shared out.
  static void multiply(const PackedProductArgs& args) {
    const int64_t across = divide_up(args.n, kStripWidth);
    const int64_t height = round_up(divide_up(args.m, divide_up(args.m, kMaxHeight)), kRows);
    // However few rows there are, reading the strip from memory costs as much as several.
    const int64_t cost = larger(smaller(height, args.m), 8) * smaller(kStripWidth, args.n) * args.k / kLanes;
    parallel_for(divide_up(args.m, height) * across, cost, [&](int64_t task, int64_t last) {
      for (; task < last; ++task) {
        const int64_t top = task / across * height;
        multiply_strip(args, top, smaller(height, args.m - top), task % across * kStripWidth);
      }
    });
  }

  static constexpr PackedLoops loops() { return {packed_size, pack, multiply}; }
};

}  // namespace
}  // namespace felloe::cpu
