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

struct Loops {
  const char* instruction_set;
  MapLoop (*map)(int functor, DType dtype);
  void (*copy)(Rectangle to, Rectangle from, int width, int64_t rows, int64_t columns);
  void (*reduce)(int reducer, DType dtype, const ReduceArgs& args);
  void (*matmul)(DType dtype, const MatmulArgs& args);
  bool (*matmul_beats_blas)(const MatmulArgs& args);
  void (*softmax)(DType dtype, const SoftmaxArgs& args);
};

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
