// Tensors, DLPack and ops.
#include <dlpack/dlpack.h>

#include "api/guard.h"
#include "core/dispatch.h"
#include "core/layout.h"
#include "core/remote.h"

using namespace felloe;

namespace {

constexpr DLDataType kDLTypes[kDTypeCount] = {
    {kDLBool, 8, 1}, {kDLInt, 32, 1}, {kDLInt, 64, 1}, {kDLFloat, 32, 1}, {kDLFloat, 64, 1}};

void check_bytes(const Spec& spec, const void* data, size_t bytes) {
  const int64_t needed = checked_size(spec.shape) * width_of(spec.dtype);
  if (static_cast<size_t>(needed) != bytes)
    invalid(spec.describe(), " takes ", needed, " bytes, not ", bytes);
  if (bytes > 0) FL_REQUIRED(data);
}

void await_device(const Tensor& tensor) {
  await_elements(tensor);
  if (tensor.device->is_remote()) return download(tensor, nullptr);
  tensor.device->check(tensor.device->backend->synchronize(tensor.device->number));
}

DType dtype_of(DLDataType type) {
  for (int index = 0; index < kDTypeCount; ++index) {
    if (type.code == kDLTypes[index].code && type.bits == kDLTypes[index].bits && type.lanes == 1)
      return static_cast<DType>(index);
  }
  fail(FL_UNIMPLEMENTED, "from_dlpack: type code ", type.code, " with ", type.bits,
       " bits is none of bool, int32, int64, float32 and float64");
}

const Device& device_of(DLDevice device) {
  const int type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return cpu_device();
  if (type == gpus().dlpack_device_type) return gpu_device(device.device_id);
  fail(FL_UNIMPLEMENTED, "from_dlpack: this build of felloe has no device of DLPack type ", type);
}

void give_back(DLManagedTensorVersioned* source) {
  if (source->deleter) source->deleter(source);
}

Ref import_dlpack(std::unique_ptr<DLManagedTensorVersioned, decltype(&give_back)> source) {
  if (source->version.major != DLPACK_MAJOR_VERSION)
    fail(FL_UNIMPLEMENTED, "from_dlpack: DLPack version ", source->version.major, " is not 1");
  const DLTensor& given = source->dl_tensor;
  Ref tensor =
      new_handle({dtype_of(given.dtype), &device_of(given.device), Dims(FL_ARRAY(given.shape, given.ndim))});
  if (given.strides) set_strides(*tensor, Dims(FL_ARRAY(given.strides, given.ndim)));
  if (tensor->size > 0) tensor->data = static_cast<char*>(FL_REQUIRED(given.data)) + given.byte_offset;
  if (reinterpret_cast<uintptr_t>(tensor->data) % width_of(tensor->dtype) != 0) {
    invalid("from_dlpack: the elements are not aligned; pass a copy");
  }
  tensor->memory_owner = source.release();
  tensor->free_memory = [](Tensor& self) {
    // Queued kernels may still be reading what its owner is about to reuse.
    self.device->backend->synchronize(self.device->number);
    give_back(static_cast<DLManagedTensorVersioned*>(self.memory_owner));
  };
  return tensor;
}

}  // namespace

FL_Tensor* FL_NewTensor(FL_Context* context, FL_DType dtype, const int64_t* shape, int rank, const void* data,
                        size_t bytes, const char* device, FL_Status* status) {
  return guard(status, [&] {
    const Spec spec = {checked_dtype(dtype), &FL_REQUIRED(context)->device(device),
                       Dims(FL_ARRAY(shape, rank))};
    check_bytes(spec, data, bytes);
    return from_host(spec, data).detach();
  });
}

FL_Tensor* FL_NewScalar(FL_DType dtype, const void* value, FL_Status* status) {
  return guard(status, [&] {
    Ref scalar = from_host({checked_dtype(dtype), &cpu_device(), Dims()}, FL_REQUIRED(value));
    scalar->portable = true;
    return scalar.detach();
  });
}

FL_Tensor* FL_RetainTensor(FL_Tensor* tensor) { return Ref(tensor).detach(); }
void FL_ReleaseTensor(FL_Tensor* tensor) { Ref::adopt(tensor); }
FL_DType FL_TensorDType(const FL_Tensor* tensor) { return static_cast<FL_DType>(tensor->dtype); }
int FL_TensorRank(const FL_Tensor* tensor) { return tensor->rank(); }
const int64_t* FL_TensorShape(const FL_Tensor* tensor) { return tensor->shape.begin(); }
int64_t FL_TensorElementCount(const FL_Tensor* tensor) { return tensor->size; }
int64_t FL_TensorByteCount(const FL_Tensor* tensor) { return tensor->bytes(); }
const char* FL_TensorDevice(const FL_Tensor* tensor) { return tensor->device->name.c_str(); }
int FL_TensorIsSymbolic(const FL_Tensor* tensor) { return tensor->graph != nullptr; }
int FL_TensorIsDeferred(const FL_Tensor* tensor) { return tensor->completion || tensor->device->is_remote(); }
int FL_TensorsShareMemory(const FL_Tensor* a, const FL_Tensor* b) { return &a->owner() == &b->owner(); }

void FL_TensorStatus(FL_Tensor* tensor, FL_Status* status) {
  guard(status, [&] { await_device(*FL_REQUIRED(tensor)); });
}

void FL_TensorRead(FL_Tensor* tensor, void* data, size_t bytes, FL_Status* status) {
  guard(status, [&] {
    await_elements(*FL_REQUIRED(tensor));
    check_bytes(*tensor, data, bytes);
    to_host(*tensor, data);
  });
}

void FL_TensorReadElement(FL_Tensor* tensor, const int64_t* position, void* data, FL_Status* status) {
  guard(status, [&] {
    await_elements(*FL_REQUIRED(tensor));
    const Span<int64_t> indices = FL_ARRAY(position, tensor->rank());
    for (int axis = 0; axis < tensor->rank(); ++axis) {
      if (indices[axis] < 0 || indices[axis] >= tensor->shape[axis])
        fail(FL_OUT_OF_RANGE, "position ", indices, " is out of range for shape ", tensor->shape);
    }
    element_to_host(*tensor, indices, FL_REQUIRED(data));
  });
}

FL_Tensor* FL_TensorToDevice(FL_Context* context, FL_Tensor* tensor, const char* device, FL_Status* status) {
  return guard(status, [&] {
    return move_to(*FL_REQUIRED(context), *FL_REQUIRED(tensor), FL_REQUIRED(context)->device(device))
        .detach();
  });
}

FL_Tensor* FL_TensorFromDLPack(DLManagedTensorVersioned* source, FL_Status* status) {
  return guard(status, [&] { return import_dlpack({FL_REQUIRED(source), give_back}).detach(); });
}

DLManagedTensorVersioned* FL_TensorToDLPack(FL_Tensor* tensor, FL_Status* status) {
  return guard(status, [&] {
    if (FL_REQUIRED(tensor)->device->is_remote())
      fail(FL_FAILED_PRECONDITION, "the memory of ", tensor->device->name,
           " cannot be shared; move the tensor to 'cpu' first");
    await_device(*tensor);
    int32_t type, number;
    FL_TensorDLPackDevice(tensor, &type, &number);
    const DLTensor description = {tensor->data,
                                  {static_cast<DLDeviceType>(type), number},
                                  tensor->rank(),
                                  kDLTypes[FL_TensorDType(tensor)],
                                  &tensor->shape[0],
                                  &tensor->strides[0],
                                  0};
    const auto deleter = [](DLManagedTensorVersioned* self) {
      FL_ReleaseTensor(static_cast<Tensor*>(self->manager_ctx));
      delete self;
    };
    return new DLManagedTensorVersioned{{DLPACK_MAJOR_VERSION, 0},
                                        FL_RetainTensor(tensor),
                                        deleter,
                                        DLPACK_FLAG_BITMASK_READ_ONLY,
                                        description};
  });
}

void FL_TensorDLPackDevice(const FL_Tensor* tensor, int32_t* type, int32_t* number) {
  *type = tensor->device->is_gpu        ? gpus().dlpack_device_type
          : tensor->device->is_remote() ? kDLExtDev
                                        : kDLCPU;
  *number = tensor->device->is_gpu ? tensor->device->number : 0;
}

int FL_OpCount() { return op_table().size(); }
const FL_Op* FL_OpAt(int index) { return index >= 0 && index < FL_OpCount() ? op_table()[index] : nullptr; }
const char* FL_OpName(const FL_Op* op) { return op->name; }
const char* FL_OpFamily(const FL_Op* op) { return op->family; }
const char* FL_OpNoGradientReason(const FL_Op* op) { return op->no_gradient; }
int FL_OpInputCount(const FL_Op* op) { return op->input_count; }

const FL_Op* FL_FindOp(const char* name, FL_Status* status) {
  return guard(status, [&] { return &op_named(FL_REQUIRED(name)); });
}

FL_Tensor* FL_Execute(FL_Context* context, const FL_Op* op, FL_Tensor* const* inputs, int input_count,
                      const int64_t* attributes, int attribute_count, FL_Status* status) {
  return guard(status, [&] {
    return dispatch(*FL_REQUIRED(context), *FL_REQUIRED(op), FL_HANDLES(inputs, input_count),
                    FL_ARRAY(attributes, attribute_count))
        .detach();
  });
}
