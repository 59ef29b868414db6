#include "core/layout.h"

#include <algorithm>
#include <cstring>

#include "kernels/functors.h"

namespace felloe {
namespace {

int64_t broadcast_stride(const Tensor& source, int rank, int axis) {
  const int own_axis = axis - (rank - source.rank());
  return own_axis < 0 || source.shape[own_axis] == 1 ? 0 : source.strides[own_axis];
}

// Drops axes of length 1 and merges neighbours that every operand walks as one. Some axis must be longer
// than 1.
void describe_axes(Inputs inputs, const Tensor& output, MapArgs& args) {
  args.rank = 0;
  for (int axis = 0; axis < output.rank(); ++axis) {
    const int64_t length = output.shape[axis];
    if (length == 1) continue;
    int64_t strides[kMaxOperands] = {output.strides[axis]};
    for (int input = 0; input < inputs.size(); ++input) {
      strides[input + 1] = broadcast_stride(*inputs[input], output.rank(), axis);
    }
    bool merges = args.rank > 0;
    for (int operand = 0; merges && operand < args.operands; ++operand) {
      merges = args.strides[args.rank - 1][operand] == strides[operand] * length;
    }
    if (!merges) args.shape[args.rank++] = 1;
    args.shape[args.rank - 1] *= length;
    std::memcpy(args.strides[args.rank - 1], strides, sizeof strides);
  }
}

}  // namespace

int checked_axis(int64_t axis, const Dims& shape) {
  const int rank = shape.rank();
  if (axis < -rank || axis >= rank) invalid("axis ", axis, " is out of range for shape ", shape);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

bool broadcast_with(Dims& shape, const Dims& other) {
  if (shape == other) return true;
  const Dims& shorter = shape.rank() < other.rank() ? shape : other;
  Dims result = shape.rank() < other.rank() ? other : shape;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& length = result[axis + result.rank() - shorter.rank()];
    if (length == 1) length = shorter[axis];
    if (shorter[axis] != length && shorter[axis] != 1) return false;
  }
  shape = result;
  return true;
}

Ref broadcast_view(Tensor& source, const Dims& shape) {
  Dims strides;
  for (int axis = 0; axis < shape.rank(); ++axis)
    strides.push_back(broadcast_stride(source, shape.rank(), axis));
  Ref view = view_of(source, shape, strides);
  view->read_only |= view->size > source.size;
  return view;
}

Ref permuted_view(Tensor& source, Span<int64_t> axes) {
  Dims shape, strides;
  for (int64_t axis : axes) {
    shape.push_back(source.shape[checked_axis(axis, source.shape)]);
    strides.push_back(source.strides[checked_axis(axis, source.shape)]);
  }
  return view_of(source, shape, strides);
}

bool merge_axes(const Tensor& tensor, int first, int last, int64_t* stride) {
  int64_t covered = 1;
  *stride = 1;
  if (tensor.size == 0) return true;
  for (int axis = last - 1; axis >= first; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (covered == 1) *stride = tensor.strides[axis];
    if (tensor.strides[axis] != *stride * covered) return false;
    covered *= tensor.shape[axis];
  }
  return true;
}

void run_map(int functor, Inputs inputs, Tensor& output) {
  if (output.size == 0) return;
  MapArgs args;
  args.rank = 1;
  args.operands = inputs.size() + 1;
  args.shape[0] = args.size = output.size;
  std::fill_n(args.data, kMaxOperands, nullptr);
  std::fill_n(args.strides[0], kMaxOperands, 0);
  args.data[0] = output.data;
  args.width[0] = width_of(output.dtype);
  args.strides[0][0] = 1;
  bool flat = output.dense;
  for (int operand = 1; operand < args.operands; ++operand) {
    const Tensor& input = *inputs[operand - 1];
    args.data[operand] = input.data;
    args.width[operand] = width_of(input.dtype);
    args.strides[0][operand] = input.size == output.size;
    flat &= input.size == 1 || (input.dense && input.size == output.size);
  }
  if (!flat) describe_axes(inputs, output, args);
  const Device& device = *output.device;
  device.check(device.backend->map(device.number, functor, inputs[inputs.size() - 1]->dtype, args));
}

void copy_into(Tensor& source, Tensor& output) { run_map(cast_functor(output.dtype), {&source}, output); }

void fill_with_zeros(Tensor& output) {
  copy_into(*on_device(*portable_scalar(output.dtype, 0), *output.device), output);
}

Ref dense(Tensor& source) {
  if (source.dense) return Ref(&source);
  Ref copy = allocate(source);
  copy_into(source, *copy);
  return copy;
}

void transfer(Tensor& source, Tensor& output) {
  const Device& to = *output.device;
  if (output.size == 0) return;
  if (!to.is_gpu) return to_host(source, output.data);
  const Ref host = dense(*on_device(source, cpu_device()));
  to.check(to.backend->upload(to.number, output.data, host->data, output.bytes()));
}

Ref on_device(Tensor& source, const Device& device) {
  if (source.device == &device) return Ref(&source);
  if (!source.device->is_gpu && !device.is_gpu) {
    Ref alias = alias_of(source);
    alias->device = &device;
    return alias;
  }
  Ref copy = allocate({source.dtype, &device, source.shape});
  transfer(source, *copy);
  return copy;
}

Ref from_host(const Spec& spec, const void* data) {
  const Device& device = *spec.device;
  if (spec.dtype == DType::kBool && device.is_gpu) {
    return on_device(*from_host({spec.dtype, &cpu_device(), spec.shape}, data), device);
  }
  Ref tensor = allocate(spec);
  if (spec.dtype == DType::kBool) {
    // Any byte but 0 and 1 would be an invalid bool.
    const auto* bytes = static_cast<const char*>(data);
    std::transform(bytes, bytes + tensor->size, tensor->data, [](char byte) { return byte != 0; });
  } else if (tensor->size > 0) {
    device.check(device.backend->upload(device.number, tensor->data, data, tensor->bytes()));
  }
  return tensor;
}

void to_host(Tensor& source, void* data) {
  const Device& device = *source.device;
  if (source.size == 0) return;
  device.check(device.backend->download(device.number, data, dense(source)->data, source.bytes()));
}

void element_to_host(Tensor& source, Span<int64_t> position, void* data) {
  int64_t offset = 0;
  for (int axis = 0; axis < source.rank(); ++axis) offset += position[axis] * source.strides[axis];
  const Device& device = *source.device;
  const int width = width_of(source.dtype);
  device.check(device.backend->download(device.number, data, source.data + offset * width, width));
}

}  // namespace felloe
