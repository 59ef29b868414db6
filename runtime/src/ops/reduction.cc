// Table entries for the reducers of reducers.h. Attributes: keepdims and the axes, or none for every axis.
#include "ops/reduction.h"

#include "core/layout.h"
#include "ops/value.h"

namespace felloe {
namespace {

class AxisSet {
 public:
  AxisSet(Attributes attributes, const Dims& shape) {
    if (attributes.size() == 0) {
      bits_ = (1u << shape.rank()) - 1;
      return;
    }
    for (int64_t given : attributes.from(1)) {
      const int axis = checked_axis(given, shape);
      if (has(axis)) invalid("axes ", attributes.from(1), " name axis ", axis, " twice");
      bits_ |= 1u << axis;
    }
  }
  bool has(int axis) const { return bits_ >> axis & 1; }

  Dims reduce(const Dims& shape, bool keepdims) const {
    Dims result;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (keepdims || !has(axis)) result.push_back(has(axis) ? 1 : shape[axis]);
    }
    return result;
  }

  // The kept axes, then the reduced ones.
  Dims kept_first(int rank, int* kept) const {
    Dims order;
    for (bool reduced : {false, true}) {
      *kept = order.rank();
      for (int axis = 0; axis < rank; ++axis) {
        if (has(axis) == reduced) order.push_back(axis);
      }
    }
    return order;
  }

 private:
  unsigned bits_ = 0;
};

// Describes `moved`, whose first `kept` axes survive, by three strides, if that is possible.
bool describe_rows(const Tensor& moved, int kept, ReduceArgs& args) {
  args.input = moved.data;
  args.length = moved.shape.product(kept, moved.rank());
  if (!merge_axes(moved, kept, moved.rank(), &args.step)) return false;
  for (int split = 0; split <= kept; ++split) {
    if (merge_axes(moved, 0, split, &args.outer_stride) &&
        merge_axes(moved, split, kept, &args.inner_stride)) {
      args.outer = moved.shape.product(0, split);
      args.inner = moved.shape.product(split, kept);
      if (moved.size == 0) args.outer_stride = args.inner_stride = 0;
      return true;
    }
  }
  return false;
}

void run_reduction(int reducer, Tensor& input, const AxisSet& axes, Tensor& output) {
  int kept = 0;
  Ref moved = permuted_view(input, axes.kept_first(input.rank(), &kept));
  ReduceArgs args;
  args.output = output.data;
  if (!describe_rows(*moved, kept, args)) {
    moved = dense(*moved);
    describe_rows(*moved, kept, args);
  }
  const Device& device = *output.device;
  device.check(device.backend->reduce(device.number, reducer, input.dtype, args));
}

template <class R>
constexpr int kReducerNumber = index_in<R>(Reducers{});

template <class R>
void reduction_kernel(const Call& call, Tensor& output) {
  run_reduction(kReducerNumber<R>, call.input(), AxisSet(call.attributes, call.input().shape), output);
}

template <class R, class T>
struct ResultDType {
  static constexpr DType get() { return kDTypeOf<typename R::template Of<T>::Result>; }
};

void infer_reduced_shape(const Call& call, bool needs_elements, Inferred& result) {
  const Dims& shape = call.input().shape;
  const AxisSet axes(call.attributes, shape);
  for (int axis = 0; needs_elements && axis < shape.rank(); ++axis) {
    if (axes.has(axis) && shape[axis] == 0)
      invalid("axis ", axis, " of shape ", shape, " has no elements to choose from");
  }
  result.shape = axes.reduce(shape, call.attributes.size() > 0 && call.attributes[0] != 0);
}

template <class R, bool kNeedsElements>
void infer_reduction(const Call& call, Inferred& result) {
  infer_reduced_shape(call, kNeedsElements, result);
  result.compute_in(enter_domain(R::kDomain, call.input().dtype));
  result.dtype = KernelTable<ResultDType, Reducers>::find(kReducerNumber<R>, result.dtype);
}

Value with_kept_axes(const Backprop& step, const Value& reduced) {
  if (reduced.shape().rank() == 0) return reduced;
  return reduced.reshape(AxisSet(step.attributes, step.shape()).reduce(step.shape(), true));
}

Value sum_gradient(const Backprop& step, int) {
  return with_kept_axes(step, step.g).broadcast_to(step.shape());
}

Value mean_gradient(const Backprop& step, int) {
  const int64_t count = checked_size(step.shape()) / larger(step.g.tensor->size, 1);
  return with_kept_axes(step, step.g / step.g.like(static_cast<double>(count))).broadcast_to(step.shape());
}

// Ties share the gradient.
Value extreme_gradient(const Backprop& step, int) {
  const Value chosen = step.x() == with_kept_axes(step, step.y);
  const Value ties = chosen.apply("sum", step.attributes).cast(step.g.tensor->dtype);
  return with_kept_axes(step, step.g / ties).only_where(chosen);
}

template <class R, bool kNeedsElements>
constexpr Op reduction_entry(decltype(Op::gradient) gradient, unsigned saves,
                             const char* no_gradient = nullptr) {
  return {R::kName, "reduction", 1,          infer_reduction<R, kNeedsElements>, reduction_kernel<R>,
          gradient, saves,       no_gradient};
}

int64_t extreme_of(int reducer, Tensor& integers) {
  const Ref result = allocate({integers.dtype, integers.device, Dims()});
  run_reduction(reducer, integers, AxisSet({}, integers.shape), *result);
  const Ref wide = allocate({DType::kInt64, &cpu_device(), Dims()});
  copy_into(*on_device(*result, cpu_device()), *wide);
  int64_t extreme;
  to_host(*wide, &extreme);
  return extreme;
}

}  // namespace

IntegerRange integer_range(Tensor& integers) {
  return {extreme_of(kReducerNumber<Min>, integers), extreme_of(kReducerNumber<Max>, integers)};
}

Span<Op> reduction_ops() {
  static constexpr Op kOps[] = {
      reduction_entry<Sum, false>(sum_gradient, kSavesNothing),
      reduction_entry<Mean, false>(mean_gradient, kSavesNothing),
      reduction_entry<Max, true>(extreme_gradient, kSavesInputs | kSavesOutput),
      reduction_entry<Min, true>(extreme_gradient, kSavesInputs | kSavesOutput),
      reduction_entry<All, false>(nullptr, kSavesNothing, "its result is bool"),
      reduction_entry<Any, false>(nullptr, kSavesNothing, "its result is bool"),
      reduction_entry<ArgMax, true>(nullptr, kSavesNothing, "its result is an index"),
      reduction_entry<ArgMin, true>(nullptr, kSavesNothing, "its result is an index"),
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
