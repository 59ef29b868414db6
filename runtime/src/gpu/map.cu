// Elementwise kernels, and gather and scatter.
#include "gpu/kernels.h"
#include "kernels/functors.h"

namespace felloe::gpu {
namespace {

// Operands that are dense and aligned, or a single element that every position shares.
struct FlatArgs {
  int64_t packs;
  char* data[kMaxOperands];
  uint64_t scalars[kMaxOperands];
  bool shared[kMaxOperands];
};

template <class T, class Args>
__device__ T input_at(const Args& args, int operand, int64_t offset) {
  if (args.data[operand]) return reinterpret_cast<const T*>(args.data[operand])[offset];
  const uint64_t bits = args.scalars[operand];
  T scalar;
  memcpy(&scalar, &bits, sizeof scalar);
  return scalar;
}

template <class T, int kCount>
__device__ Pack<T, kCount> load(const FlatArgs& args, int operand, int64_t index) {
  if (!args.shared[operand]) return reinterpret_cast<const Pack<T, kCount>*>(args.data[operand])[index];
  Pack<T, kCount> pack;
  for (T& item : pack.items) item = input_at<T>(args, operand, 0);
  return pack;
}

template <class F, class T, int kCount>
__global__ void __launch_bounds__(kBlockSize) map_packs(FlatArgs args) {
  using Result = Pack<MapResult<F, T>, kCount>;
  FL_KEEP_LOOP
  for (int64_t index = thread_in_grid(); index < args.packs; index += threads_in_grid()) {
    const auto a = load<FirstOperand<F, T>, kCount>(args, 1, index);
    const auto b = F::kArity > 1 ? load<T, kCount>(args, 2, index) : Pack<T, kCount>();
    const auto c = F::kArity > 2 ? load<T, kCount>(args, 3, index) : Pack<T, kCount>();
    Result result;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      result.items[i] = apply_functor<F, T>(a.items[i], b.items[i], c.items[i]);
    reinterpret_cast<Result*>(args.data[0])[index] = result;
  }
}

// Any strides, from element `first` on. Neighbouring threads take neighbouring elements of the output.
template <class F, class T>
__global__ void __launch_bounds__(kBlockSize) map_strided(MapArgs args, int64_t first) {
  FL_KEEP_LOOP
  for (int64_t index = first + thread_in_grid(); index < args.size; index += threads_in_grid()) {
    int64_t offsets[kMaxOperands];
    locate(args, F::kArity + 1, index, offsets);
    reinterpret_cast<MapResult<F, T>*>(args.data[0])[offsets[0]] =
        apply_functor<F, T>(input_at<FirstOperand<F, T>>(args, 1, offsets[1]),
                            F::kArity > 1 ? input_at<T>(args, 2, offsets[2]) : T(),
                            F::kArity > 2 ? input_at<T>(args, 3, offsets[3]) : T());
  }
}

struct MapKernels {
  void (*packed)(FlatArgs);
  void (*strided)(MapArgs, int64_t);
  int pack_size;
};

template <class F, class T>
struct MapEntry {
  static constexpr MapKernels get() {
    if constexpr (!contains(F::kDomain, kDTypeOf<T>)) {
      return {};
    } else if constexpr (F::kKeepsIntegers && !kIsFloat<T>) {
      return MapEntry<CastTo<T>, T>::get();
    } else if constexpr (F::kCostly || !std::is_same_v<T, float>) {
      // Each kernel is compiled for every architecture, so only the commonest work has a second one.
      return {nullptr, map_strided<F, T>, 1};
    } else {
      // 16 bytes is the widest load.
      constexpr int kCount = sizeof(MapResult<F, T>) == 8 ? 2 : 4;
      return {map_packs<F, T, kCount>, map_strided<F, T>, kCount};
    }
  }
};

bool as_packs(const MapArgs& args, int pack_size, FlatArgs& flat) {
  flat.packs = args.size / pack_size;
  for (int operand = 0; operand < args.operands; ++operand) {
    const int64_t stride = args.strides[0][operand];
    const bool aligned =
        reinterpret_cast<uintptr_t>(args.data[operand]) % (pack_size * args.width[operand]) == 0;
    if (stride != 0 && !(stride == 1 && aligned)) return false;
    flat.data[operand] = args.data[operand];
    if (!args.data[operand]) flat.scalars[operand] = args.scalars[operand];
    flat.shared[operand] = stride == 0;
  }
  return true;
}

template <class T, bool kScatter>
__global__ void __launch_bounds__(kBlockSize) move_indexed(IndexArgs args) {
  const int64_t size = args.outer.size * args.count * args.inner.size;
  for (int64_t index = thread_in_grid(); index < size; index += threads_in_grid()) {
    T* entry = static_cast<T*>(args.table) + args.table_offset(index / args.inner.size) +
               args.offset_in(args.inner, index % args.inner.size);
    T* selected = static_cast<T*>(args.selection) + index;
    if constexpr (kScatter) {
      atomicAdd(entry, *selected);
    } else {
      *selected = *entry;
    }
  }
}

Failure launch_indexed(int device, void (*kernel)(IndexArgs), const IndexArgs& args) {
  Queue queue(device);
  queue.launch(kernel, queue.blocks_for(args.outer.size * args.count * args.inner.size), args);
  return queue.failure;
}

}  // namespace

Failure map(int device, int functor, DType dtype, const MapArgs& args) {
  // Below this a second launch, for the elements that fill no pack, costs more than packs save.
  constexpr int64_t kWorthPacking = 1024;
  const MapKernels kernels = KernelTable<MapEntry, MapFunctors>::find(functor, dtype);
  Queue queue(device);
  FlatArgs flat = {};
  int64_t done = 0;
  if (kernels.packed && args.rank == 1 && args.size >= kWorthPacking &&
      as_packs(args, kernels.pack_size, flat)) {
    queue.launch(kernels.packed, queue.blocks_for(flat.packs), flat);
    done = flat.packs * kernels.pack_size;
  }
  if (done < args.size) queue.launch(kernels.strided, queue.blocks_for(args.size - done), args, done);
  return queue.failure;
}

Failure gather(int device, DType dtype, const IndexArgs& args) {
  if (width_of(dtype) == 1) return launch_indexed(device, move_indexed<uint8_t, false>, args);
  if (width_of(dtype) == 4) return launch_indexed(device, move_indexed<uint32_t, false>, args);
  return launch_indexed(device, move_indexed<uint64_t, false>, args);
}

Failure scatter_add(int device, DType dtype, const IndexArgs& args) {
  if (dtype == DType::kFloat32) return launch_indexed(device, move_indexed<float, true>, args);
  return launch_indexed(device, move_indexed<double, true>, args);
}

}  // namespace felloe::gpu
