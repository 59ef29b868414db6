#include "check.h"

static FL_Tensor* scalar_input(FL_Graph* graph) {
  return keep(FL_GraphInput(graph, FL_FLOAT64, NULL, 0, NULL, status));
}

static double call(const FL_Function* function, FL_Tensor* input) {
  FL_Tensor* output;
  FL_FunctionCall(context, function, &input, 1, &output, 1, status);
  return value_of(keep(output));
}

static FL_Function* count_ops(void* state, const FL_Function* traced, FL_Status* own) {
  FL_StringList* ops = FL_FunctionOps(traced, own);
  *(int64_t*)state = FL_StringListCount(ops);
  FL_DeleteStringList(ops);
  return FL_CopyFunction(traced, own);
}

static void engines_and_saving(void) {
  static int64_t seen;
  FL_RegisterEngine("counting", count_ops, &seen, status);
  CHECK(!FL_NewGraph(context, "absent", status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "'absent'; the known ones are: counting, graph, verbatim");
  FL_Graph* graph = FL_NewGraph(context, "counting", status);
  FL_Tensor* y = apply("add", apply("square", scalar_input(graph), NULL), number(1));
  FL_Function* function = FL_GraphFinish(graph, &y, 1, status);
  CHECK(function && seen == 2 && FL_TensorIsSymbolic(y));
  CHECK(!FL_GraphFinish(graph, &y, 1, status));
  CHECK_ERROR(FL_FAILED_PRECONDITION, "finished");
  FL_DeleteGraph(graph);

  size_t size;
  char* bytes = FL_FunctionSerialize(function, &size, status);
  FL_Function* parsed = FL_FunctionParse(context, bytes, size, NULL, status);
  CHECK(call(function, number(3)) == 10 && call(parsed, number(4)) == 17);
  CHECK(!FL_FunctionParse(context, bytes, size - 1, NULL, status) && FL_GetCode(status) == FL_DATA_LOSS);
  FL_Free(bytes);
  FL_DeleteFunction(parsed);
  FL_DeleteFunction(function);
}

/* Multiplies by `x` until the product reaches 100, counting the steps. */
static FL_WhileParams* new_loop(FL_Graph* graph, FL_Tensor* x) {
  FL_Tensor* inputs[] = {number(0), x};
  FL_WhileParams* loop = FL_NewWhile(graph, inputs, 2, status);
  CHECK(loop && loop->count == 2 && loop->cond_graph != loop->body_graph);
  loop->cond_output = apply("less", loop->cond_inputs[1], number(100));
  loop->body_outputs[0] = apply("add", loop->body_inputs[0], number(1));
  loop->body_outputs[1] = apply("multiply", loop->body_inputs[1], x);
  loop->name = "powers";
  return loop;
}

static void loops(void) {
  FL_Graph* graph = FL_NewGraph(context, NULL, status);
  FL_Tensor *x = scalar_input(graph), *outputs[2], *gradient;
  FL_Tape* tape = FL_NewTape(0, status);
  FL_GraphEnter(graph, status);
  FL_TapeBegin(tape, status);
  FL_TapeWatch(tape, x, status);
  FL_FinishWhile(new_loop(graph, x), outputs, status);
  keep(outputs[0]);
  keep(outputs[1]);
  FL_TapeGradient(context, tape, &outputs[1], NULL, 1, &x, 1, &gradient, status);
  FL_DeleteTape(tape);
  FL_GraphExit(graph, status);
  FL_Function* slope = FL_GraphFinish(graph, &gradient, 1, status);
  keep(gradient);
  FL_DeleteGraph(graph);
  CHECK(call(slope, number(5)) == 3 * 25 && call(slope, number(100)) == 1);
  FL_DeleteFunction(slope);
}

static void check_refused(FL_Graph* graph, FL_WhileParams* loop, const char* message) {
  FL_Tensor* outputs[] = {loop->cond_output, loop->cond_output};
  FL_FinishWhile(loop, outputs, status);
  CHECK_ERROR(FL_INVALID_ARGUMENT, message);
  CHECK(!outputs[0] && !outputs[1] && FL_GraphOpCount(graph) == 0);
}

static void bad_loops(void) {
  FL_Graph* graph = FL_NewGraph(context, "verbatim", status);
  FL_Tensor* x = scalar_input(graph);
  CHECK(!FL_NewWhile(graph, &x, 0, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "at least one input");
  FL_AbortWhile(new_loop(graph, x));

  FL_WhileParams* loop = new_loop(graph, x);
  loop->cond_output = NULL;
  check_refused(graph, loop, "condition's output is not set");
  loop = new_loop(graph, x);
  loop->cond_output = loop->cond_inputs[0];
  check_refused(graph, loop, "scalar bool, not float64 ()");
  loop = new_loop(graph, x);
  loop->body_outputs[1] = NULL;
  check_refused(graph, loop, "body output 1 is not set");
  loop = new_loop(graph, x);
  loop->body_outputs[1] = apply("isnan", loop->body_inputs[1], NULL);
  check_refused(graph, loop, "body output 1 is bool ()");
  loop = new_loop(graph, x);
  loop->body_outputs[0] = loop->cond_inputs[0];
  check_refused(graph, loop, "body output 0 belongs to another graph");
  loop = new_loop(graph, x);
  loop->name = NULL;
  check_refused(graph, loop, "needs a name");

  /* The graph captured nothing from any of them. */
  const int64_t live = FL_LiveTensorCount();
  FL_Function* identity = FL_GraphFinish(graph, &x, 1, status);
  FL_DeleteGraph(graph);
  CHECK(call(identity, number(7)) == 7);
  FL_DeleteFunction(identity);
  CHECK(FL_LiveTensorCount() == live + 1);
}

/* Traces total + sum(samples[1:]) / (rows - 1), for more than one row, with named inputs and outputs. */
static FL_Function* trace_running_total(void) {
  const char *inputs[] = {"samples", "total"}, *outputs[] = {"total", "mean"};
  FL_Graph* graph = FL_NewGraph(context, NULL, status);
  FL_Length *rows = FL_GraphFreeAxis(graph, "rows", 5, status), *one = FL_NewLength(1, status);
  FL_Tensor* samples =
      keep(FL_GraphInputWithLengths(graph, FL_FLOAT64, (const FL_Length**)&rows, 1, NULL, status));
  FL_Tensor* total = keep(FL_GraphInput(graph, FL_FLOAT64, NULL, 0, NULL, status));
  FL_Length* has_several = FL_LengthCompute("less", one, rows, status);
  CHECK(FL_LengthDecide(has_several, status) == 1 && !FL_LengthIsFixed(has_several));

  const FL_Length* bounds[] = {one, rows, one};
  FL_Tensor* rest =
      keep(FL_ExecuteWithLengths(context, FL_FindOp("slice", status), &samples, 1, bounds, 3, status));
  FL_Length* count = FL_TensorLength(rest, 0, status);
  char* text = FL_LengthDescribe(count, status);
  int64_t example;
  double real;
  CHECK(FL_TensorHasFreeAxes(rest) && strstr(text, "rows") && !FL_LengthExample(count, &example, &real) &&
        example == 4);
  FL_Tensor* results[2];
  results[1] =
      apply("divide", apply("sum", rest, NULL), keep(FL_LengthToTensor(graph, count, FL_FLOAT64, status)));
  results[0] = apply("add", total, results[1]);

  FL_Function* traced = FL_GraphFinish(graph, results, 2, status);
  CHECK(traced && !strcmp(FL_FunctionInputName(traced, 0), "input_0"));
  CHECK(!FL_FunctionWithInputNames(traced, inputs, 0, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "0 names for 2 inputs");
  FL_Function* half_named = FL_FunctionWithInputNames(traced, inputs, 2, status);
  FL_Function* named = FL_FunctionWithOutputNames(half_named, outputs, 2, status);
  FL_Free(text);
  FL_DeleteLength(rows);
  FL_DeleteLength(one);
  FL_DeleteLength(has_several);
  FL_DeleteLength(count);
  FL_DeleteFunction(traced);
  FL_DeleteFunction(half_named);
  FL_DeleteGraph(graph);
  return named;
}

static void free_axes_and_state(void) {
  const int64_t length = 4, last = 3, too_few = 1;
  const char *name = "total", *device;
  FL_Function* traced = trace_running_total();
  FL_Tensor* start = number(100);
  FL_Function* stateful = FL_FunctionWithState(traced, &name, &start, 1, status);
  size_t size;
  char* bytes = FL_FunctionSerialize(stateful, &size, status);
  FL_Function* loaded = FL_FunctionParse(context, bytes, size, NULL, status);
  CHECK(!strcmp(FL_FunctionInputName(loaded, 0), "samples") && !FL_FunctionInputName(loaded, 1));
  CHECK(!strcmp(FL_FunctionOutputName(loaded, 0), "mean") &&
        !strcmp(FL_FunctionAxisName(loaded, 0, 0), "rows"));
  FL_DType dtype;
  int64_t shape[FL_MAX_RANK];
  CHECK(FL_FunctionInput(loaded, 0, &dtype, shape, &device, status) == 1 && shape[0] == FL_ANY_BATCH);
  FL_StringList *conditions = FL_FunctionConditions(loaded, status),
                *state = FL_FunctionStateNames(loaded, status);
  CHECK(!strcmp(FL_StringListAt(conditions, 0), "rows > 1") && !strcmp(FL_StringListAt(state, 0), name));

  double samples[] = {1, 2, 3, 10}, element;
  FL_Tensor* batch =
      keep(FL_NewTensor(context, FL_FLOAT64, &length, 1, samples, sizeof samples, NULL, status));
  CHECK(call(loaded, batch) == 5 && !FL_FunctionCaptures(loaded, batch));
  FL_Tensor *single = keep(FL_NewTensor(context, FL_FLOAT64, &too_few, 1, samples, 8, NULL, status)), *output;
  FL_FunctionCall(context, loaded, &single, 1, &output, 1, status);
  CHECK_ERROR(FL_INVALID_ARGUMENT, "with rows = 1: the graph is valid only if rows > 1");
  CHECK(value_of(keep(FL_FunctionGetState(loaded, name, status))) == 105);
  FL_FunctionSetState(loaded, name, batch, status);
  CHECK_ERROR(FL_INVALID_ARGUMENT, "'total' must be float64 ()");
  CHECK(!FL_FunctionForAnyBatch(context, NULL, NULL, 0, status));
  CHECK_ERROR(FL_UNIMPLEMENTED, "FL_GraphFreeAxis");

  FL_TensorReadElement(batch, &last, &element, status);
  CHECK(element == 10);
  FL_TensorReadElement(batch, &length, &element, status);
  CHECK_ERROR(FL_OUT_OF_RANGE, "position (4,)");

  FL_Free(bytes);
  FL_DeleteStringList(conditions);
  FL_DeleteStringList(state);
  FL_DeleteFunction(traced);
  FL_DeleteFunction(stateful);
  FL_DeleteFunction(loaded);
}

const Case kGraphCases[] = {
    {"free_axes_and_state", free_axes_and_state},
    {"engines_and_saving", engines_and_saving},
    {"loops", loops},
    {"bad_loops", bad_loops},
    {NULL, NULL},
};
