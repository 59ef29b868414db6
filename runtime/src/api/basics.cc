// Status, options, contexts and devices.
#include <new>

#include "api/guard.h"
#include "core/context.h"
#include "core/remote.h"
#include "cpu/cpu.h"

using namespace felloe;

struct FL_DeviceList {
  std::vector<Device> devices;
  std::string no_gpu_reason;
};

namespace {

const Device& device_at(const FL_DeviceList* list, int index) {
  const int count = FL_DeviceListCount(FL_REQUIRED(list));
  if (index < 0 || index >= count)
    invalid("index ", index, " is out of range for a list of ", count, " devices");
  return list->devices[index];
}

bool is_code(FL_Code code) { return code >= FL_OK && code <= FL_UNAUTHENTICATED; }

}  // namespace

const char* FL_CpuInstructionSet() { return cpu::loops().instruction_set; }
int FL_ThreadCount() { return cpu::thread_count(); }
void FL_SetThreadCount(int count) { cpu::set_thread_count(count); }
int64_t FL_LiveTensorCount() { return live_tensor_count(); }

FL_Status* FL_NewStatus() { return new (std::nothrow) FL_Status; }
void FL_DeleteStatus(FL_Status* status) { delete status; }
FL_Code FL_GetCode(const FL_Status* status) { return status->code; }
const char* FL_Message(const FL_Status* status) {
  return status->code == FL_OK ? "" : status->message.c_str();
}

void FL_SetStatus(FL_Status* status, FL_Code code, const char* message) {
  guard(status, [&] { *status = {is_code(code) ? code : FL_UNKNOWN, message ? message : ""}; });
}

const char* FL_CodeName(FL_Code code) {
  static constexpr const char* kNames[] = {
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
      "DATA_LOSS", "UNAUTHENTICATED"};
  return kNames[is_code(code) ? code : FL_UNKNOWN];
}

void FL_DeleteStringList(FL_StringList* list) { delete list; }
int64_t FL_StringListCount(const FL_StringList* list) { return static_cast<int64_t>(list->items.size()); }
const char* FL_StringListAt(const FL_StringList* list, int64_t index) {
  return index >= 0 && index < FL_StringListCount(list) ? list->items[index].c_str() : nullptr;
}

FL_SessionOptions* FL_NewSessionOptions() { return new (std::nothrow) FL_SessionOptions; }
void FL_DeleteSessionOptions(FL_SessionOptions* options) { delete options; }
void FL_SetAsynchronous(FL_SessionOptions* options, int enabled) { options->asynchronous = enabled != 0; }

void FL_SetTarget(FL_SessionOptions* options, const char* target, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(options)->set_target(FL_REQUIRED(target)); });
}

void FL_SetTransportOption(FL_SessionOptions* options, const char* name, const char* value,
                           FL_Status* status) {
  guard(status, [&] {
    std::vector<std::string>& settings = FL_REQUIRED(options)->transport_settings;
    settings.insert(settings.end(), {std::string(FL_REQUIRED(name)), std::string(FL_REQUIRED(value))});
  });
}

void FL_RegisterTransport(const FL_Transport* table, FL_Status* status) {
  guard(status, [&] { register_transport(*FL_REQUIRED(table)); });
}

void FL_SetCpuDeviceCount(FL_SessionOptions* options, int count, FL_Status* status) {
  guard(status, [&] {
    if (count < 1 || count > kMaxCpuDevices)
      invalid("the number of CPU devices must be from 1 to ", kMaxCpuDevices, ", not ", count);
    FL_REQUIRED(options)->cpu_devices = count;
  });
}

void FL_SetInterruptCheck(FL_SessionOptions* options, int (*check)(void*), void* state) {
  options->interrupt_check = check;
  options->interrupt_state = state;
}

FL_Context* FL_NewContext(const FL_SessionOptions* options, FL_Status* status) {
  return guard(status, [&] {
    return with_handle(std::make_shared<Context>(options ? *options : FL_SessionOptions()));
  });
}

void FL_DeleteContext(FL_Context* context) { drop_handle(context); }
void FL_ContextLogOps(FL_Context* context, int enabled) { context->logging = enabled != 0; }

FL_StringList* FL_ContextTakeOpLog(FL_Context* context, FL_Status* status) {
  return guard(status, [&] { return new FL_StringList{FL_REQUIRED(context)->take_log()}; });
}

FL_DeviceList* FL_ContextListDevices(FL_Context* context, FL_Status* status) {
  return guard(status, [&] {
    std::vector<Device> devices(&cpu_device(), &cpu_device() + FL_REQUIRED(context)->cpu_devices);
    devices.insert(devices.end(), gpus().devices.begin(), gpus().devices.end());
    for (const auto& worker : context->workers) {
      for (const Device* device : worker->devices) devices.push_back(*device);
    }
    return new FL_DeviceList{std::move(devices), gpus().why_none};
  });
}

void FL_DeleteDeviceList(FL_DeviceList* list) { delete list; }
int FL_DeviceListCount(const FL_DeviceList* list) { return static_cast<int>(list->devices.size()); }
const char* FL_DeviceListNoGpuReason(const FL_DeviceList* list) { return list->no_gpu_reason.c_str(); }

const char* FL_DeviceListName(const FL_DeviceList* list, int index, FL_Status* status) {
  return guard(status, [&] { return device_at(list, index).name.c_str(); });
}

const char* FL_DeviceListType(const FL_DeviceList* list, int index, FL_Status* status) {
  return guard(status, [&] { return device_at(list, index).type(); });
}

int64_t FL_DeviceListMemoryBytes(const FL_DeviceList* list, int index, FL_Status* status) {
  return guard(status, [&] { return device_at(list, index).memory_bytes; });
}
