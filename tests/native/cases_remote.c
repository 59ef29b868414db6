/* A transport of the test's own, whose worker is this process. */
#include "check.h"

enum { kMostTensors = 1024 };
static FL_Tensor* held[kMostTensors];
static int connections;

static void* connect_here(void* state, const char* address, const char* const* settings, int count,
                          FL_Status* own) {
  if (strcmp(address, "localhost:1") != 0) {
    FL_SetStatus(own, FL_UNAVAILABLE, "nobody is there");
    return NULL;
  }
  CHECK(count == 1 && !strcmp(settings[0], "token") && !strcmp(settings[1], "secret"));
  ++connections;
  return state;
}

static void disconnect(void* connection) { connections -= connection == held; }

static const char* device(void* connection, int index, int64_t* memory_bytes) {
  *memory_bytes = 42;
  return connection && index == 0 ? "GPU:0" : NULL;
}

static void upload(void* connection, uint64_t tensor, int place, FL_DType dtype, const int64_t* shape,
                   int rank, const void* data, int64_t bytes, FL_Status* own) {
  CHECK(connection == held && tensor < kMostTensors && place == 0);
  held[tensor] = FL_NewTensor(context, dtype, shape, rank, data, (size_t)bytes, NULL, own);
}

static void execute(void* connection, uint64_t tensor, int place, const char* op, const uint64_t* inputs,
                    int count, const int64_t* attributes, int attribute_count, FL_Status* own) {
  CHECK(connection == held && tensor < kMostTensors && place == 0 && count == 2);
  FL_Tensor* operands[] = {held[inputs[0]], held[inputs[1]]};
  held[tensor] = FL_Execute(context, FL_FindOp(op, own), operands, count, attributes, attribute_count, own);
}

static void download(void* connection, uint64_t tensor, void* data, int64_t bytes, FL_Status* own) {
  FL_TensorRead(((FL_Tensor**)connection)[tensor], data, (size_t)bytes, own);
}

static void release(void* connection, uint64_t tensor) {
  FL_ReleaseTensor(((FL_Tensor**)connection)[tensor]);
}

static void transports(void) {
  FL_Transport table = {FL_TRANSPORT_ABI_VERSION + 1,
                        sizeof table,
                        held,
                        connect_here,
                        disconnect,
                        device,
                        upload,
                        execute,
                        download,
                        release};
  FL_SessionOptions* options = FL_NewSessionOptions();
  FL_SetTransportOption(options, "token", "secret", status);
  FL_SetTarget(options, "localhost:1,localhost:2", status);
  FL_RegisterTransport(&table, status);
  CHECK_ERROR(FL_FAILED_PRECONDITION, "ABI version 2");
  CHECK(!FL_NewContext(options, status));
  CHECK_ERROR(FL_UNIMPLEMENTED, "there is no transport");
  table.abi_version = FL_TRANSPORT_ABI_VERSION;
  FL_RegisterTransport(&table, status);
  CHECK_OK();
  FL_RegisterTransport(&table, status);
  CHECK_ERROR(FL_ALREADY_EXISTS, "already");
  CHECK(!FL_NewContext(options, status) && connections == 0);
  CHECK_ERROR(FL_UNAVAILABLE, "nobody is there");

  FL_SetTarget(options, "local,localhost:1", status);
  FL_Context* remote = FL_NewContext(options, status);
  FL_DeleteSessionOptions(options);
  FL_DeviceList* devices = FL_ContextListDevices(remote, status);
  const int last = FL_DeviceListCount(devices) - 1;
  const char* name = "/job:worker/replica:0/task:0/device:GPU:0";
  CHECK(!strcmp(FL_DeviceListName(devices, last, status), name));
  CHECK(!strcmp(FL_DeviceListType(devices, last, status), "GPU") &&
        FL_DeviceListMemoryBytes(devices, last, status) == 42);
  FL_DeleteDeviceList(devices);

  FL_Tensor* operands[] = {FL_TensorToDevice(remote, number(6), name, status), number(7)};
  FL_DeleteContext(remote);
  FL_Tensor* product = FL_Execute(context, FL_FindOp("multiply", status), operands, 2, NULL, 0, status);
  CHECK(value_of(product) == 42 && !strcmp(FL_TensorDevice(product), name));
  FL_ReleaseTensor(operands[0]);
  CHECK(connections == 1);
  FL_ReleaseTensor(product);
  CHECK(connections == 0);
}

const Case kRemoteCases[] = {
    {"transports", transports},
    {NULL, NULL},
};
