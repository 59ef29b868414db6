// The CPU backend's table, and those of its parts that need no SIMD.
#include <cstdlib>
#include <cstring>

#include "cpu/blocks.h"
#include "kernels/functors.h"

namespace felloe::cpu {
namespace {

template <class F, class>
struct IsBoundByMemory {
  static constexpr bool get() { return !F::kExplicitSimd && !F::kCostly; }
};

Failure map(int, int functor, DType dtype, const MapArgs& args) {
  const Loops& chosen = single_pass_loops(functor, dtype, args.size * args.width[0]);
  const MapLoop loop = chosen.map(functor, dtype);
  const int last = args.operands - 1;
  bool consecutive = args.rank == 1;
  for (int operand = 0; operand <= last; ++operand) consecutive &= args.strides[0][operand] == 1;
  if (consecutive && args.size <= kGrain) {
    loop(args.data[0], args.data[1], args.data[2], args.data[3], args.size);
    return nullptr;
  }
  const Blocks blocks(args, 1, 0, static_cast<int>(larger(args.width[0], args.width[last])), true);
  if (functor == cast_functor(dtype)) {
    blocks.copy(chosen);
    return nullptr;
  }
  blocks.for_each(1, [=](char* const* slots, int64_t count) {
    loop(slots[0], slots[1], slots[smaller(2, last)], slots[last], count);
  });
  return nullptr;
}

Failure reduce(int, int reducer, DType dtype, const ReduceArgs& args) {
  loops().reduce(reducer, dtype, args);
  return nullptr;
}

Failure matmul(int, DType dtype, const MatmulArgs& args) {
  if (loops().matmul_beats_blas(args) || !blas_matmul(dtype, args)) loops().matmul(dtype, args);
  return nullptr;
}

Failure softmax(int, DType dtype, const SoftmaxArgs& args) {
  loops().softmax(dtype, args);
  return nullptr;
}

template <int kWidth>
void gather_rows(const void* state, int64_t row, int64_t last) {
  const IndexArgs& args = *static_cast<const IndexArgs*>(state);
  const int64_t run = args.inner.shape[args.inner.rank - 1],
                stride = args.inner.strides[args.inner.rank - 1][0];
  char* __restrict to = static_cast<char*>(args.selection) + row * args.inner.size * kWidth;
  for (int64_t group = row / args.count, position = row % args.count; row < last; ++group, position = 0) {
    const char* table = static_cast<char*>(args.table) + args.offset_in(args.outer, group) * kWidth;
    const int64_t end = smaller(args.count, position + last - row);
    row += end - position;
    if (args.inner.size == 1) {
      constexpr int64_t kAhead = 32, kCacheBytes = 1 << 20;
      const bool is_cached = std::abs(args.length * args.step) * kWidth <= kCacheBytes;
      const int64_t last_prefetch = is_cached ? 0 : end - kAhead;
      for (; position < end; ++position, to += kWidth) {
        if (position < last_prefetch)
          __builtin_prefetch(table + args.offset_of_index(position + kAhead) * kWidth);
        std::memcpy(to, table + args.offset_of_index(position) * kWidth, kWidth);
      }
    }
    for (; position < end; ++position) {
      const char* entry = table + args.offset_of_index(position) * kWidth;
      for (int64_t done = 0; done < args.inner.size; done += run, to += run * kWidth) {
        const char* from = done == 0 ? entry : entry + args.offset_in(args.inner, done) * kWidth;
        if (stride == 1) {
          std::memcpy(to, from, run * kWidth);
        } else {
          for (int64_t i = 0; i < run; ++i) std::memcpy(to + i * kWidth, from + i * stride * kWidth, kWidth);
        }
      }
    }
  }
}

Failure gather(int, DType dtype, const IndexArgs& args) {
  const int width = width_of(dtype);
  run_ranges(args.outer.size * args.count, args.inner.size + 2,
             width == 1   ? gather_rows<1>
             : width == 4 ? gather_rows<4>
                          : gather_rows<8>,
             &args);
  return nullptr;
}

// The table is dense.
template <class T>
void add_rows(const IndexArgs& args) {
  const T* from = static_cast<const T*>(args.selection);
  for (int64_t group = 0; group < args.outer.size; ++group) {
    T* table = static_cast<T*>(args.table) + args.offset_in(args.outer, group);
    for (int64_t position = 0; position < args.count; ++position) {
      T* to = table + args.offset_of_index(position);
      for (int64_t i = 0; i < args.inner.size; ++i) to[i] += *from++;
    }
  }
}

Failure scatter_add(int, DType dtype, const IndexArgs& args) {
  (dtype == DType::kFloat32   ? add_rows<float>
   : dtype == DType::kFloat64 ? add_rows<double>
                              : add_rows<uint64_t>)(args);
  return nullptr;
}

Failure copy(int, void* to, const void* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
  return nullptr;
}

Failure synchronize(int) { return nullptr; }

const Loops* choose_loops() {
#ifdef __x86_64__
  const char* limit = std::getenv("FELLOE_CPU_LIMIT");
  if (limit && std::strcmp(limit, "sse2") == 0) return &kBaselineLoops;
  __builtin_cpu_init();
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (avx512 && !(limit && std::strcmp(limit, "avx2") == 0)) return &kAvx512Loops;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &kAvx2Loops;
#endif
  return &kBaselineLoops;
}

const Loops* const chosen_loops = choose_loops();

}  // namespace

const Backend kBackend = {allocate, release, copy,    copy,   synchronize, map,
                          reduce,   matmul,  softmax, gather, scatter_add};

const Loops& loops() { return *chosen_loops; }

const Loops& single_pass_loops([[maybe_unused]] int functor, [[maybe_unused]] DType dtype,
                               [[maybe_unused]] int64_t bytes) {
#ifdef __x86_64__
  // Beyond the second-level cache, 256-bit stores were measured to be an eighth faster than 512-bit ones.
  constexpr int64_t kBeyondCache = 1 << 20;
  if (bytes >= kBeyondCache && chosen_loops == &kAvx512Loops &&
      KernelTable<IsBoundByMemory, MapFunctors>::find(functor, dtype))
    return kAvx2Loops;
#endif
  return loops();
}

}  // namespace felloe::cpu
