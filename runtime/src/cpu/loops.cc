// The inner loops. This file is compiled once for each instruction set, with FL_LOOPS naming its table.
#include <cstring>
#include <limits>
#include <xsimd/xsimd.hpp>

#include "cpu/cpu.h"
#include "kernels/functors.h"

namespace felloe {

template <class T>
struct Math<xsimd::batch<T>> {
  using Batch = xsimd::batch<T>;

  // xsimd's exp overflows and underflows a little early, and its log is wrong for subnormal doubles.
  // libm takes those few lanes.
  template <class Exact>
  static FL_INLINE Batch mend(Batch result, typename Batch::batch_bool_type doubtful, Batch x, Exact exact) {
    if (xsimd::none(doubtful)) return result;
    T inputs[Batch::size], results[Batch::size];
    x.store_unaligned(inputs);
    result.store_unaligned(results);
    for (uint64_t lane = 0, lanes = doubtful.mask(); lanes != 0; ++lane, lanes /= 2) {
      if (lanes % 2) results[lane] = exact(inputs[lane]);
    }
    return Batch::load_unaligned(results);
  }

  static FL_INLINE Batch exp(Batch x) {
    constexpr T kSafe = sizeof(T) == 4 ? 87 : 708, kSaturated = sizeof(T) == 4 ? 105 : 746;
    const Batch size = xsimd::abs(x);
    return mend(xsimd::exp(x), size > kSafe && size < kSaturated, x, [](T lane) { return ::exp(lane); });
  }
  static FL_INLINE Batch log(Batch x) {
    return mend(xsimd::log(x), x > T(0) && x < std::numeric_limits<T>::min(), x,
                [](T lane) { return ::log(lane); });
  }

  // For float, m / (m + 2) with m = expm1(2|x|): one path for every lane, where xsimd works out two.
  static FL_INLINE Batch tanh(Batch x) {
    if constexpr (sizeof(T) == 4) {
      const Batch size = xsimd::abs(x), y = xsimd::select(size > 10, Batch(20), size + size);
      // y = n ln 2 + r. Adding kRounder leaves n in the low bits.
      constexpr T kRounder = 0x1.8p23f, kLn2 = 0.693147181f;
      const Batch rounded = xsimd::fma(y, Batch(1 / kLn2), Batch(kRounder));
      const Batch r = xsimd::fnma(rounded - kRounder, Batch(kLn2), y), square = r * r;
      // Taylor's series, in pairs of terms that do not wait for each other.
      const auto pair = [&](T even, T odd) { return xsimd::fma(r, Batch(1 / odd), Batch(1 / even)); };
      const Batch series = xsimd::fma(xsimd::fma(pair(720, 5040), square, pair(24, 120)), square, pair(2, 6));
      const Batch power = xsimd::bitwise_cast<T>((xsimd::bitwise_cast<uint32_t>(rounded) + 127u) << 23);
      const Batch m = xsimd::fma(power, xsimd::fma(series, square, r), power - T(1));
      return xsimd::copysign(m / (m + T(2)), x);
    } else {
      return xsimd::tanh(x);
    }
  }
};

namespace cpu {
namespace {

// The output may be the input.
template <class F, class T>
[[gnu::flatten, gnu::noinline]] void simd_loop(void* output, const void* input, const void*, const void*,
                                               int64_t count) {
  using Batch = xsimd::batch<T>;
  constexpr int64_t kLanes = Batch::size;
  T* y = static_cast<T*>(output);
  const T* x = static_cast<const T*>(input);
  for (; count >= kLanes; count -= kLanes, x += kLanes, y += kLanes)
    F::apply(Batch::load_unaligned(x)).store_unaligned(y);
  if (count == 0) return;
  // The tail takes the same route, so that a result does not depend on its position.
  T tail[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) tail[lane] = x[lane < count ? lane : 0];
  F::apply(Batch::load_unaligned(tail)).store_unaligned(tail);
  for (int64_t lane = 0; lane < count; ++lane) y[lane] = tail[lane];
}

// Compilers do not vectorise loads of bool.
template <class T>
using Stored = std::conditional_t<kIsBool<T>, uint8_t, T>;

template <class F, class T>
void plain_loop(void* __restrict output, const void* a, const void* b, const void* c, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Stored<MapResult<F, T>>*>(output)[i] =
        apply_functor<F, T>(static_cast<const Stored<FirstOperand<F, T>>*>(a)[i],
                            F::kArity > 1 ? static_cast<const Stored<T>*>(b)[i] : 0,
                            F::kArity > 2 ? static_cast<const Stored<T>*>(c)[i] : 0);
  }
}

template <class F, class T>
struct MapEntry {
  static constexpr MapLoop get() {
    if constexpr (!contains(F::kDomain, kDTypeOf<T>)) {
      return nullptr;
    } else if constexpr (F::kExplicitSimd) {
      return simd_loop<F, T>;
    } else {
      return plain_loop<F, T>;
    }
  }
};

// The order of the additions depends on the shape alone, so a sum is the same on any number of threads.
template <class R, class T>
struct Reduction {
  using Of = typename R::template Of<T>;
  using State = typename Of::State;
  using Result = typename Of::Result;
  static constexpr int kLanes = kIsFloat<State> ? 128 / sizeof(T) : 1;
  static constexpr int64_t kLeaf = 2048, kSearchLeaf = 512;

  // Folds elements [begin, end) of a row: by halves, which keeps rounding errors small, and then in SIMD
  // lanes.
  [[gnu::noinline]] static State fold(const Stored<T>* row, int64_t step, int64_t begin, int64_t end) {
    if (kIsFloat<State> && end - begin > kLeaf) {
      const int64_t middle = begin + divide_up(end - begin, 2 * kLeaf) * kLeaf;
      return Of::combine(fold(row, step, begin, middle), fold(row, step, middle, end));
    }
    State state = Of::identity();
    if constexpr (kIsFloat<T> && !std::is_arithmetic_v<State>) {
      // Finding a position does not vectorise, so it is done only in leaves that hold a better value.
      for (; step == 1 && end - begin >= kSearchLeaf; begin += kSearchLeaf) {
        const T best = Reduction<typename R::Value, T>::fold(row, 1, begin, begin + kSearchLeaf);
        if (state.index != Of::identity().index && !Of::beats(best, state.value)) continue;
        int64_t index = begin;
        while (index < begin + kSearchLeaf - 1 && Of::beats(best, row[index])) ++index;
        state = Of::lift(best, index);
      }
    }
    if (kLanes > 1 && step == 1 && end - begin >= kLanes) {
      State lanes[kLanes];
      for (State& lane : lanes) lane = state;
      for (; begin + kLanes <= end; begin += kLanes) {
        for (int lane = 0; lane < kLanes; ++lane)
          lanes[lane] = Of::combine(lanes[lane], Of::lift(T(row[begin + lane]), 0));
      }
      for (int half = kLanes / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < half; ++lane) lanes[lane] = Of::combine(lanes[lane], lanes[lane + half]);
      }
      state = lanes[0];
    }
    for (; begin < end; ++begin) state = Of::combine(state, Of::lift(T(row[begin * step]), begin));
    return state;
  }

  // Shares one long row among the threads.
  static State fold_in_parts(const Stored<T>* row, int64_t step, int64_t length) {
    constexpr int64_t kMaxParts = 256;
    const int64_t size = larger(kGrain, divide_up(length, kMaxParts)), parts = divide_up(length, size);
    State states[kMaxParts];
    parallel_for(parts, size, [&](int64_t first, int64_t last) {
      for (; first < last; ++first)
        states[first] = fold(row, step, first * size, smaller((first + 1) * size, length));
    });
    for (int64_t gap = 1; gap < parts; gap *= 2) {
      for (int64_t part = 0; part + gap < parts; part += 2 * gap)
        states[part] = Of::combine(states[part], states[part + gap]);
    }
    return states[0];
  }

  // Folds neighbouring columns together, so that memory is read in order.
  static constexpr int64_t kColumns = 256, kRows = 128;
  static void fold_columns(const Stored<T>* columns, int64_t count, const ReduceArgs& args, Result* results) {
    State totals[kColumns], states[kColumns];
    for (int64_t column = 0; column < count; ++column) totals[column] = states[column] = Of::identity();
    for (int64_t row = 0; row < args.length; ++row, columns += args.step) {
      for (int64_t column = 0; column < count; ++column) {
        states[column] = Of::combine(states[column], Of::lift(T(columns[column]), row));
      }
      if (!kIsFloat<State> || row % kRows != kRows - 1) continue;
      for (int64_t column = 0; column < count; ++column) {
        totals[column] = Of::combine(totals[column], states[column]);
        states[column] = Of::identity();
      }
    }
    for (int64_t column = 0; column < count; ++column) {
      results[column] = Of::finish(Of::combine(totals[column], states[column]), args.length);
    }
  }

  static void run(const ReduceArgs& args) {
    const auto* input = static_cast<const Stored<T>*>(args.input);
    auto* output = static_cast<Result*>(args.output);
    if (args.inner > 1 && args.inner_stride == 1 && args.step != 1) {
      const int64_t strips = divide_up(args.inner, kColumns);
      parallel_for(
          args.outer * strips, smaller(args.inner, kColumns) * args.length, [&](int64_t strip, int64_t last) {
            for (; strip < last; ++strip) {
              const int64_t column = strip % strips * kColumns, result = strip / strips * args.inner + column;
              fold_columns(input + args.start_of(result), smaller(kColumns, args.inner - column), args,
                           output + result);
            }
          });
      return;
    }
    parallel_for(args.outer * args.inner, args.length + 8, [&](int64_t result, int64_t last) {
      for (; result < last; ++result) {
        const auto* row = input + args.start_of(result);
        const State state = args.length > kGrain ? fold_in_parts(row, args.step, args.length)
                                                 : fold(row, args.step, 0, args.length);
        output[result] = Of::finish(state, args.length);
      }
    });
  }

  static constexpr auto get() {
    void (*kernel)(const ReduceArgs&) = nullptr;
    if constexpr (contains(R::kDomain, kDTypeOf<T>)) kernel = run;
    return kernel;
  }
};

// For small products, for integers, and for builds without BLAS.
template <class, class T>
struct Matmul {
  static constexpr int64_t kPanelRows = 32, kPanelColumns = 256;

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

template <class T>
void softmax_row(const T* x, T* y, int64_t length, bool logarithm) {
  const T highest = Reduction<Max, T>::fold(x, 1, 0, length);
  for (int64_t i = 0; i < length; ++i) y[i] = x[i] - highest;
  simd_loop<Exp, T>(y, y, nullptr, nullptr, length);
  const T total = Reduction<Sum, T>::fold(y, 1, 0, length);
  if (logarithm) {
    const T shift = ::log(total);
    for (int64_t i = 0; i < length; ++i) y[i] = x[i] - highest - shift;
  } else {
    for (int64_t i = 0; i < length; ++i) y[i] /= total;
  }
}

template <class T>
void softmax(const SoftmaxArgs& args) {
  parallel_for(args.rows, 4 * args.length, [&](int64_t row, int64_t last) {
    for (; row < last; ++row) {
      softmax_row(static_cast<const T*>(args.input) + row * args.length,
                  static_cast<T*>(args.output) + row * args.length, args.length, args.logarithm);
    }
  });
}

}  // namespace

const Loops FL_LOOPS = {
    xsimd::default_arch::name(),
    KernelTable<MapEntry, MapFunctors>::find,
    [](int reducer, DType dtype, const ReduceArgs& args) {
      KernelTable<Reduction, Reducers>::find(reducer, dtype)(args);
    },
    [](DType dtype, const MatmulArgs& args) { KernelTable<Matmul, List<void>>::find(0, dtype)(args); },
    [](DType dtype, const SoftmaxArgs& args) {
      (dtype == DType::kFloat32 ? softmax<float> : softmax<double>)(args);
    },
};

}  // namespace cpu
}  // namespace felloe
