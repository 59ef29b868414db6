// Reductions and softmax. A group of threads shares each row: one thread, part of a warp, a warp or the whole
// block.
#include "gpu/kernels.h"
#include "kernels/functors.h"

namespace felloe::gpu {
namespace {

template <class State>
__device__ State shuffle_xor(State state, int lanes) {
  int words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof state);
  for (int& word : words) word = FL_SHUFFLE_XOR(word, lanes);
  memcpy(&state, words, sizeof state);
  return state;
}

// Gives every thread of a group the group's total. All threads of the block must call it together.
template <class Of, class State>
__device__ State combine_group(State state, int group) {
  FL_KEEP_LOOP
  for (int lanes = (group < warpSize ? group : warpSize) / 2; lanes > 0; lanes /= 2) {
    state = Of::combine(state, shuffle_xor(state, lanes));
  }
  if (group <= warpSize) return state;

  constexpr int kNarrowestWarp = 32;
  __shared__ State warps[kBlockSize / kNarrowestWarp];
  if (threadIdx.x % warpSize == 0) warps[threadIdx.x / warpSize] = state;
  __syncthreads();
  state = warps[0];
  FL_KEEP_LOOP
  for (int warp = 1; warp < kBlockSize / warpSize; ++warp) state = Of::combine(state, warps[warp]);
  __syncthreads();  // Before the next call overwrites them.
  return state;
}

// The smallest group that covers a row, or the block if each of a warp's threads would have much to do.
int group_for(int64_t length, const Queue& queue) {
  if (length >= 4 * kBlockSize) return kBlockSize;
  int group = 1;
  while (group < length && group < queue.warp_width) group *= 2;
  return group;
}

// This thread's share of a row: elements first, first + stride and so on, or the packs with those numbers.
template <class Of, class T>
__device__ typename Of::State fold_share(const T* row, int64_t step, int64_t length, int64_t first,
                                         int64_t stride) {
  typename Of::State state = Of::identity();
  int64_t done = 0;
  if constexpr (kIsFloat<T>) {
    constexpr int kCount = 16 / sizeof(T);
    if (step == 1 && reinterpret_cast<uintptr_t>(row) % 16 == 0) {
      FL_KEEP_LOOP
      for (int64_t index = first; index < length / kCount; index += stride) {
        const auto pack = reinterpret_cast<const Pack<T, kCount>*>(row)[index];
#pragma unroll
        for (int i = 0; i < kCount; ++i)
          state = Of::combine(state, Of::lift(pack.items[i], index * kCount + i));
      }
      done = length / kCount * kCount;
    }
  }
  FL_KEEP_LOOP
  for (int64_t index = done + first; index < length; index += stride) {
    state = Of::combine(state, Of::lift(row[index * step], index));
  }
  return state;
}

// Few, long rows are split among gridDim.y blocks, which leave partial states for a second launch to merge.
struct ReducePass {
  int group;
  void* partials;
  int splits_to_merge;  // 0 in the first launch
};

template <class Of, class T>
__global__ void __launch_bounds__(kBlockSize) reduce_rows(ReduceArgs args, ReducePass pass) {
  using State = typename Of::State;
  State* partials = static_cast<State*>(pass.partials);
  const int64_t rows = args.outer * args.inner;
  const int rows_per_block = kBlockSize / pass.group, lane = threadIdx.x % pass.group;
  FL_KEEP_LOOP
  for (int64_t first = int64_t{blockIdx.x} * rows_per_block; first < rows;
       first += int64_t{gridDim.x} * rows_per_block) {
    const int64_t row = first + threadIdx.x / pass.group;
    State state = Of::identity();
    if (row < rows && pass.splits_to_merge == 0) {
      state = fold_share<Of>(static_cast<const T*>(args.input) + args.start_of(row), args.step, args.length,
                             blockIdx.y * pass.group + lane, gridDim.y * pass.group);
    }
    FL_KEEP_LOOP
    for (int split = lane; row < rows && split < pass.splits_to_merge; split += pass.group) {
      state = Of::combine(state, partials[split * rows + row]);
    }
    state = combine_group<Of>(state, pass.group);
    if (row >= rows || lane != 0) continue;
    if (gridDim.y > 1) {
      partials[blockIdx.y * rows + row] = state;
    } else {
      static_cast<typename Of::Result*>(args.output)[row] = Of::finish(state, args.length);
    }
  }
}

struct ReduceKernel {
  void (*kernel)(ReduceArgs, ReducePass);
  int64_t state_bytes;
};

template <class R, class T>
struct ReduceEntry {
  static constexpr ReduceKernel get() {
    if constexpr (contains(R::kDomain, kDTypeOf<T>)) {
      using Of = typename R::template Of<T>;
      return {reduce_rows<Of, T>, sizeof(typename Of::State)};
    } else {
      return {};
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kBlockSize) softmax_rows(SoftmaxArgs args, int group) {
  const int rows_per_block = kBlockSize / group, lane = threadIdx.x % group;
  for (int64_t first = int64_t{blockIdx.x} * rows_per_block; first < args.rows;
       first += int64_t{gridDim.x} * rows_per_block) {
    const int64_t row = first + threadIdx.x / group;
    // Threads past the last row have nothing to read, but must still take part in the shuffles.
    const int64_t length = row < args.rows ? args.length : 0;
    const T* x = static_cast<const T*>(args.input) + row * length;
    T* y = static_cast<T*>(args.output) + row * length;

    const T highest = combine_group<Max::Of<T>>(fold_share<Max::Of<T>>(x, 1, length, lane, group), group);
    T total = 0;
    FL_KEEP_LOOP
    for (int64_t i = lane; i < length; i += group) total += Exp::apply(x[i] - highest);
    total = combine_group<Sum::Of<T>>(total, group);
    const T shift = Log::apply(total);
    FL_KEEP_LOOP
    for (int64_t i = lane; i < length; i += group) {
      y[i] = args.logarithm ? x[i] - highest - shift : Exp::apply(x[i] - highest) / total;
    }
  }
}

}  // namespace

Failure reduce(int device, int reducer, DType dtype, const ReduceArgs& args) {
  constexpr int64_t kLeastPerThread = 16;
  const ReduceKernel entry = KernelTable<ReduceEntry, Reducers>::find(reducer, dtype);
  Queue queue(device);
  const int64_t rows = args.outer * args.inner;
  // Where neighbouring rows are neighbours in memory, a thread for each reads them coalesced.
  const bool columns = args.inner >= queue.warp_width && args.inner_stride == 1 && args.step != 1;
  const int group = columns ? 1 : group_for(args.length, queue);
  const unsigned blocks = queue.blocks_for(rows, kBlockSize / group);
  const int splits =
      static_cast<int>(smaller(queue.resident_blocks / blocks, args.length / (group * kLeastPerThread)));
  if (splits <= 1) {
    queue.launch(entry.kernel, blocks, args, ReducePass{group, nullptr, 0});
    return queue.failure;
  }
  const Workspace partials(queue, rows * splits * entry.state_bytes);
  queue.launch(entry.kernel, dim3(blocks, splits), args, ReducePass{group, partials.data, 0});
  const int merging_group = group_for(splits, queue);
  queue.launch(entry.kernel, queue.blocks_for(rows, kBlockSize / merging_group), args,
               ReducePass{merging_group, partials.data, splits});
  return queue.failure;
}

Failure softmax(int device, DType dtype, const SoftmaxArgs& args) {
  Queue queue(device);
  const int group = group_for(args.length, queue);
  void (*kernel)(SoftmaxArgs, int) = softmax_rows<double>;
  if (dtype == DType::kFloat32) kernel = softmax_rows<float>;
  queue.launch(kernel, queue.blocks_for(args.rows, kBlockSize / group), args, group);
  return queue.failure;
}

}  // namespace felloe::gpu
