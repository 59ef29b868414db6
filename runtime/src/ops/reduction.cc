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
  AxisSet() = default;
  void add(int axis) { bits_ |= 1u << axis; }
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

template <class R>
constexpr int kReducerNumber = index_in<R>(Reducers{});

// A position counts through the axes in their own order, so they cannot be reordered or taken in turns.
bool gives_position(int reducer) {
  return reducer == kReducerNumber<ArgMax> || reducer == kReducerNumber<ArgMin>;
}

// The axes that are reduced by one pass over `input`: the longest run of them that can be walked as one.
AxisSet longest_run(const Tensor& input, const AxisSet& axes) {
  AxisSet best;
  int64_t most = 0, stride;
  for (int first = 0; first < input.rank(); ++first) {
    AxisSet run;
    for (int last = first;
         last < input.rank() && axes.has(last) && merge_axes(input, first, last + 1, &stride); ++last) {
      run.add(last);
      if (input.shape.product(first, last + 1) < most) continue;
      most = input.shape.product(first, last + 1);
      best = run;
    }
  }
  return best;
}

// Reduces the axes in the order given, into a dense output.
void reduce_in_order(int reducer, Tensor& input, const AxisSet& axes, Tensor& output) {
  int kept = 0;
  Ref moved = permuted_view(input, axes.kept_first(input.rank(), &kept));
  ReduceArgs args;
  args.output = output.data;
  if (!describe_rows(*moved, kept, args)) {
    if (int64_t step; !gives_position(reducer) && !merge_axes(*moved, kept, moved->rank(), &step)) {
      // Two passes, of which the second is small, cost less than a copy that brings the axes together.
      const AxisSet first = longest_run(input, axes);
      const Ref partial = allocate({output.dtype, output.device, first.reduce(input.shape, true)});
      reduce_in_order(reducer, input, first, *partial);
      return reduce_in_order(reducer, *partial, axes, output);
    }
    moved = dense(*moved);
    describe_rows(*moved, kept, args);
  }
  const Device& device = *output.device;
  device.check(device.backend->reduce(device.number, reducer, input.dtype, args));
}

// Reads the input in the order in which it lies in memory.
void run_reduction(int reducer, Tensor& input, const AxisSet& axes, Tensor& output) {
  if (input.dense || gives_position(reducer)) return reduce_in_order(reducer, input, axes, output);
  const Dims order = axes_by_stride(input);
  AxisSet moved_axes;
  for (int place = 0; place < order.rank(); ++place) {
    if (axes.has(order[place])) moved_axes.add(place);
  }
  const Ref kept = new_handle({output.dtype, output.device, axes.reduce(input.shape, true)});
  kept->data = output.data;
  const Ref destination = permuted_view(*kept, order);
  const Ref result = destination->dense ? destination : allocate(*destination);
  reduce_in_order(reducer, *permuted_view(input, order), moved_axes, *result);
  if (!destination->dense) copy_into(*result, *destination);
}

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

// The product of the other elements, without dividing by a zero.
Value prod_gradient(const Backprop& step, int) {
  const Value x = step.x(), is_zero = x == x.like(0), safe = where(is_zero, x.like(1), x);
  const Value zeros = with_kept_axes(step, is_zero.apply("sum", step.attributes));
  const Value others = with_kept_axes(step, step.g * safe.apply("prod", step.attributes)) / safe;
  // Beside one zero the result is a multiple of that zero, which keeps second derivatives right there.
  const Value zero = x.only_where(is_zero), other_zeros = zeros - is_zero.cast(DType::kInt64);
  const Value factor = (with_kept_axes(step, zero.apply("sum", step.attributes)) - zero)
                           .only_where(other_zeros == zeros.like(1));
  return others * where(other_zeros == zeros.like(0), x.like(1), factor);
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
  return integers.dtype == DType::kInt32 ? number_in<int32_t>(*result) : number_in<int64_t>(*result);
}

}  // namespace

Ref reduce_along(int reducer, Tensor& input, int axis) {
  const AxisSet axes({true, axis}, input.shape);
  Ref result = allocate({input.dtype, input.device, axes.reduce(input.shape, true)});
  run_reduction(reducer, input, axes, *result);
  return result;
}

IntegerRange integer_range(Tensor& integers) {
  return {extreme_of(kReducerNumber<Min>, integers), extreme_of(kReducerNumber<Max>, integers)};
}

Span<Op> reduction_ops() {
  static constexpr Op kOps[] = {
      reduction_entry<Sum, false>(sum_gradient, kSavesNothing),
      reduction_entry<Prod, false>(prod_gradient, kSavesInputs),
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
