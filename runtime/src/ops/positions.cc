// Ops that work out positions on the host, for selections that are not along a single axis.
#include <cstring>
#include <numeric>

#include "core/loop_nest.h"
#include "cpu/blocks.h"
#include "ops/value.h"

namespace felloe {
namespace {

void expect_integers(const Tensor& indices) {
  if (indices.dtype == DType::kBool || is_floating(indices.dtype))
    invalid("indices must be integers, not ", indices.dtype);
}

// ---- take_points: x[i, j, ...], with an index tensor for each of the first axes, broadcast together.

void infer_take_points(const Call& call, Inferred& result) {
  call.expect_attributes(0);
  const Tensor& table = call.input();
  const int count = call.inputs.size() - 1;
  if (count == 0 || count > table.rank()) invalid(count, " index tensors do not fit shape ", table.shape);
  for (int axis = 0; axis < count; ++axis) {
    const Tensor& indices = call.input(1 + axis);
    expect_integers(indices);
    if (!broadcast_with(result.shape, indices.shape))
      fail(FL_OUT_OF_RANGE, "indices of shapes ", result.shape, " and ", indices.shape, " do not broadcast");
  }
  for (int axis = count; axis < table.rank(); ++axis) result.shape.push_back(table.shape[axis]);
  result.other_operands = DType::kInt64;
}

// Adds each index, times the axis's stride, to its offset. The first axis adds them to `origin` instead.
void add_offsets(const Tensor& table, int axis, Tensor& indices, int64_t origin, Tensor& offsets) {
  const int64_t length = table.shape[axis], stride = table.strides[axis];
  std::atomic<int64_t> bad_index{0};
  std::atomic<bool> has_failed{false};
  const auto add = [&](char* const* slots, int64_t count) {
    auto* sums = reinterpret_cast<int64_t*>(slots[0]);
    const auto *given = reinterpret_cast<const int64_t*>(slots[1]),
               *before = reinterpret_cast<const int64_t*>(slots[2]);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = given[i], position = index + (length & index >> 63);
      if (wrapping(position) >= wrapping(length)) {
        bad_index = index;
        has_failed = true;
        return;
      }
      sums[i] = (axis == 0 ? origin : before[i]) + position * stride;
    }
  };
  if (indices.dense && indices.size == offsets.size) {
    char* const slots[] = {offsets.data, indices.data, offsets.data};
    add(slots, offsets.size);
  } else {
    LoopNest<3> nest;
    describe_loops({&offsets, &indices, &offsets}, nest);
    cpu::Blocks<3>(nest, 1, 0, sizeof(int64_t), true).for_each(1, add);
  }
  if (has_failed)
    fail(FL_OUT_OF_RANGE, "index ", bad_index.load(), " is out of range for axis ", axis, " of shape ",
         table.shape);
}

// Treats the indexed axes as one run of memory, which the backend's gather then reads at the offsets.
void take_points_kernel(const Call& call, Tensor& output) {
  Tensor& table = call.input();
  const int count = call.inputs.size() - 1, point_rank = output.rank() - (table.rank() - count);
  int64_t origin = 0, extent = 1;
  for (int axis = 0; axis < count; ++axis) {
    const int64_t reach = table.strides[axis] * larger(table.shape[axis] - 1, 0);
    origin -= smaller(reach, 0);
    extent += std::abs(reach);
  }
  Ref offsets = allocate({DType::kInt64, &cpu_device(), Dims(Span<int64_t>(output.shape).first(point_rank))});
  for (int axis = 0; axis < count; ++axis)
    add_offsets(table, axis, *on_device(call.input(1 + axis), cpu_device()), origin, *offsets);

  const Device& device = *output.device;
  offsets = on_device(*offsets, device);
  IndexArgs args;
  args.table = table.data - origin * width_of(table.dtype);
  args.selection = output.data;
  args.indices = reinterpret_cast<const int64_t*>(offsets->data);
  args.count = offsets->size;
  args.length = extent;
  args.step = 1;
  describe_axes(table, 0, 0, args.outer);
  describe_axes(table, count, table.rank(), args.inner);
  device.check(device.backend->gather(device.number, table.dtype, args));
}

Value take_points_gradient(const Backprop& step, int) {
  const int count = step.operands.size() - 1;
  if (step.g.tensor->size == 0) return filled(*step.g.context, step.operands[0], 0);
  Value flat;
  for (int axis = 0; axis < count; ++axis) {
    const Value indices = step.x(1 + axis), length = indices.like(static_cast<double>(step.shape()[axis]));
    const Value position = call<Remainder>(indices, length);
    flat = axis == 0 ? position : flat * length + position;
  }
  return step.g.apply("scatter_add", flat, {0, step.shape().product(0, count)}).reshape(step.shape());
}

// ---- Ops on vectors. Their attribute is the length of the result.

void infer_positions(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  if (call.input().rank() != 1) invalid("shape ", call.input().shape, " is not that of a vector");
  result.shape = Dims(call.attributes);
  result.compute_in(DType::kInt64);
}

// repeat_positions gives each position as often as its count says. With bools, those are the true positions.
void infer_repeat_positions(const Call& call, Inferred& result) {
  infer_positions(call, result);
  enter_domain(Domain::kIntegral, call.input().dtype);
  if (call.input().dtype == DType::kBool) result.first_operand = DType::kBool;
}

// Calls `keep(place, position, count)` to put `count` consecutive positions at a place of the result. The
// places of false positions are written too, and later overwritten, which needs no branch on the mask.
template <class Keep>
void for_true_positions(const Tensor& mask, int64_t total, Keep keep) {
  constexpr uint64_t kAllTrue = 0x0101010101010101;
  const char* const flags = mask.data;
  const int64_t length = mask.size;
  int64_t written = 0, position = 0;
  for (; position + 8 <= length && written + 8 <= total; position += 8) {
    uint64_t eight;
    std::memcpy(&eight, flags + position, 8);
    if (eight == kAllTrue) {
      keep(written, position, 8);
      written += 8;
    } else if (eight != 0) {
#pragma GCC unroll 8
      for (int byte = 0; byte < 8; ++byte) {
        keep(written, position + byte, 1);
        written += (eight >> 8 * byte & 0xff) != 0;
      }
    }
  }
  for (; position < length && written < total; ++position) {
    if (flags[position] != 0) keep(written++, position, 1);
  }
  if (written < total) invalid("the counts add up to less than ", total);
}

void list_true_positions(const Tensor& mask, int64_t* positions, int64_t total) {
  for_true_positions(mask, total, [positions](int64_t place, int64_t position, int count) {
    for (int i = 0; i < count; ++i) positions[place + i] = position + i;
  });
}

void repeat_each_position(const Tensor& counts, int64_t* positions, int64_t total) {
  constexpr int64_t kShortRun = 4;
  int64_t written = 0;
  for (int64_t position = 0; position < counts.size && written < total; ++position) {
    const int64_t given = reinterpret_cast<const int64_t*>(counts.data)[position];
    if (given < 0) invalid("a count is negative");
    const int64_t count = smaller(given, total - written);
    // A short run is written in full, and its excess overwritten later, to save a branch on its length.
    if (count <= kShortRun && written + kShortRun <= total) {
      std::fill_n(positions + written, kShortRun, position);
    } else {
      std::fill_n(positions + written, count, position);
    }
    written += count;
  }
  if (written < total) invalid("the counts add up to less than ", total);
}

void repeat_positions_kernel(const Call& call, Tensor& output) {
  const Ref counts = dense(*on_device(call.input(), cpu_device()));
  const auto fill = counts->dtype == DType::kBool ? list_true_positions : repeat_each_position;
  fill_on_host(output,
               [&](Tensor& host) { fill(*counts, reinterpret_cast<int64_t*>(host.data), host.size); });
}

// take_where is x[mask] for two vectors.
void infer_take_where(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  if (call.input().rank() != 1 || call.input(1).shape != call.input().shape)
    invalid("shapes ", call.input().shape, " and ", call.input(1).shape,
            " are not those of two equal vectors");
  result.other_operands = DType::kBool;
  result.shape = Dims(call.attributes);
}

template <int kWidth>
void copy_where(const Tensor& x, const Tensor& mask, Tensor& output) {
  for_true_positions(mask, output.size,
                     [from = x.data, to = output.data](int64_t place, int64_t position, int count) {
                       std::memcpy(to + place * kWidth, from + position * kWidth, count * kWidth);
                     });
}

void take_where_kernel(const Call& call, Tensor& output) {
  const Ref x = dense(*on_device(call.input(), cpu_device())),
            mask = dense(*on_device(call.input(1), cpu_device()));
  const int width = width_of(output.dtype);
  const auto copy = width == 1 ? copy_where<1> : width == 4 ? copy_where<4> : copy_where<8>;
  fill_on_host(output, [&](Tensor& host) { copy(*x, *mask, host); });
}

Value take_where_gradient(const Backprop& step, int) {
  return step.g.apply("scatter_add", step.x(1).apply("repeat_positions", step.attributes),
                      {0, step.shape()[0]});
}

// scatter_positions says where each element of x[indices] = updates comes from, as a position in x followed
// by the updates. Of several updates to one element, the last wins.
void infer_scatter_positions(const Call& call, Inferred& result) {
  infer_positions(call, result);
  enter_domain(Domain::kInteger, call.input().dtype);
  if (result.shape[0] == 0 && call.input().size > 0)
    fail(FL_OUT_OF_RANGE, "an axis of length 0 has no elements to index");
}

void scatter_positions_kernel(const Call& call, Tensor& output) {
  const Ref indices = dense(*on_device(call.input(), cpu_device()));
  const int64_t length = output.size;
  fill_on_host(output, [&](Tensor& host) {
    auto* sources = reinterpret_cast<int64_t*>(host.data);
    std::iota(sources, sources + length, int64_t{0});
    for (int64_t update = 0; update < indices->size; ++update) {
      const int64_t index = reinterpret_cast<const int64_t*>(indices->data)[update];
      if (index < -length || index >= length)
        fail(FL_OUT_OF_RANGE, "index ", index, " is out of range for an axis of length ", length);
      sources[index < 0 ? index + length : index] = length + update;
    }
  });
}

}  // namespace

Span<Op> position_ops() {
  static constexpr Op kOps[] = {
      {"take_points", "indexing", Op::kVariadic, infer_take_points, take_points_kernel, take_points_gradient,
       kSavesInputs},
      {"take_where", "indexing", 2, infer_take_where, take_where_kernel, take_where_gradient, kSavesInputs},
      {"repeat_positions", "creation", 1, infer_repeat_positions, repeat_positions_kernel, nullptr,
       kSavesNothing, "its result is an index"},
      {"scatter_positions", "creation", 1, infer_scatter_positions, scatter_positions_kernel, nullptr,
       kSavesNothing, "its result is an index"},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
