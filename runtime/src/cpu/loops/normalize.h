// Softmax and standardisation of rows. Part of loops.cc.
#pragma once

#include "cpu/loops/reduce.h"

namespace felloe::cpu {
namespace {

// Takes several rows at once, so that short ones fill the lanes of the exponential together.
template <class T>
void softmax(const SoftmaxArgs& args) {
  constexpr int64_t kMostRows = 128, kElements = 2048;
  const int64_t length = args.length, together = larger(1, smaller(kMostRows, kElements / length));
  parallel_for(args.rows, 4 * length, [&](int64_t first, int64_t last) {
    for (int64_t rows; first < last; first += rows) {
      rows = smaller(together, last - first);
      const T* x = static_cast<const T*>(args.input) + first * length;
      T* y = static_cast<T*>(args.output) + first * length;
      T highest[kMostRows], totals[kMostRows];
      for (int64_t row = 0; row < rows; ++row) {
        highest[row] = Reduction<Max, T>::fold(x + row * length, 1, 0, length);
        for (int64_t i = row * length; i < (row + 1) * length; ++i) y[i] = x[i] - highest[row];
      }
      simd_loop<Exp, T>(y, y, nullptr, nullptr, rows * length);
      for (int64_t row = 0; row < rows; ++row)
        totals[row] = Reduction<Sum, T>::fold(y + row * length, 1, 0, length);
      if (args.logarithm) simd_loop<Log, T>(totals, totals, nullptr, nullptr, rows);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t end = (row + 1) * length;
        if (args.logarithm) {
          for (int64_t i = row * length; i < end; ++i) y[i] = x[i] - highest[row] - totals[row];
        } else {
          for (int64_t i = row * length; i < end; ++i) y[i] /= totals[row];
        }
      }
    }
  });
}

template <class T>
void standardize(const StandardizeArgs& args) {
  const int64_t length = args.length;
  const T epsilon = *static_cast<const T*>(args.epsilon);
  parallel_for(args.rows, 3 * length, [&](int64_t row, int64_t last) {
    for (; row < last; ++row) {
      const T* __restrict x = static_cast<const T*>(args.input) + row * length;
      T* __restrict y = static_cast<T*>(args.output) + row * length;
      const T mean = Reduction<Sum, T>::fold(x, 1, 0, length) / T(length);
      for (int64_t i = 0; i < length; ++i) y[i] = (x[i] - mean) * (x[i] - mean);
      const T scale = 1 / ::sqrt(Reduction<Sum, T>::fold(y, 1, 0, length) / T(length) + epsilon);
      for (int64_t i = 0; i < length; ++i) y[i] = (x[i] - mean) * scale;
    }
  });
}

}  // namespace
}  // namespace felloe::cpu
