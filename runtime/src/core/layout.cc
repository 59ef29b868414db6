#include "core/layout.h"

#include <algorithm>
#include <cstring>

#include "core/loop_nest.h"
#include "core/remote.h"
#include "kernels/functors.h"

namespace felloe {

int64_t broadcast_stride(const Tensor& source, int rank, int axis) {
  const int own_axis = axis - (rank - source.rank());
  return own_axis < 0 || source.shape[own_axis] == 1 ? 0 : source.strides[own_axis];
}

Dims axes_by_stride(const Tensor& tensor) {
  Dims axes;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    axes.push_back(axis);
    for (int at = axis; at > 0 && std::abs(tensor.strides[axes[at - 1]]) < std::abs(tensor.strides[axis]);
         --at)
      std::swap(axes[at - 1], axes[at]);
  }
  return axes;
}

Ref allocate_like(const Spec& spec, Inputs inputs) {
  Ref output = allocate(spec);
  const Tensor* model = nullptr;
  for (const Tensor* input : inputs) {
    if (input->size != output->size || input->rank() != output->rank()) continue;
    if (input->dense) return output;
    if (!model && std::count(input->strides.begin(), input->strides.end(), 0) == 0) model = input;
  }
  if (!model) return output;
  const Dims axes = axes_by_stride(*model);
  Dims strides = spec.shape;
  for (int64_t place = axes.rank() - 1, stride = 1; place >= 0; stride *= spec.shape[axes[place--]])
    strides[axes[place]] = stride;
  set_strides(*output, strides);
  return output;
}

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
  return view_of(source, shape, strides);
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
  Tensor* operands[kMaxOperands] = {&output};
  std::copy(inputs.begin(), inputs.end(), operands + 1);
  MapArgs args;
  std::fill_n(args.data, kMaxOperands, nullptr);
  describe_loops(Inputs(operands, inputs.size() + 1), args);
  const Device& device = *output.device;
  for (int operand = 1; device.is_gpu && operand < args.operands; ++operand) {
    if (operands[operand]->device->is_gpu) continue;
    args.scalars[operand] = 0;
    std::memcpy(&args.scalars[operand], std::exchange(args.data[operand], nullptr), args.width[operand]);
  }
  device.check(device.backend->map(device.number, functor, inputs[inputs.size() - 1]->dtype, args));
}

void copy_into(Tensor& source, Tensor& output) { run_map(cast_functor(output.dtype), {&source}, output); }

void fill_with_zeros(Tensor& output) { copy_into(*portable_scalar(output.dtype, 0), output); }

Ref copy_of(Tensor& source) {
  Ref copy = allocate(source);
  copy_into(source, *copy);
  return copy;
}

Ref dense(Tensor& source) { return source.dense ? Ref(&source) : copy_of(source); }

void transfer(Tensor& source, Tensor& output) {
  const Device& to = *output.device;
  if (output.size == 0) return;
  if (!to.is_gpu) return to_host(source, output.data);
  const Ref host = dense(*on_device(source, cpu_device()));
  to.check(to.backend->upload(to.number, output.data, host->data, output.bytes()));
}

Ref on_device(Tensor& source, const Device& device) {
  if (source.device == &device) return Ref(&source);
  if (device.is_remote())
    return upload({source.dtype, &device, source.shape}, dense(*on_device(source, cpu_device()))->data);
  if (source.device->is_host() && device.is_host()) {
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
  if (device.is_remote()) return upload(spec, data);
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
  if (device.is_remote()) return download(source, data);
  if (source.size == 0) return;
  device.check(device.backend->download(device.number, data, dense(source)->data, source.bytes()));
}

void element_to_host(Tensor& source, Span<int64_t> position, void* data) {
  if (source.device->is_remote()) {
    std::vector<int64_t> items;
    for (int64_t index : position) items.insert(items.end(), {index, 0, 0});
    if (source.size == 1) return download(source, data);
    return download(
        *execute_remotely({op_named("index"), {&source}, items}, {source.dtype, source.device, Dims()}),
        data);
  }
  int64_t offset = 0;
  for (int axis = 0; axis < source.rank(); ++axis) offset += position[axis] * source.strides[axis];
  const Device& device = *source.device;
  const int width = width_of(source.dtype);
  device.check(device.backend->download(device.number, data, source.data + offset * width, width));
}

}  // namespace felloe
