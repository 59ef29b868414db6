#include "api/guard.h"
#include "parallel/parallel_device.h"

using namespace felloe;

FL_ParallelDevice* FL_NewParallelDevice(FL_Context* context, const char* const* devices, int count,
                                        FL_Status* status) {
  return guard(status,
               [&] { return new FL_ParallelDevice(*FL_REQUIRED(context), FL_HANDLES(devices, count)); });
}

void FL_DeleteParallelDevice(FL_ParallelDevice* device) { delete device; }
void FL_DeleteParallelTensor(FL_ParallelTensor* tensor) { delete tensor; }
int FL_IsCancelled() { return this_thread.cancelled && *this_thread.cancelled; }

const char* FL_ParallelDeviceName(const FL_ParallelDevice* device, int index) {
  return index >= 0 && static_cast<size_t>(index) < device->devices.size()
             ? device->devices[index]->name.c_str()
             : nullptr;
}

FL_ParallelTensor* FL_ParallelPack(FL_ParallelDevice* device, FL_Tensor* const* components, int count,
                                   FL_Status* status) {
  return guard(status, [&] {
    return new FL_ParallelTensor(FL_REQUIRED(device)->pack(FL_HANDLES(components, count)));
  });
}

void FL_ParallelUnpack(const FL_ParallelTensor* tensor, FL_Tensor** components, int count,
                       FL_Status* status) {
  guard(status, [&] {
    Results results(components, count);
    const size_t held = FL_REQUIRED(tensor)->components.size();
    if (held != static_cast<size_t>(count))
      invalid("unpack: the tensor has ", held, " components, not ", count);
    results.hand_over(tensor->components);
  });
}

FL_ParallelTensor* FL_ParallelAllReduceSum(FL_ParallelDevice* device, const FL_ParallelTensor* tensor,
                                           FL_Status* status) {
  return guard(status, [&] {
    return new FL_ParallelTensor(FL_REQUIRED(device)->all_reduce_sum(*FL_REQUIRED(tensor)));
  });
}

void FL_ParallelStartOp(FL_ParallelDevice* device, const FL_Op* op, const FL_ParallelTensor* const* inputs,
                        int input_count, const int64_t* attributes, int attribute_count, FL_Status* status) {
  guard(status, [&] {
    FL_REQUIRED(device)->start(*FL_REQUIRED(op), FL_HANDLES(inputs, input_count),
                               FL_ARRAY(attributes, attribute_count));
  });
}

void FL_ParallelStart(FL_ParallelDevice* device, FL_ParallelTaskFn task, void* state, FL_Status* status) {
  guard(status, [&] {
    FL_REQUIRED(device)->start([callback = FL_REQUIRED(task), state](int index) {
      Error outcome;
      Ref result = Ref::adopt(callback(state, index, &outcome));
      throw_if_failed(outcome);
      return result;
    });
  });
}

FL_ParallelTensor* FL_ParallelJoin(FL_ParallelDevice* device, FL_Status* status) {
  return guard(status, [&] {
    std::optional<FL_ParallelTensor> results = FL_REQUIRED(device)->join();
    return results ? new FL_ParallelTensor(std::move(*results)) : nullptr;
  });
}
