// Feeds strided operands to the dense loops, and holds the parts of the CPU backend that need no SIMD.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "cpu/cpu.h"

namespace felloe::cpu {
namespace {

template <class Word>
void copy_words(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count) {
  constexpr int64_t kWidth = sizeof(Word);
  if (from_stride == 0 && to_stride == 1) {
    Word word;
    std::memcpy(&word, from, kWidth);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kWidth, &word, kWidth);
  } else {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_stride * kWidth, from + i * from_stride * kWidth, kWidth);
  }
}

// Operands that are not consecutive pass through buffers small enough to stay in the first-level cache.
void map_row(MapLoop loop, const MapArgs& args, char* const* starts, int64_t count) {
  const int64_t* strides = args.strides[args.rank - 1];
  bool consecutive = true;
  for (int operand = 0; operand < args.operands; ++operand) consecutive &= strides[operand] == 1;
  if (consecutive) return loop(starts[0], starts[1], starts[2], starts[3], count);

  constexpr int64_t kChunk = 512;
  alignas(64) char buffers[kMaxOperands][kChunk * 8];
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t size = smaller(kChunk, count - done);
    const auto address = [&](int operand) {
      return starts[operand] + done * strides[operand] * args.width[operand];
    };
    char* chunks[kMaxOperands] = {};
    for (int operand = 0; operand < args.operands; ++operand) {
      chunks[operand] = strides[operand] == 1 ? address(operand) : buffers[operand];
      const bool already_there = strides[operand] == 1 || (strides[operand] == 0 && done > 0);
      if (operand == 0 || already_there) continue;
      copy_strided(buffers[operand], 1, address(operand), strides[operand], args.width[operand], size);
    }
    loop(chunks[0], chunks[1], chunks[2], chunks[3], size);
    if (strides[0] != 1) copy_strided(address(0), strides[0], buffers[0], 1, args.width[0], size);
  }
}

Failure map(int, int functor, DType dtype, const MapArgs& args) {
  const MapLoop loop = loops().map(functor, dtype);
  if (args.rank == 1 && args.size <= kGrain) {
    map_row(loop, args, args.data, args.size);
    return nullptr;
  }
  parallel_for(args.size, 1, [&](int64_t index, int64_t end) {
    const int64_t row_length = args.shape[args.rank - 1];
    for (int64_t count = row_length - index % row_length; index < end; index += count, count = row_length) {
      int64_t offsets[kMaxOperands];
      locate<kMaxOperands>(args, index, offsets);
      char* starts[kMaxOperands] = {};
      for (int operand = 0; operand < args.operands; ++operand) {
        starts[operand] = args.data[operand] + offsets[operand] * args.width[operand];
      }
      map_row(loop, args, starts, smaller(count, end - index));
    }
  });
  return nullptr;
}

Failure reduce(int, int reducer, DType dtype, const ReduceArgs& args) {
  loops().reduce(reducer, dtype, args);
  return nullptr;
}

Failure matmul(int, DType dtype, const MatmulArgs& args) {
  if (!blas_matmul(dtype, args)) loops().matmul(dtype, args);
  return nullptr;
}

Failure softmax(int, DType dtype, const SoftmaxArgs& args) {
  loops().softmax(dtype, args);
  return nullptr;
}

template <int64_t kWidth>
void gather_rows(const void* state, int64_t row, int64_t last) {
  const IndexArgs args = *static_cast<const IndexArgs*>(state);
  char* to = static_cast<char*>(args.selection) + row * args.inner * kWidth;
  for (int64_t group = row / args.count, position = row % args.count; row < last;
       ++row, to += args.inner * kWidth) {
    const char* from = static_cast<const char*>(args.table) + args.table_offset(group, position) * kWidth;
    if (args.inner == 1) {
      std::memcpy(to, from, kWidth);  // One move, as the size is constant.
    } else {
      std::memcpy(to, from, args.inner * kWidth);
    }
    if (++position == args.count) position = 0, ++group;
  }
}

Failure gather(int, DType dtype, const IndexArgs& args) {
  const int width = width_of(dtype);
  run_ranges(args.outer * args.count, args.inner + 2,
             width == 1   ? gather_rows<1>
             : width == 4 ? gather_rows<4>
                          : gather_rows<8>,
             &args);
  return nullptr;
}

template <class T>
void add_rows(const IndexArgs& args) {
  for (int64_t row = 0; row < args.outer * args.count; ++row) {
    T* to = static_cast<T*>(args.table) + args.table_offset(row);
    const T* from = static_cast<const T*>(args.selection) + row * args.inner;
    for (int64_t i = 0; i < args.inner; ++i) to[i] += from[i];
  }
}

Failure scatter_add(int, DType dtype, const IndexArgs& args) {
  (dtype == DType::kFloat32 ? add_rows<float> : add_rows<double>)(args);
  return nullptr;
}

// Aligns by hand, keeping the offset in the byte before: glibc reuses plain blocks far better than aligned
// ones.
void* allocate(int, int64_t bytes) {
  constexpr uintptr_t kAlignment = 64, kPage = 4096;
  constexpr int64_t kWorthHugePages = 4 << 20;
  char* block = static_cast<char*>(std::malloc(bytes + kAlignment));
  if (!block) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(block);
  if (bytes >= kWorthHugePages) madvise(block + (kPage - address % kPage), bytes - kPage, MADV_HUGEPAGE);
  char* data = block + (kAlignment - address % kAlignment);
  data[-1] = static_cast<char>(data - block);
  return data;
}

void release(int, void* data, int64_t) {
  char* bytes = static_cast<char*>(data);
  std::free(bytes - bytes[-1]);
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

void copy_strided(char* to, int64_t to_stride, const char* from, int64_t from_stride, int width,
                  int64_t count) {
  if (width == 4) return copy_words<uint32_t>(to, to_stride, from, from_stride, count);
  if (width == 8) return copy_words<uint64_t>(to, to_stride, from, from_stride, count);
  copy_words<uint8_t>(to, to_stride, from, from_stride, count);
}

}  // namespace felloe::cpu
