#include "check.h"

static void statuses(void) {
  FL_SetStatus(status, FL_DATA_LOSS, "gone");
  CHECK_ERROR(FL_DATA_LOSS, "gone");
  CHECK(FL_FindOp("add", status) && FL_GetCode(status) == FL_OK && !*FL_Message(status));
  FL_SetStatus(status, 99, NULL);
  CHECK(FL_GetCode(status) == FL_UNKNOWN);
  CHECK(FL_UNAUTHENTICATED == 16 && strcmp(FL_CodeName(16), "UNAUTHENTICATED") == 0);
}

static void deleting_null(void) {
  FL_DeleteStatus(NULL);
  FL_DeleteStringList(NULL);
  FL_DeleteSessionOptions(NULL);
  FL_DeleteContext(NULL);
  FL_DeleteDeviceList(NULL);
  FL_ReleaseTensor(NULL);
  FL_DeleteTape(NULL);
  FL_DeleteGraph(NULL);
  FL_AbortWhile(NULL);
  FL_DeleteFunction(NULL);
  FL_DeleteParallelDevice(NULL);
  FL_DeleteParallelTensor(NULL);
  FL_CloseFile(NULL);
  FL_DeleteBlockCache(NULL);
  FL_Free(NULL);
  CHECK(value_of(apply("add", number(1), number(2))) == 3);
}

static void options_and_devices(void) {
  FL_SessionOptions* options = FL_NewSessionOptions();
  FL_SetTarget(options, "local,oops", status);
  CHECK_ERROR(FL_INVALID_ARGUMENT, "'oops'");
  FL_SetTarget(options, "local,localhost:2222", status);
  CHECK_OK();
  CHECK(!FL_NewContext(options, status));
  CHECK_ERROR(FL_UNIMPLEMENTED, "'localhost:2222'");
  FL_SetTarget(options, "", status);
  FL_SetCpuDeviceCount(options, 2, status);
  FL_Context* own = FL_NewContext(options, status);
  FL_DeviceList* list = FL_ContextListDevices(own, status);
  FL_DeleteSessionOptions(options);
  FL_DeleteContext(own);

  const int count = FL_DeviceListCount(list);
  CHECK(count >= 2 && (count == 2) == (*FL_DeviceListNoGpuReason(list) != 0));
  CHECK(strcmp(FL_DeviceListName(list, 1, status), "/job:localhost/replica:0/task:0/device:CPU:1") == 0);
  CHECK(!FL_DeviceListName(list, count, status) && !FL_DeviceListType(list, -1, status));
  CHECK(FL_DeviceListMemoryBytes(list, count, status) == -1);
  CHECK_ERROR(FL_INVALID_ARGUMENT, "out of range");
  CHECK(strcmp(FL_DeviceListType(list, 0, status), "CPU") == 0 &&
        FL_DeviceListMemoryBytes(list, 0, status) > 0);
  CHECK_OK();
  FL_DeleteDeviceList(list);
}

static void tensors_and_ops(void) {
  const int32_t elements[] = {1, 2, 3, 4, 5, 6};
  const int64_t shape[] = {2, 3}, huge[] = {INT64_MAX, 2}, over_rows[] = {0, 0};
  FL_Tensor* x = keep(FL_NewTensor(context, FL_INT32, shape, 2, elements, sizeof elements, "cpu:0", status));
  FL_ContextLogOps(context, 1);
  FL_Tensor* sums = keep(FL_Execute(context, FL_FindOp("sum", status), &x, 1, over_rows, 2, status));
  sums = keep(FL_TensorFromDLPack(FL_TensorToDLPack(sums, status), status));
  int64_t result[3];
  FL_TensorRead(sums, result, sizeof result, status);
  CHECK(FL_TensorDType(sums) == FL_INT64 && FL_TensorRank(sums) == 1 && FL_TensorShape(sums)[0] == 3);
  CHECK(result[0] == 5 && result[2] == 9);
  FL_StringList* log = FL_ContextTakeOpLog(context, status);
  CHECK(FL_StringListCount(log) == 1 && strcmp(FL_StringListAt(log, 0), "sum") == 0 &&
        !FL_StringListAt(log, 1));
  FL_DeleteStringList(log);

  FL_TensorRead(sums, result, 8, status);
  CHECK_ERROR(FL_INVALID_ARGUMENT, "takes 24 bytes, not 8");
  CHECK(!FL_NewTensor(context, FL_INT32, huge, 2, elements, sizeof elements, NULL, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "overflows");
  CHECK(!FL_NewTensor(context, 77, shape, 2, elements, sizeof elements, NULL, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "77 is not a dtype");
  FL_Tensor* with_null[] = {x, NULL};
  CHECK(!FL_Execute(context, FL_FindOp("add", status), with_null, 2, NULL, 0, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "entry 1 of 'inputs'");
  CHECK(!FL_FindOp("nonsense", status) && !FL_OpAt(FL_OpCount()));
  CHECK_ERROR(FL_NOT_FOUND, "'nonsense'");
}

static void asynchronous_errors(void) {
  FL_SessionOptions* options = FL_NewSessionOptions();
  FL_SetAsynchronous(options, 1);
  FL_Context* background = FL_NewContext(options, status);
  const int64_t two = 2, minus_one = -1;
  FL_Tensor* inputs[] = {keep(FL_NewScalar(FL_INT64, &two, status)),
                         keep(FL_NewScalar(FL_INT64, &minus_one, status))};
  FL_Tensor* bad = keep(FL_Execute(background, FL_FindOp("pow", status), inputs, 2, NULL, 0, status));
  FL_Tensor* derived = keep(FL_Execute(background, FL_FindOp("exp", status), &bad, 1, NULL, 0, status));
  CHECK_OK();
  FL_DeleteContext(background);
  FL_DeleteSessionOptions(options);
  FL_TensorStatus(derived, status);
  CHECK_ERROR(FL_INVALID_ARGUMENT, "pow: ");
  CHECK(FL_TensorIsDeferred(bad) && !FL_Execute(context, FL_FindOp("abs", status), &bad, 1, NULL, 0, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "pow: ");
}

static void tapes(void) {
  FL_Tensor *sources[] = {number(3), number(4)}, *x = sources[0], *first[2], *second;
  FL_Tape *outer = FL_NewTape(0, status), *inner = FL_NewTape(0, status);
  FL_TapeBegin(outer, status);
  FL_TapeBegin(inner, status);
  FL_TapeWatch(outer, x, status);
  FL_TapeWatch(inner, x, status);
  FL_Tensor* cube = apply("multiply", apply("square", x, NULL), x);
  FL_TapeEnd(inner, status);
  CHECK(FL_TapeOpCount(inner, status) == 2);
  FL_TapeGradient(context, inner, &cube, NULL, 1, sources, 2, first, status);
  CHECK(value_of(keep(first[0])) == 27 && !first[1]);
  FL_TapeGradient(context, outer, first, &sources[1], 1, &x, 1, &second, status);
  CHECK(value_of(keep(second)) == 18 * 4);
  FL_TapeGradient(context, inner, &cube, NULL, 1, &x, 1, &second, status);
  CHECK_ERROR(FL_FAILED_PRECONDITION, "persistent");
  CHECK(!second);
  FL_DeleteTape(inner);
  FL_DeleteTape(outer); /* Still recording. */
  CHECK(value_of(apply("square", x, NULL)) == 9);
}

static void reversed(void* state, FL_Tensor* const* incoming, int count, FL_Tensor** outgoing,
                     int input_count, FL_Status* own) {
  CHECK(*(int*)state == 0 && count == 1 && input_count == 1);
  outgoing[0] = FL_Execute(context, FL_FindOp("negative", own), incoming, 1, NULL, 0, own);
}

static void count_call(void* state) { ++*(int*)state; }

static void custom_gradients(void) {
  int freed = 0;
  FL_Tensor *x = number(3), *y, *gradient;
  FL_Tape* tape = FL_NewTape(1, status);
  FL_TapeBegin(tape, status);
  FL_TapeWatch(tape, x, status);
  FL_CustomGradient(context, &x, 1, &x, 1, reversed, &freed, count_call, &y, status);
  FL_TapeGradient(context, tape, &y, NULL, 1, &x, 1, &gradient, status);
  CHECK(value_of(keep(y)) == 3 && value_of(keep(gradient)) == -1 && freed == 0);
  FL_DeleteTape(tape);
  CHECK(freed == 1);
  FL_CustomGradient(context, &x, 1, &x, 1, NULL, &freed, count_call, &y, status);
  CHECK(FL_GetCode(status) == FL_INVALID_ARGUMENT && freed == 2);
}

const Case kBasicCases[] = {
    {"statuses", statuses},
    {"deleting_null", deleting_null},
    {"options_and_devices", options_and_devices},
    {"tensors_and_ops", tensors_and_ops},
    {"asynchronous_errors", asynchronous_errors},
    {"tapes", tapes},
    {"custom_gradients", custom_gradients},
    {NULL, NULL},
};
