// Sorts signed integers. With AVX2 it is a quicksort that partitions a register at a time, and finishes short
// runs with a bitonic network. Part of loops.cc.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/cpu.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace felloe::cpu {
namespace {

#ifdef __AVX2__

template <class T>
class Quicksort {
 public:
  // `budget` limits the depth, so that no input takes quadratic time.
  static void sort(T* keys, int64_t count, T* scratch, int budget) {
    while (count > kMostVectors * kLanes) {
      if (--budget < 0)
        return std::partial_sort(keys, keys + count, keys + count, [](T a, T b) { return a < b; });
      const T pivot = choose_pivot(keys, count);
      const int64_t low = partition(keys, count, pivot, scratch);
      if (low < count) {
        sort(keys + low, count - low, scratch, budget);
        count = low;
      } else {
        // The pivot is the largest key, so its copies are in place once they are moved to the end.
        count = pivot == kLowest<T> ? 0 : partition(keys, count, pivot - 1, scratch);
      }
    }
    sort_short<1>(keys, count);
  }

 private:
  using Vector = __m256i;
  static constexpr int kLanes = sizeof(Vector) / sizeof(T), kWordsPerLane = 8 / kLanes, kMostVectors = 16;

  static FL_INLINE Vector load(const T* keys) {
    return _mm256_loadu_si256(reinterpret_cast<const Vector*>(keys));
  }
  static FL_INLINE void store(T* keys, Vector x) { _mm256_storeu_si256(reinterpret_cast<Vector*>(keys), x); }
  static FL_INLINE Vector repeated(T key) {
    return kLanes == 8 ? _mm256_set1_epi32(static_cast<int>(key)) : _mm256_set1_epi64x(key);
  }
  static FL_INLINE Vector greater(Vector a, Vector b) {
    return kLanes == 8 ? _mm256_cmpgt_epi32(a, b) : _mm256_cmpgt_epi64(a, b);
  }

  // Leaves the smaller key of each lane in `low`, and the larger in `high`.
  static FL_INLINE void order(Vector& low, Vector& high) {
    const Vector a = low, b = high;
    if constexpr (kLanes == 8) {
      low = _mm256_min_epi32(a, b);
      high = _mm256_max_epi32(a, b);
    } else {
      const Vector swap = greater(a, b);
      low = _mm256_blendv_epi8(a, b, swap);
      high = _mm256_blendv_epi8(b, a, swap);
    }
  }

  // Moves lane i to lane i ^ kMask.
  template <int kMask>
  static FL_INLINE Vector exchange_lanes(Vector x) {
    constexpr int kWords = kMask * kWordsPerLane, kNear = kWords % 4;
    constexpr int kOrder = kNear | (1 ^ kNear) << 2 | (2 ^ kNear) << 4 | (3 ^ kNear) << 6;
    if constexpr (kWords >= 4) x = _mm256_permute2x128_si256(x, x, 1);
    if constexpr (kNear != 0) x = _mm256_shuffle_epi32(x, kOrder);
    return x;
  }

  // Orders each key i with key i ^ kMask, counting through all the vectors.
  template <int kCount, int kMask>
  static FL_INLINE void order_pairs(Vector* vectors) {
    constexpr int kAcross = kMask / kLanes, kWithin = kMask % kLanes;
#pragma GCC unroll 16
    for (int index = 0; index < kCount; ++index) {
      if ((index ^ kAcross) < index) continue;
      Vector own = vectors[index], other = exchange_lanes<kWithin>(vectors[index ^ kAcross]);
      order(own, other);
      if constexpr (kAcross == 0) {
        constexpr int kWords = kWithin * kWordsPerLane, kUpper = kWords >= 4   ? 0xf0
                                                                 : kWords >= 2 ? 0xcc
                                                                               : 0xaa;
        vectors[index] = _mm256_blend_epi32(own, other, kUpper);
      } else {
        vectors[index] = own;
        vectors[index ^ kAcross] = exchange_lanes<kWithin>(other);
      }
    }
  }

  template <int kCount, int kGap>
  static FL_INLINE void merge_halves(Vector* vectors) {
    if constexpr (kGap > 0) {
      order_pairs<kCount, kGap>(vectors);
      merge_halves<kCount, kGap / 2>(vectors);
    }
  }

  // Merges sorted runs into runs of kRun keys, and goes on until there is one run.
  template <int kCount, int kRun>
  static FL_INLINE void merge_runs(Vector* vectors) {
    if constexpr (kRun <= kCount * kLanes) {
      order_pairs<kCount, kRun - 1>(vectors);
      merge_halves<kCount, kRun / 4>(vectors);
      merge_runs<kCount, 2 * kRun>(vectors);
    }
  }

  template <int kCount>
  [[gnu::noinline]] static void sort_vectors(Vector* vectors) {
    if constexpr (kCount <= 4) {
      merge_runs<kCount, 2>(vectors);
    } else {
      sort_vectors<kCount / 2>(vectors);
      sort_vectors<kCount / 2>(vectors + kCount / 2);
      merge_runs<kCount, kCount * kLanes>(vectors);
    }
  }

  template <int kCount>
  static void sort_short(T* keys, int64_t count) {
    if constexpr (kCount < kMostVectors) {
      if (count > kCount * kLanes) return sort_short<2 * kCount>(keys, count);
    }
    if (count < 2) return;
    Vector vectors[kCount];
    for (Vector& each : vectors) each = repeated(kHighest<T>);
    std::memcpy(vectors, keys, count * sizeof(T));
    sort_vectors<kCount>(vectors);
    std::memcpy(keys, vectors, count * sizeof(T));
  }

  static T choose_pivot(const T* keys, int64_t count) {
    constexpr int kSamples = 2 * kLanes;
    T samples[kSamples];
    for (int index = 0; index < kSamples; ++index)
      samples[index] = keys[count * (2 * index + 1) / (2 * kSamples)];
    sort_short<2>(samples, kSamples);
    return samples[kSamples / 2 - 1];
  }

  // For each set of lanes, the order of 32-bit words that moves those lanes to the end.
  static constexpr auto kShuffles = [] {
    std::array<uint64_t, 1 << kLanes> shuffles = {};
    for (int lanes = 0; lanes < 1 << kLanes; ++lanes) {
      int place = 0;
      for (int is_high = 0; is_high < 2; ++is_high) {
        for (uint64_t word = 0; word < 8; ++word) {
          if ((lanes >> word / kWordsPerLane & 1) == is_high) shuffles[lanes] |= word << 8 * place++;
        }
      }
    }
    return shuffles;
  }();

  // Moves the keys above the pivot to the end, by way of the scratch memory. Returns how many others there
  // are.
  static int64_t partition(T* keys, int64_t count, T pivot, T* scratch) {
    const Vector pivots = repeated(pivot);
    T *low = keys, *const scratch_end = scratch + count + kSortPadding, *high = scratch_end;
    int64_t read = 0;
    for (; read + kLanes <= count; read += kLanes) {
      const Vector x = load(keys + read), above = greater(x, pivots);
      const int lanes = kLanes == 8 ? _mm256_movemask_ps(_mm256_castsi256_ps(above))
                                    : _mm256_movemask_pd(_mm256_castsi256_pd(above));
      const Vector shuffle = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<int64_t>(kShuffles[lanes])));
      const Vector sorted = _mm256_permutevar8x32_epi32(x, shuffle);
      store(low, sorted);
      store(high - kLanes, sorted);
      low += kLanes - __builtin_popcount(lanes);
      high -= __builtin_popcount(lanes);
    }
    for (; read < count; ++read) {
      const T key = keys[read];
      *low = high[-1] = key;
      low += key <= pivot;
      high -= key > pivot;
    }
    std::memcpy(low, high, (scratch_end - high) * sizeof(T));
    return low - keys;
  }
};

template <class T>
void sort_keys(T* keys, int64_t count, T* scratch) {
  Quicksort<T>::sort(keys, count, scratch, 2 * (64 - __builtin_clzll(count | 1)));
}

#else

template <class T>
void sort_keys(T* keys, int64_t count, T*) {
  std::sort(keys, keys + count);
}

#endif

}  // namespace
}  // namespace felloe::cpu
