// The CPU backend: loops compiled for each instruction set, the threads that share them out, and BLAS.
#pragma once

#include "kernels/backend.h"

namespace felloe::cpu {

extern const Backend kBackend;

// Applies a functor to `count` consecutive elements of as many operands as it has. The output may be an
// input that is as wide.
using MapLoop = void (*)(void* output, const void* a, const void* b, const void* c, int64_t count);

// Rows and columns in memory. Strides count elements.
struct Rectangle {
  char* data;
  int64_t row_stride, column_stride;
};

// Over the last axis of dense (rows, length) arrays.
struct StandardizeArgs {
  const void *input, *epsilon;
  void* output;
  int64_t rows, length;
};

// An (m, n) output is `activation(a @ b + bias)`. Each row of it and of `a` is consecutive, and `b` was
// packed. The bias and the activation may be null.
struct PackedProductArgs {
  const void* a;
  int64_t a_row_stride;
  const void *packed, *bias;
  MapLoop activation;
  void* output;
  int64_t output_row_stride;
  int64_t m, n, k;
};

// Products with a floating matrix that is used many times, and so is rearranged once.
struct PackedLoops {
  int64_t (*packed_size)(int64_t k, int64_t n);  // In elements.
  void (*pack)(const Matrices& b, int64_t k, int64_t n, void* packed);
  void (*multiply)(const PackedProductArgs& args);
};

// One head of `softmax(scale * query @ key + bias) @ value` in float32, where the query is (m, depth), the
// key (depth, n) and the value (n, width). Each row of the query, the bias and the output is consecutive.
struct AttentionArgs {
  Matrices query, key, value;
  Matrices bias;  // Its data may be null.
  float scale;
  float* output;
  int64_t output_row_stride;
  int64_t m, n, depth, width;
};

struct Loops {
  const char* instruction_set;
  MapLoop (*map)(int functor, DType dtype);
  void (*copy)(Rectangle to, Rectangle from, int width, int64_t rows, int64_t columns);
  void (*reduce)(int reducer, DType dtype, const ReduceArgs& args);
  void (*matmul)(DType dtype, const MatmulArgs& args);
  bool (*matmul_beats_blas)(const MatmulArgs& args);
  void (*softmax)(DType dtype, const SoftmaxArgs& args);
  void (*standardize)(DType dtype, const StandardizeArgs& args);
  PackedLoops packed_float32, packed_float64;
  // The first gives the number of floats of scratch memory that the second needs.
  int64_t (*attention_scratch)(const AttentionArgs& args);
  void (*attention)(const AttentionArgs& args, float* scratch);
  // Each sorts in place, and needs scratch memory for kSortPadding more keys than there are.
  void (*sort_int32)(int32_t* keys, int64_t count, int32_t* scratch);
  void (*sort_int64)(int64_t* keys, int64_t count, int64_t* scratch);
};

constexpr int64_t kSortPadding = 8;

extern const Loops kBaselineLoops;
extern const Loops kAvx2Loops;
extern const Loops kAvx512Loops;
// The best that this processor runs.
const Loops& loops();

Failure allocate(int device, int64_t bytes, void** data);
void release(int device, void* data, int64_t bytes);

// Returns false, having done nothing, if BLAS is absent or is not the best for this product.
bool blas_matmul(DType dtype, const MatmulArgs& args);

int thread_count();
void set_thread_count(int count);

// About the number of cheap elementwise steps that repay waking another thread.
constexpr int64_t kGrain = 32768;

using RangeTask = void (*)(const void* state, int64_t begin, int64_t end);
// Covers [0, count) with ranges, on several threads if the items' total cost is worth it. Tasks must not
// throw.
void run_ranges(int64_t count, int64_t cost_per_item, RangeTask task, const void* state);

template <class Task>
void parallel_for(int64_t count, int64_t cost_per_item, const Task& task) {
  const RangeTask call = [](const void* state, int64_t begin, int64_t end) {
    (*static_cast<const Task*>(state))(begin, end);
  };
  run_ranges(count, cost_per_item, call, &task);
}

}  // namespace felloe::cpu
