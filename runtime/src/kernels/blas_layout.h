// How BLAS, on the host or on a GPU, is to walk a row-major operand.
#pragma once

#include "kernels/backend.h"

namespace felloe {

struct BlasLayout {
  BlasLayout(const Matrices& x, int64_t rows, int64_t columns) {
    if (x.column_stride == 1 && (rows == 1 || x.row_stride >= columns)) {
      leading = larger(x.row_stride, columns);
    } else if (x.row_stride == 1 && (columns == 1 || x.column_stride >= rows)) {
      is_transposed = true;
      leading = larger(x.column_stride, rows);
    }
  }

  bool is_transposed = false;
  int64_t leading = 0;  // 0 if it cannot
};

// Whether BLAS can walk both operands, and every size fits its integers.
inline bool fits_blas(const MatmulArgs& args, const BlasLayout& a, const BlasLayout& b) {
  const int64_t sizes[] = {args.m, args.n, args.k, a.leading, b.leading};
  for (int64_t size : sizes) {
    if (size == 0 || size > INT32_MAX) return false;
  }
  return true;
}

}  // namespace felloe
