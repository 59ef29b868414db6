// Matrix products that are tiny or of integers, and all of them in a build without BLAS. Part of loops.cc.
#pragma once

#include "cpu/loops/map.h"

namespace felloe::cpu {
namespace {

template <class, class T>
struct Matmul {
  static constexpr int64_t kPanelRows = 32, kPanelColumns = 256, kNarrow = 8;

  static FL_INLINE T dot(const T* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t depth) {
    T sum = 0;
    for (int64_t p = 0; p < depth; ++p)
      sum = Add::apply(sum, Multiply::apply(a[p * a_stride], b[p * b_stride]));
    return sum;
  }

  // Adds `a` (depth long) times a packed panel of b to one row of the output.
  static void add_row(T* __restrict row, const T* a, int64_t a_stride, const T* panel, int64_t depth,
                      int64_t width) {
    for (int64_t p = 0; p < depth; ++p) {
      const T factor = a[p * a_stride];
      for (int64_t j = 0; j < width; ++j)
        row[j] = Add::apply(row[j], Multiply::apply(factor, panel[p * width + j]));
    }
  }

  static void multiply_rows(const MatmulArgs& args, int64_t batch, int64_t first, int64_t last) {
    const T* a = static_cast<const T*>(args.a.data) + batch * args.a.batch_stride;
    const T* b = static_cast<const T*>(args.b.data) + batch * args.b.batch_stride;
    T* output = static_cast<T*>(args.output) + batch * args.m * args.n;
    if (args.n < kNarrow) {
      // Rows this short would leave the lanes empty, so the loop runs along the depth.
      for (int64_t i = first; i < last; ++i) {
        for (int64_t j = 0; j < args.n; ++j) {
          output[i * args.n + j] = dot(a + i * args.a.row_stride, args.a.column_stride,
                                       b + j * args.b.column_stride, args.b.row_stride, args.k);
        }
      }
      return;
    }
    std::memset(output + first * args.n, 0, (last - first) * args.n * sizeof(T));
    T panel[kPanelRows * kPanelColumns];
    for (int64_t column = 0; column < args.n; column += kPanelColumns) {
      for (int64_t start = 0; start < args.k; start += kPanelRows) {
        const int64_t width = smaller(kPanelColumns, args.n - column),
                      depth = smaller(kPanelRows, args.k - start);
        for (int64_t p = 0; p < depth; ++p) {
          const T* source = b + (start + p) * args.b.row_stride + column * args.b.column_stride;
          for (int64_t j = 0; j < width; ++j) panel[p * width + j] = source[j * args.b.column_stride];
        }
        for (int64_t i = first; i < last; ++i) {
          const T* factors = a + i * args.a.row_stride + start * args.a.column_stride;
          add_row(output + i * args.n + column, factors, args.a.column_stride, panel, depth, width);
        }
      }
    }
  }

  static void run(const MatmulArgs& args) {
    parallel_for(args.batch * args.m, args.n * args.k / 4 + 1, [&](int64_t row, int64_t end) {
      while (row < end) {
        const int64_t first = row % args.m, count = smaller(args.m - first, end - row);
        multiply_rows(args, row / args.m, first, first + count);
        row += count;
      }
    });
  }
  static constexpr auto get() { return run; }
};

}  // namespace
}  // namespace felloe::cpu
