// Reductions. Part of loops.cc.
#pragma once

#include "cpu/loops/map.h"

namespace felloe::cpu {
namespace {

// The position of the first element of [begin, end) that is `wanted`, or else `end`. NaN finds NaN.
template <class T>
[[gnu::noinline]] int64_t find(const Stored<T>* row, int64_t begin, int64_t end, T wanted) {
  using Batch = xsimd::batch<Stored<T>>;
  if constexpr (kIsBool<T>) {
    // Skips several registers a step while none of them can hold the wanted element.
    for (constexpr int64_t kStep = 4 * Batch::size; begin + kStep <= end; begin += kStep) {
      const auto is_false = [&](int part) {
        return Batch::load_unaligned(row + begin + part * Batch::size) == Batch(0);
      };
      const auto a = is_false(0), b = is_false(1), c = is_false(2), d = is_false(3);
      if (wanted ? !xsimd::all(a & b & c & d) : xsimd::any(a | b | c | d)) break;
    }
  }
  for (; begin + static_cast<int64_t>(Batch::size) <= end; begin += Batch::size) {
    const Batch x = Batch::load_unaligned(row + begin);
    const auto is_true_or_nan = kIsBool<T> ? x != Batch(0) : x != x;
    const bool is_special = kIsBool<T> ? wanted : wanted != wanted;
    const uint64_t lanes = (is_special ? is_true_or_nan : x == Batch(Stored<T>(wanted))).mask();
    if (lanes != 0) return begin + __builtin_ctzll(lanes);
  }
  for (; begin < end; ++begin) {
    const T x = row[begin];
    if (x == wanted || (x != x && wanted != wanted)) break;
  }
  return begin;
}

[[gnu::noinline]] int64_t count_true(const uint8_t* row, int64_t length) {
  constexpr int64_t kCannotOverflow = 1 << 15;
  int64_t total = 0;
  for (int64_t begin = 0; begin < length; begin += kCannotOverflow) {
    uint16_t count = 0;
    for (int64_t i = begin; i < smaller(begin + kCannotOverflow, length); ++i) count += row[i] != 0;
    total += count;
  }
  return total;
}

// The order of the additions depends on the shape alone, so a sum is the same on any number of threads.
template <class R, class T>
struct Reduction {
  using Of = typename R::template Of<T>;
  using State = typename Of::State;
  using Result = typename Of::Result;
  static constexpr bool kIsPosition = !std::is_arithmetic_v<State>;
  static constexpr int64_t kLeaf = 8192 / sizeof(T);

  // Folds floats by halves, which keeps rounding errors small, and then in SIMD lanes.
  static State fold_floats(const Stored<T>* row, int64_t step, int64_t begin, int64_t end) {
    constexpr int kLanes = 128 / sizeof(State);
    if (end - begin > kLeaf) {
      const int64_t middle = begin + divide_up(end - begin, 2 * kLeaf) * kLeaf;
      return Of::combine(fold(row, step, begin, middle), fold(row, step, middle, end));
    }
    State state = Of::identity();
    if (step == 1 && end - begin >= kLanes) {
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

  // Finding a position does not vectorise as well as finding a value, so it is done in the best leaf alone.
  static State search(const Stored<T>* row, int64_t begin, int64_t end) {
    T best = Of::identity().value;
    int64_t best_leaf = begin;
    for (; begin < end; begin += kLeaf) {
      const T value = Reduction<typename R::Value, T>::fold(row, 1, begin, smaller(begin + kLeaf, end));
      if (!Of::beats(value, best)) continue;
      best = value;
      best_leaf = begin;
    }
    return Of::lift(best, find(row, best_leaf, end, best));
  }

  // Folds elements [begin, end) of a row.
  [[gnu::noinline]] static State fold(const Stored<T>* row, int64_t step, int64_t begin, int64_t end) {
    if constexpr (kIsBool<T> && (std::is_same_v<R, Sum> || std::is_same_v<R, Mean>)) {
      if (step == 1) return static_cast<State>(count_true(row + begin, end - begin));
    }
    if constexpr (kIsFloat<State>) {
      return fold_floats(row, step, begin, end);
    } else if constexpr (kIsPosition) {
      if (step == 1 && end - begin >= kShortRow) return search(row, begin, end);
      State best = Of::lift(T(row[begin * step]), begin);
      for (; begin < end; ++begin) {
        if (Of::beats(row[begin * step], best.value)) best = Of::lift(T(row[begin * step]), begin);
      }
      return best;
    } else {
      State state = Of::identity();
      if constexpr (kIsBool<State>) {
        // The first element that differs from the identity settles it.
        if (step == 1) return state != (find(row, begin, end, !state) < end);
      } else if (step == 1) {
        for (; begin < end; ++begin) state = Of::combine(state, Of::lift(T(row[begin]), begin));
      }
      for (; begin < end; ++begin) state = Of::combine(state, Of::lift(T(row[begin * step]), begin));
      return state;
    }
  }

  // Shares one long row among the threads.
  static constexpr int64_t kPart = kIsBool<T> ? 8 * kGrain : kGrain;
  static State fold_in_parts(const Stored<T>* row, int64_t step, int64_t length) {
    constexpr int64_t kMaxParts = 256;
    const int64_t size = larger(kPart, divide_up(length, kMaxParts)), parts = divide_up(length, size);
    State states[kMaxParts];
    parallel_for(parts, size * kGrain / kPart, [&](int64_t first, int64_t last) {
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
  static constexpr int64_t kColumns = 1024, kRows = 128, kShortRow = 32;
  [[gnu::noinline]] static void fold_columns(const Stored<T>* columns, int64_t count, int64_t length,
                                             int64_t step, Result* __restrict results) {
    if constexpr (kIsPosition) {
      Stored<T> best[kColumns];
      for (int64_t column = 0; column < count; ++column)
        best[column] = Of::identity().value, results[column] = 0;
      for (int64_t row = 0; row < length; ++row, columns += step) {
        for (int64_t column = 0; column < count; ++column) {
          const Stored<T> value = columns[column], old = best[column];
          const bool is_better = !(std::is_same_v<R, ArgMax> ? value <= old : value >= old) & (old == old);
          best[column] = is_better ? value : old;
          results[column] += (row - results[column]) & -int64_t{is_better};
        }
      }
    } else {
      Stored<State> totals[kColumns], states[kColumns];
      for (int64_t column = 0; column < count; ++column) totals[column] = states[column] = Of::identity();
      for (int64_t row = 0; row < length; ++row, columns += step) {
        for (int64_t column = 0; column < count; ++column)
          states[column] = Of::combine(states[column], Of::lift(T(columns[column]), row));
        if (!kIsFloat<State> || row % kRows != kRows - 1) continue;
        for (int64_t column = 0; column < count; ++column) {
          totals[column] = Of::combine(totals[column], states[column]);
          states[column] = Of::identity();
        }
      }
      for (int64_t column = 0; column < count; ++column)
        results[column] = Of::finish(Of::combine(totals[column], states[column]), length);
    }
  }

  // Rows too short to fill the lanes are transposed, and folded as columns.
  static void fold_short_rows(const ReduceArgs& args, int64_t first, int64_t last) {
    constexpr int64_t kBatch = 128;
    Stored<T> transposed[kShortRow * kBatch];
    for (int64_t count; first < last; first += count) {
      count = smaller(kBatch, last - first);
      char* rows =
          static_cast<char*>(const_cast<void*>(args.input)) + first * args.inner_stride * int64_t{sizeof(T)};
      copy_rectangle({reinterpret_cast<char*>(transposed), count, 1}, {rows, args.step, args.inner_stride},
                     sizeof(T), args.length, count);
      fold_columns(transposed, count, args.length, count, static_cast<Result*>(args.output) + first);
    }
  }

  static void run(const ReduceArgs& args) {
    const auto* input = static_cast<const Stored<T>*>(args.input);
    auto* output = static_cast<Result*>(args.output);
    if (args.inner > 1 && args.inner_stride == 1 && args.step != 1) {
      // Wide strips are read faster, but every thread should have one.
      const int64_t width = larger(64, smaller(kColumns, divide_up(args.outer * args.inner, thread_count())));
      const int64_t strips = divide_up(args.inner, width);
      parallel_for(
          args.outer * strips, smaller(args.inner, width) * args.length, [&](int64_t strip, int64_t last) {
            for (; strip < last; ++strip) {
              const int64_t column = strip % strips * width, result = strip / strips * args.inner + column;
              fold_columns(input + args.start_of(result), smaller(width, args.inner - column), args.length,
                           args.step, output + result);
            }
          });
      return;
    }
    parallel_for(args.outer * args.inner, args.length + 8, [&](int64_t result, int64_t last) {
      if (args.outer == 1 && args.inner >= kShortRow && args.length < kShortRow)
        return fold_short_rows(args, result, last);
      for (; result < last; ++result) {
        const auto* row = input + (args.outer == 1 ? result * args.inner_stride : args.start_of(result));
        const State state = args.length > kPart ? fold_in_parts(row, args.step, args.length)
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

}  // namespace
}  // namespace felloe::cpu
