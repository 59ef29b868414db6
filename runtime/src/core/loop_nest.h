// Works out the loops that visit tensors together, in the order in which they lie in memory.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "core/layout.h"

namespace felloe {

// Appends an axis, or merges it into the one before if every operand walks the two as one.
template <int kCapacity>
void append_axis(LoopNest<kCapacity>& nest, int64_t length, const int64_t* strides) {
  bool merges = nest.rank > 0;
  for (int operand = 0; merges && operand < nest.operands; ++operand)
    merges = nest.strides[nest.rank - 1][operand] == strides[operand] * length;
  if (!merges) nest.shape[nest.rank++] = 1;
  nest.shape[nest.rank - 1] *= length;
  std::copy_n(strides, nest.operands, nest.strides[nest.rank - 1]);
}

// If an operand is consecutive along some outer axis, moves that axis next to the innermost, where a tile of
// the two can be transposed in the cache.
template <int kCapacity>
void pair_transposed_axes(LoopNest<kCapacity>& nest) {
  const int inner = nest.rank - 1;
  for (int operand = 0; operand < nest.operands; ++operand) {
    for (int axis = 0; axis < inner - 1 && std::abs(nest.strides[inner][operand]) > 1; ++axis) {
      if (nest.strides[axis][operand] != 1) continue;
      std::swap(nest.shape[axis], nest.shape[inner - 1]);
      std::swap_ranges(nest.strides[axis], nest.strides[axis] + nest.operands, nest.strides[inner - 1]);
      return;
    }
  }
}

// The first operand is an output that is not empty, and the others broadcast to it.
template <int kCapacity>
void describe_loops(Inputs operands, LoopNest<kCapacity>& nest) {
  const Tensor& output = *operands[0];
  nest.rank = 1;
  nest.operands = operands.size();
  nest.shape[0] = nest.size = output.size;
  bool flat = true;
  for (int operand = 0; operand < nest.operands; ++operand) {
    const Tensor& tensor = *operands[operand];
    nest.data[operand] = tensor.data;
    nest.width[operand] = width_of(tensor.dtype);
    nest.strides[0][operand] = tensor.size == output.size;
    flat &= tensor.size == 1 || (tensor.dense && tensor.size == output.size);
  }
  if (flat) return;
  nest.rank = 0;
  for (int64_t axis : axes_by_stride(output)) {
    if (output.shape[axis] == 1) continue;
    int64_t strides[kCapacity];
    for (int operand = 0; operand < nest.operands; ++operand)
      strides[operand] = broadcast_stride(*operands[operand], output.rank(), axis);
    append_axis(nest, output.shape[axis], strides);
  }
  pair_transposed_axes(nest);
}

// Axes [first, last) of one tensor, in their own order.
inline void describe_axes(const Tensor& tensor, int first, int last, LoopNest<1>& nest) {
  nest.rank = 0;
  nest.operands = 1;
  nest.size = tensor.shape.product(first, last);
  for (int axis = first; axis < last; ++axis) {
    const int64_t stride = tensor.strides[axis];
    if (tensor.shape[axis] != 1) append_axis(nest, tensor.shape[axis], &stride);
  }
  const int64_t unit = 1;
  if (nest.rank == 0) append_axis(nest, 1, &unit);
}

}  // namespace felloe
