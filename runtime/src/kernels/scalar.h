// Element types and compile-time lists, shared by the core and by every backend.
#pragma once

#include <math.h>

#include <cstdint>
#include <type_traits>

#if defined(__CUDACC__) || defined(__HIP__)
#define FL_INLINE __host__ __device__ inline __attribute__((always_inline))
#define FL_KEEP_LOOP _Pragma("unroll 1")
#else
#define FL_KEEP_LOOP
// Always inlined, so that the linker cannot hand a copy built for AVX2 to the baseline loops.
#define FL_INLINE inline __attribute__((always_inline))
#endif

namespace felloe {

constexpr int kMaxRank = 16;

// In promotion order, and numbered as FL_DType.
enum class DType : uint8_t { kBool, kInt32, kInt64, kFloat32, kFloat64 };
constexpr int kDTypeCount = 5;

constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat32; }
constexpr int width_of(DType dtype) {
  return dtype == DType::kBool ? 1 : dtype == DType::kInt32 || dtype == DType::kFloat32 ? 4 : 8;
}

template <class T>
constexpr bool kIsBool = std::is_same_v<T, bool>;
template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;
template <class T>
constexpr DType kDTypeOf = kIsBool<T>    ? DType::kBool
                           : kIsFloat<T> ? (sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64)
                                         : (sizeof(T) == 4 ? DType::kInt32 : DType::kInt64);

template <class T>
constexpr T kHighest = kIsBool<T> ? T(1) : T(sizeof(T) == 4 ? INT32_MAX : INT64_MAX);
template <>
inline constexpr float kHighest<float> = __builtin_huge_valf();
template <>
inline constexpr double kHighest<double> = __builtin_huge_val();
template <class T>
constexpr T kLowest = kIsBool<T> ? T(0) : T(-kHighest<T> - T(!kIsFloat<T>));

template <class... Items>
struct List {
  static constexpr int kSize = sizeof...(Items);
  template <class... More>
  constexpr List<Items..., More...> operator+(List<More...>) const {
    return {};
  }
};

template <class Wanted, class... Items>
constexpr int index_in(List<Items...>) {
  static_assert((std::is_same_v<Wanted, Items> || ...), "add the functor to the list at the end of its file");
  int index = 0;
  (void)((std::is_same_v<Wanted, Items> || (++index, false)) || ...);
  return index;
}

// A backend's kernels for a list of functors: `Entry<Functor, Element>::get()` at [functor][dtype].
// A file that is compiled more than once must pass a type from an unnamed namespace as `Owner`. GCC 12
// ignores that `Entry` is in one, and lets the linker merge the tables.
template <template <class, class> class Entry, class Functors, class Owner = void>
struct KernelTable;

template <template <class, class> class Entry, class Owner, class First, class... Rest>
struct KernelTable<Entry, List<First, Rest...>, Owner> {
  using Kernel = decltype(Entry<First, float>::get());
  struct Row {
    Kernel by_dtype[kDTypeCount];
  };
  template <class F>
  static constexpr Row row() {
    return {{Entry<F, bool>::get(), Entry<F, int32_t>::get(), Entry<F, int64_t>::get(),
             Entry<F, float>::get(), Entry<F, double>::get()}};
  }
  static Kernel find(int functor, DType dtype) {
    static constexpr Row rows[] = {row<First>(), row<Rest>()...};
    return rows[functor].by_dtype[static_cast<int>(dtype)];
  }
};

// The dtypes that a functor has kernels for, and what becomes of operands of the others.
enum class Domain {
  kAny,
  kNumeric,   // bool is refused
  kFloating,  // the others become float64
  kIntegral,  // floats are refused
  kInteger,   // floats and bool are refused
  kLogical,   // the others become bool
};

constexpr bool contains(Domain domain, DType dtype) {
  return domain == Domain::kNumeric    ? dtype != DType::kBool
         : domain == Domain::kFloating ? is_floating(dtype)
         : domain == Domain::kIntegral ? !is_floating(dtype)
         : domain == Domain::kInteger  ? !is_floating(dtype) && dtype != DType::kBool
         : domain == Domain::kLogical  ? dtype == DType::kBool
                                       : true;
}

FL_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
FL_INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
FL_INLINE int64_t divide_up(int64_t count, int64_t group) { return count / group + (count % group != 0); }

}  // namespace felloe
