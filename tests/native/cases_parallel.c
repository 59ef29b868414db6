#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "check.h"

static FL_ParallelDevice* new_device(void) {
  const char* names[] = {"cpu:0", "cpu:1"};
  FL_ParallelDevice* device = FL_NewParallelDevice(context, names, 2, status);
  CHECK_OK();
  return device;
}

static void parallel_ops(void) {
  FL_ParallelDevice* device = new_device();
  FL_Tensor* components[] = {number(2), number(3)};
  FL_ParallelTensor* packed = FL_ParallelPack(device, components, 2, status);
  const FL_ParallelTensor* input = packed;
  FL_ParallelStartOp(device, FL_FindOp("square", status), &input, 1, NULL, 0, status);
  FL_DeleteParallelTensor(packed);
  FL_ParallelTensor* squares = FL_ParallelJoin(device, status);
  FL_ParallelTensor* total = FL_ParallelAllReduceSum(device, squares, status);
  FL_ParallelUnpack(total, components, 2, status);
  CHECK(value_of(keep(components[0])) == 13 && value_of(keep(components[1])) == 13);
  CHECK(strcmp(FL_TensorDevice(components[1]), FL_ParallelDeviceName(device, 1)) == 0);
  CHECK(!FL_ParallelJoin(device, status));
  CHECK_ERROR(FL_FAILED_PRECONDITION, "no work");
  FL_DeleteParallelTensor(total);
  FL_DeleteParallelTensor(squares);
  FL_DeleteParallelDevice(device);
}

static FL_Tensor* count_run(void* runs, int index, FL_Status* own) {
  (void)index, (void)own;
  __atomic_fetch_add((int*)runs, 1, __ATOMIC_SEQ_CST);
  return NULL;
}

/* Component 0 reports CANCELLED first. Component 1 waits for that, and only then reports the real error. */
static FL_Tensor* fail_late(void* runs, int index, FL_Status* own) {
  while (index == 1 && !FL_IsCancelled()) sched_yield();
  FL_SetStatus(own, index == 0 ? FL_CANCELLED : FL_DATA_LOSS, index == 0 ? "an echo" : "the real error");
  return count_run(runs, index, own);
}

static FL_Tensor* run_until_cancelled(void* runs, int index, FL_Status* own) {
  while (!FL_IsCancelled()) sched_yield();
  return count_run(runs, index, own);
}

static void parallel_failures(void) {
  int runs = 0;
  FL_ParallelDevice* device = new_device();
  FL_ParallelStart(device, fail_late, &runs, status);
  CHECK(!FL_ParallelJoin(device, status) && runs == 2);
  CHECK_ERROR(FL_DATA_LOSS, "the real error");
  FL_ParallelStart(device, count_run, &runs, status);
  FL_ParallelJoin(device, status);
  CHECK(FL_GetCode(status) == FL_OK && runs == 4);
  FL_ParallelStart(device, run_until_cancelled, &runs, status);
  FL_DeleteParallelDevice(device);
  CHECK(runs == 6);
}

static int second_runs;

static void* start_and_join(void* device) {
  FL_Status* own = FL_NewStatus();
  FL_ParallelStart(device, count_run, &second_runs, own);
  FL_ParallelJoin(device, own);
  FL_DeleteStatus(own);
  return NULL;
}

static void second_start_waits(void) {
  int runs = 0;
  pthread_t thread;
  const struct timespec pause = {0, 50000000};
  FL_ParallelDevice* device = new_device();
  FL_ParallelStart(device, count_run, &runs, status);
  pthread_create(&thread, NULL, start_and_join, device);
  nanosleep(&pause, NULL);
  CHECK(__atomic_load_n(&second_runs, __ATOMIC_SEQ_CST) == 0);
  FL_ParallelJoin(device, status);
  pthread_join(thread, NULL);
  CHECK(runs == 2 && second_runs == 2);
  FL_DeleteParallelDevice(device);
}

const Case kParallelCases[] = {
    {"parallel_ops", parallel_ops},
    {"parallel_failures", parallel_failures},
    {"second_start_waits", second_start_waits},
    {NULL, NULL},
};
