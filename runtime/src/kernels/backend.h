// What a backend is asked to do. Plain data and function pointers only: this crosses into the GPU library.
// Strides count elements. No call has an empty output.
#pragma once

#include "kernels/scalar.h"

namespace felloe {

constexpr int kMaxOperands = 4;

// An elementwise loop. Operand 0 is the output; a broadcast axis has stride 0. The rank is at least 1.
struct MapArgs {
  int rank;
  int operands;
  int64_t size;
  char* data[kMaxOperands];
  int width[kMaxOperands];
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank][kMaxOperands];
};

// Finds element `index` of the first kCount operands.
template <int kCount>
FL_INLINE void locate(const MapArgs& args, uint64_t index, int64_t* offsets) {
  for (int operand = 0; operand < kCount; ++operand) offsets[operand] = 0;
  FL_KEEP_LOOP
  for (int axis = args.rank - 1; axis >= 0; --axis) {
    // Compilers for GPUs switch to 32-bit division, which is far quicker, when the values allow.
    const auto length = static_cast<uint64_t>(args.shape[axis]);
    const uint64_t rest = axis == 0 ? 0 : index / length;
    const int64_t position = static_cast<int64_t>(index - rest * length);
    for (int operand = 0; operand < kCount; ++operand)
      offsets[operand] += position * args.strides[axis][operand];
    index = rest;
  }
}

// Folds `length` elements into each element of a dense (outer, inner) output.
struct ReduceArgs {
  const void* input;
  void* output;
  int64_t outer, inner, length;
  int64_t outer_stride, inner_stride, step;

  FL_INLINE int64_t start_of(int64_t result) const {
    return result / inner * outer_stride + result % inner * inner_stride;
  }
};

struct Matrices {
  const void* data;
  int64_t batch_stride, row_stride, column_stride;
};

// (batch, m, k) times (batch, k, n) into a dense output.
struct MatmulArgs {
  Matrices a, b;
  void* output;
  int64_t batch, m, n, k;
};

// Over the last axis of dense (rows, length) arrays.
struct SoftmaxArgs {
  const void* input;
  void* output;
  int64_t rows, length;
  bool logarithm;
};

// Pairs a dense (outer, length, inner) table with a dense (outer, count, inner) selection from it.
struct IndexArgs {
  void* table;
  void* selection;
  const int64_t* indices;
  int64_t outer, length, count, inner;

  // Where row `row` of the selection starts in the table. The core has checked the indices, but their memory
  // may be shared with a writer, so they are clamped as well.
  FL_INLINE int64_t table_offset(int64_t row) const { return table_offset(row / count, row % count); }
  FL_INLINE int64_t table_offset(int64_t group, int64_t position) const {
    const int64_t index = indices[position];
    return (group * length + larger(0, smaller(index < 0 ? index + length : index, length - 1))) * inner;
  }
};

// Null, or a static description of what went wrong.
using Failure = const char*;

// `device` numbers the backend's own devices. Work on one device runs in the order in which it was asked for.
struct Backend {
  void* (*allocate)(int device, int64_t bytes);  // null if there is no room
  void (*release)(int device, void* data, int64_t bytes);
  Failure (*upload)(int device, void* to, const void* from, int64_t bytes);
  Failure (*download)(int device, void* to, const void* from, int64_t bytes);
  Failure (*synchronize)(int device);
  Failure (*map)(int device, int functor, DType dtype, const MapArgs& args);
  Failure (*reduce)(int device, int reducer, DType dtype, const ReduceArgs& args);
  Failure (*matmul)(int device, DType dtype, const MatmulArgs& args);
  Failure (*softmax)(int device, DType dtype, const SoftmaxArgs& args);
  Failure (*gather)(int device, DType dtype, const IndexArgs& args);
  Failure (*scatter_add)(int device, DType dtype, const IndexArgs& args);
};

// What the GPU library's one export returns.
struct GpuLibrary {
  uint64_t interface;  // kGpuInterface: the two libraries must come from one source tree
  int dlpack_device_type;
  Failure (*count_devices)(int* count);
  Failure (*memory_bytes)(int device, int64_t* bytes);
  Backend backend;
};

}  // namespace felloe
