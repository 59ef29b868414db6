#include "core/tensor.h"

#include <cstring>

#include "core/worker.h"

namespace felloe {
namespace {

std::atomic<uint64_t> tensors_made{0};
std::atomic<uint64_t> tensors_destroyed{0};

template <class T>
void store(Tensor& tensor, double value) {
  const T element = static_cast<T>(value);
  std::memcpy(tensor.data, &element, sizeof element);
}

}  // namespace

std::string Spec::describe() const { return join({dtype, " ", shape}); }

std::vector<Tensor*> borrow(Span<Ref> refs) {
  std::vector<Tensor*> tensors(refs.size());
  for (int index = 0; index < refs.size(); ++index) tensors[index] = refs[index].get();
  return tensors;
}

DType checked_dtype(int64_t number) {
  if (number < 0 || number >= kDTypeCount) invalid(number, " is not a dtype");
  return static_cast<DType>(number);
}

int64_t checked_size(const Dims& shape) {
  constexpr int64_t kWidest = 8;
  int64_t bytes = kWidest;
  bool empty = false;
  for (int64_t length : shape) {
    if (length < 0) invalid("shape ", shape, " has a negative length");
    if (length == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bytes, length, &bytes)) {
      invalid("shape ", shape, " is too large: its size overflows");
    }
  }
  return empty ? 0 : bytes / kWidest;
}

Ref new_handle(const Spec& spec) {
  const int64_t size = checked_size(spec.shape);
  Tensor* tensor = new Tensor;
  static_cast<Spec&>(*tensor) = spec;
  tensor->id = tensors_made.fetch_add(1, std::memory_order_relaxed);
  tensor->size = size;
  tensor->strides = spec.shape;
  int64_t stride = 1;
  for (int axis = spec.shape.rank() - 1; axis >= 0; --axis) {
    tensor->strides[axis] = stride;
    stride *= larger(spec.shape[axis], 1);
  }
  return Ref::adopt(tensor);
}

Ref allocate(const Spec& spec) {
  Ref tensor = new_handle(spec);
  const Device& device = *spec.device;
  const int64_t bytes = tensor->bytes();
  if (!device.is_gpu && bytes <= static_cast<int64_t>(sizeof tensor->small)) {
    tensor->data = tensor->small;
  } else if (bytes > 0) {
    void* data = nullptr;
    if (bytes <= device.memory_bytes) device.check(device.backend->allocate(device.number, bytes, &data));
    tensor->data = static_cast<char*>(data);
    if (!tensor->data) {
      fail(FL_RESOURCE_EXHAUSTED, "cannot allocate ", bytes, " bytes for ", spec.describe(), " on ",
           device.name);
    }
    tensor->free_memory = [](Tensor& self) {
      self.device->backend->release(self.device->number, self.data, self.bytes());
    };
  }
  return tensor;
}

void destroy(Tensor* tensor) {
  if (tensor->free_memory) tensor->free_memory(*tensor);
  delete tensor;
  tensors_destroyed.fetch_add(1, std::memory_order_relaxed);
}

void set_strides(Tensor& tensor, const Dims& strides) {
  if (tensor.size == 0) return;
  // An axis of length 1 keeps its dense stride, since it is never stepped along.
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1 || tensor.strides[axis] == strides[axis]) continue;
    tensor.strides[axis] = strides[axis];
    tensor.dense = false;
  }
}

Ref view_of(Tensor& source, const Dims& shape, const Dims& strides, int64_t offset) {
  Ref view = new_handle({source.dtype, source.device, shape});
  set_strides(*view, strides);
  view->data = view->size == 0 ? source.data : source.data + offset * width_of(source.dtype);
  view->base = source.base ? source.base : Ref(&source);
  view->completion = source.completion;
  return view;
}

Ref portable_scalar(DType dtype, double value) {
  static constexpr void (*kStores[])(Tensor&, double) = {store<bool>, store<int32_t>, store<int64_t>,
                                                         store<float>, store<double>};
  Ref scalar = allocate({dtype, &cpu_device(), Dims()});
  scalar->portable = true;
  kStores[static_cast<int>(dtype)](*scalar, value);
  return scalar;
}

void await_elements(const Tensor& tensor) {
  if (tensor.graph) {
    fail(FL_FAILED_PRECONDITION, "a symbolic tensor, ", tensor.describe(),
         ", has no elements; inside a traced function, branch with where and loop with while_loop");
  }
  if (tensor.completion) throw_if_failed(tensor.completion->wait());
}

int64_t live_tensor_count() { return static_cast<int64_t>(tensors_made.load() - tensors_destroyed.load()); }

}  // namespace felloe
