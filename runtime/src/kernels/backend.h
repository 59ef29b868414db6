// What a backend is asked to do. Plain data and function pointers only: this crosses into the GPU library.
// Strides count elements. No call has an empty output.
#pragma once

#include "kernels/scalar.h"

namespace felloe {

constexpr int kMaxOperands = 4;

// An elementwise loop. Outputs come first; a broadcast axis has stride 0. The rank is at least 1.
template <int kCapacity>
struct LoopNest {
  int rank;
  int operands;
  int64_t size;
  char* data[kCapacity];
  int width[kCapacity];
  int64_t shape[kMaxRank];
  int64_t strides[kMaxRank][kCapacity];
};

// The loop of one functor, which has one output.
struct MapArgs : LoopNest<kMaxOperands> {
  // On a GPU, an input whose data is null is a scalar that travels here, and so needs no memory or launch.
  uint64_t scalars[kMaxOperands];
};

// Finds element `index` of the first `count` operands.
template <int kCapacity>
FL_INLINE void locate(const LoopNest<kCapacity>& nest, int count, uint64_t index, int64_t* offsets) {
  for (int operand = 0; operand < count; ++operand) offsets[operand] = 0;
  FL_KEEP_LOOP
  for (int axis = nest.rank - 1; axis >= 0; --axis) {
    // Compilers for GPUs switch to 32-bit division, which is far quicker, when the values allow.
    const auto length = static_cast<uint64_t>(nest.shape[axis]);
    const uint64_t rest = axis == 0 ? 0 : index / length;
    const int64_t position = static_cast<int64_t>(index - rest * length);
    for (int operand = 0; operand < count; ++operand)
      offsets[operand] += position * nest.strides[axis][operand];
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

// Pairs an (outer..., length, inner...) table with a dense (outer..., count, inner...) selection from it.
struct IndexArgs {
  void* table;
  void* selection;
  const int64_t* indices;
  int64_t count, length, step;
  LoopNest<1> outer, inner;

  static FL_INLINE int64_t offset_in(const LoopNest<1>& axes, int64_t index) {
    int64_t offset;
    locate(axes, 1, index, &offset);
    return offset;
  }
  // The core has checked the indices, but their memory may be shared with a writer, so they are clamped too.
  FL_INLINE int64_t offset_of_index(int64_t position) const {
    const int64_t index = indices[position];
    return larger(0, smaller(index < 0 ? index + length : index, length - 1)) * step;
  }
  // Where row `row` of the selection starts in the table.
  FL_INLINE int64_t table_offset(int64_t row) const {
    return offset_in(outer, row / count) + offset_of_index(row % count);
  }
};

// Null, or a static description of what went wrong.
using Failure = const char*;

// `device` numbers the backend's own devices. Work on one device runs in the order in which it was asked for.
struct Backend {
  // Having no room is not a failure: it leaves `data` null.
  Failure (*allocate)(int device, int64_t bytes, void** data);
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
