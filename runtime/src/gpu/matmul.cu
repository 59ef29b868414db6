// A tiled matrix product. A block of 16 x 16 threads computes one tile of the output, each thread a square of
// it in registers, from slabs of the operands in shared memory. The next slab is fetched while this one is
// multiplied.
#include "gpu/kernels.h"
#include "kernels/functors.h"

namespace felloe::gpu {
namespace {

constexpr int kThreadsPerSide = 16;
constexpr int kSlabDepth = 8;
// A thread's rows and columns come in runs of four, which it reads from shared memory at once.
constexpr int kRun = 4;
static_assert(kThreadsPerSide * kThreadsPerSide == kBlockSize);

// A tile's rows of a, or its columns of b: `lines` of them exist, each `depth` long.
template <class T, int kPerThread>
struct Slab {
  static constexpr int kTile = kThreadsPerSide * kPerThread;
  static constexpr int kLoads = kTile * kSlabDepth / kBlockSize;
  // The padding spreads a transposing store over the banks.
  using Shared = Pack<T, kRun>[kSlabDepth][kTile / kRun + 1];

  const T* data;
  int64_t line_stride, depth_stride, lines, depth;
  T fetched[kLoads];

  // Neighbouring threads follow whichever direction is consecutive in memory.
  __device__ void position(int load, int& line, int& level) const {
    const int index = load * kBlockSize + threadIdx.x;
    line = depth_stride == 1 ? index / kSlabDepth : index % kTile;
    level = depth_stride == 1 ? index % kSlabDepth : index / kTile;
  }

  __device__ void fetch(int64_t start) {
#pragma unroll
    for (int load = 0, line, level; load < kLoads; ++load) {
      position(load, line, level);
      fetched[load] = line < lines && start + level < depth
                          ? data[line * line_stride + (start + level) * depth_stride]
                          : T(0);
    }
  }

  __device__ void store(Shared& shared) const {
#pragma unroll
    for (int load = 0, line, level; load < kLoads; ++load) {
      position(load, line, level);
      shared[level][line / kRun].items[line % kRun] = fetched[load];
    }
  }
};

// The line of the tile that holds item `item` of the thread at `place` along one side.
__device__ inline int line_of(int place, int item) {
  return (item / kRun * kThreadsPerSide + place) * kRun + item % kRun;
}

template <class T, int kPerThread>
__device__ void multiply_tile(const MatmulArgs& args, int64_t batch, int64_t top, int64_t left) {
  using Operand = Slab<T, kPerThread>;
  // Integer products are rare, and not worth the compile time.
  constexpr int kUnrolledLevels = kIsFloat<T> ? kSlabDepth : 1;
  __shared__ typename Operand::Shared shared_a, shared_b;
  Operand a = {static_cast<const T*>(args.a.data) + batch * args.a.batch_stride + top * args.a.row_stride,
               args.a.row_stride,
               args.a.column_stride,
               args.m - top,
               args.k,
               {}};
  Operand b = {static_cast<const T*>(args.b.data) + batch * args.b.batch_stride + left * args.b.column_stride,
               args.b.column_stride,
               args.b.row_stride,
               args.n - left,
               args.k,
               {}};
  const int y = threadIdx.x / kThreadsPerSide, x = threadIdx.x % kThreadsPerSide;
  T sums[kPerThread][kPerThread] = {};

  a.fetch(0);
  b.fetch(0);
  FL_KEEP_LOOP
  for (int64_t start = 0; start < args.k; start += kSlabDepth) {
    a.store(shared_a);
    b.store(shared_b);
    __syncthreads();
    a.fetch(start + kSlabDepth);
    b.fetch(start + kSlabDepth);
#pragma unroll kUnrolledLevels
    for (int level = 0; level < kSlabDepth; ++level) {
      Pack<T, kRun> rows[kPerThread / kRun], columns[kPerThread / kRun];
#pragma unroll
      for (int run = 0; run < kPerThread / kRun; ++run) {
        rows[run] = shared_a[level][run * kThreadsPerSide + y];
        columns[run] = shared_b[level][run * kThreadsPerSide + x];
      }
#pragma unroll
      for (int cell = 0; cell < kPerThread * kPerThread; ++cell) {
        const int i = cell / kPerThread, j = cell % kPerThread;
        sums[i][j] = Add::apply(
            sums[i][j], Multiply::apply(rows[i / kRun].items[i % kRun], columns[j / kRun].items[j % kRun]));
      }
    }
    __syncthreads();
  }

  T* output = static_cast<T*>(args.output) + (batch * args.m + top) * args.n + left;
#pragma unroll
  for (int cell = 0; cell < kPerThread * kPerThread; ++cell) {
    const int i = cell / kPerThread, j = cell % kPerThread;
    if (line_of(y, i) < a.lines && line_of(x, j) < b.lines)
      output[line_of(y, i) * args.n + line_of(x, j)] = sums[i][j];
  }
}

// With several blocks along y, each takes a part of the depth and writes a whole output of partial sums.
template <class T, int kPerThread>
__global__ void __launch_bounds__(kBlockSize) multiply_tiles(MatmulArgs args, int64_t down, int64_t across) {
  constexpr int kTile = kThreadsPerSide * kPerThread;
  const int64_t part = divide_up(args.k, gridDim.y), start = smaller(blockIdx.y * part, args.k);
  args.a.data = static_cast<const T*>(args.a.data) + start * args.a.column_stride;
  args.b.data = static_cast<const T*>(args.b.data) + start * args.b.row_stride;
  args.output = static_cast<T*>(args.output) + blockIdx.y * args.batch * args.m * args.n;
  args.k = smaller(part, args.k - start);
  FL_KEEP_LOOP
  for (int64_t tile = blockIdx.x; tile < args.batch * down * across; tile += gridDim.x) {
    multiply_tile<T, kPerThread>(args, tile / across / down, tile / across % down * kTile,
                                 tile % across * kTile);
  }
}

// For a few long dot products, of which a tile would hold little but zeros. blockIdx.y is the element of the
// output, and every thread writes a partial sum of it.
template <class T>
__global__ void __launch_bounds__(kBlockSize) multiply_lines(MatmulArgs args) {
  const int64_t batch = blockIdx.y / args.n / args.m, row = blockIdx.y / args.n % args.m,
                column = blockIdx.y % args.n;
  const T* a = static_cast<const T*>(args.a.data) + batch * args.a.batch_stride + row * args.a.row_stride;
  const T* b =
      static_cast<const T*>(args.b.data) + batch * args.b.batch_stride + column * args.b.column_stride;
  T sum = 0;
  for (int64_t level = thread_in_grid(); level < args.k; level += threads_in_grid())
    sum += a[level * args.a.column_stride] * b[level * args.b.row_stride];
  static_cast<T*>(args.output)[blockIdx.y * threads_in_grid() + thread_in_grid()] = sum;
}

// Has `launch` write `parts` partial sums for each element of the output, and adds them up.
template <class T, class Launch>
void sum_parts(Queue& queue, MatmulArgs args, int64_t parts, bool parts_are_neighbours, Launch launch) {
  const int64_t size = args.batch * args.m * args.n;
  const Workspace partials(queue, size * parts * sizeof(T));
  const ReduceArgs sums = {partials.data,
                           args.output,
                           1,
                           size,
                           parts,
                           0,
                           parts_are_neighbours ? parts : 1,
                           parts_are_neighbours ? 1 : size};
  args.output = partials.data;
  launch(args);
  if (!queue.failure) queue.failure = reduce(queue.device, index_in<Sum>(Reducers{}), kDTypeOf<T>, sums);
}

template <class T, int kPerThread>
void launch_tiles(Queue& queue, const MatmulArgs& args) {
  const int64_t down = divide_up(args.m, kThreadsPerSide * kPerThread),
                across = divide_up(args.n, kThreadsPerSide * kPerThread);
  const unsigned blocks = queue.blocks_for(args.batch * down * across, 1);
  // A deep product with a small output is split along its depth, so that it fills the device.
  if constexpr (kIsFloat<T>) {
    constexpr int64_t kFewElements = 64, kLeastDepth = 256;
    const int64_t size = args.batch * args.m * args.n;
    if (size <= kFewElements && args.k >= 4 * kBlockSize) {
      const int64_t shares = smaller(divide_up(queue.resident_blocks, size), args.k / (4 * kBlockSize));
      return sum_parts<T>(queue, args, shares * kBlockSize, true, [&](const MatmulArgs& partial) {
        queue.launch(multiply_lines<T>, dim3(shares, size), partial);
      });
    }
    if (const int64_t parts = smaller(queue.resident_blocks / 2 / blocks, args.k / kLeastDepth); parts > 1) {
      return sum_parts<T>(queue, args, parts, false, [&](const MatmulArgs& partial) {
        queue.launch(multiply_tiles<T, kPerThread>, dim3(blocks, parts), partial, down, across);
      });
    }
  }
  queue.launch(multiply_tiles<T, kPerThread>, blocks, args, down, across);
}

template <class, class T>
struct MatmulEntry {
  static constexpr auto get() { return &launch_tiles<T, kRun>; }
};

}  // namespace

Failure matmul(int device, DType dtype, const MatmulArgs& args) {
  constexpr int kLargeTile = kThreadsPerSide * 2 * kRun;
  Queue queue(device);
  if (blas_matmul(queue, dtype, args)) return queue.failure;
  // Large tiles reuse each load twice as often, but pay only if there is one for every multiprocessor.
  const int64_t large_tiles = args.batch * (args.m / kLargeTile) * (args.n / kLargeTile);
  if (dtype == DType::kFloat32 && large_tiles * kBlocksPerMultiprocessor >= queue.resident_blocks) {
    launch_tiles<float, 2 * kRun>(queue, args);
  } else {
    KernelTable<MatmulEntry, List<void>>::find(0, dtype)(queue, args);
  }
  return queue.failure;
}

}  // namespace felloe::gpu
