// Shapes, strides and copies: what kernels do to their operands before calling a backend. Nothing here is
// recorded.
#pragma once

#include "core/tensor.h"

namespace felloe {

// Counts a negative axis from the end.
int checked_axis(int64_t axis, const Dims& shape);
// Widens `shape` so that `other` broadcasts to it. Returns false if they do not fit.
bool broadcast_with(Dims& shape, const Dims& other);
// The stride of `source` along an axis of a shape of `rank` axes to which it is broadcast.
int64_t broadcast_stride(const Tensor& source, int rank, int axis);
// From the axis with the longest steps in memory to that with the shortest.
Dims axes_by_stride(const Tensor& tensor);
// Memory for an elementwise result. As in NumPy, if the inputs are all transposed, so is the result.
Ref allocate_like(const Spec& spec, Inputs inputs);
Ref broadcast_view(Tensor& source, const Dims& shape);
Ref permuted_view(Tensor& source, Span<int64_t> axes);
// Whether axes [first, last) can be walked as one, and if so with what stride.
bool merge_axes(const Tensor& tensor, int first, int last, int64_t* stride);

// Applies a functor to `inputs`, broadcast to `output`. The last input's dtype chooses the kernel. An
// input may be a scalar on the host, or the output itself.
void run_map(int functor, Inputs inputs, Tensor& output);
// Broadcasts and casts, on one device.
void copy_into(Tensor& source, Tensor& output);
void fill_with_zeros(Tensor& output);
Ref copy_of(Tensor& source);
// `source` itself, if it is dense.
Ref dense(Tensor& source);

// Between any two devices, into a dense output.
void transfer(Tensor& source, Tensor& output);
Ref on_device(Tensor& source, const Device& device);
Ref from_host(const Spec& spec, const void* data);
void to_host(Tensor& source, void* data);
template <class T>
T number_in(Tensor& scalar) {
  T number;
  to_host(scalar, &number);
  return number;
}
// Waits for a 0-d bool and returns it.
inline bool is_true(Tensor& flag) {
  await_elements(flag);
  return number_in<char>(flag) != 0;
}
// Runs a kernel that only the host has. A GPU's output is copied over afterwards.
template <class Fill>
void fill_on_host(Tensor& output, Fill fill) {
  if (!output.device->is_gpu) return fill(output);
  const Ref host = allocate({output.dtype, &cpu_device(), output.shape});
  fill(*host);
  transfer(*host, output);
}
void element_to_host(Tensor& source, Span<int64_t> position, void* data);

}  // namespace felloe
