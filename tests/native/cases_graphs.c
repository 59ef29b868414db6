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

/* Traces the sum of a vector of `size` elements, divided by that size. */
static FL_Function* trace_mean(int64_t size) {
  FL_Graph* graph = FL_NewGraph(context, NULL, status);
  FL_Tensor* x = keep(FL_GraphInput(graph, FL_FLOAT64, &size, 1, NULL, status));
  FL_Tensor* mean = apply("divide", apply("sum", x, NULL), number((double)size));
  FL_Function* function = FL_GraphFinish(graph, &mean, 1, status);
  FL_DeleteGraph(graph);
  return function;
}

static void named_inputs_of_any_batch_size(void) {
  const int64_t sizes[] = {2, 7, 31}, length = 4, last = 3;
  const char *name = "samples", *device;
  FL_Function* traces[] = {trace_mean(2), trace_mean(7), trace_mean(31)};
  const FL_Function* const* given = (const FL_Function* const*)traces;
  CHECK(!FL_FunctionForAnyBatch(context, given, sizes, 2, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "three batch sizes");
  FL_Function* general = FL_FunctionForAnyBatch(context, given, sizes, 3, status);
  CHECK(general && !strcmp(FL_FunctionInputName(general, 0), "input_0"));
  CHECK(!FL_FunctionWithInputNames(general, &name, 0, status));
  CHECK_ERROR(FL_INVALID_ARGUMENT, "0 names for 1 inputs");
  FL_Function* named = FL_FunctionWithInputNames(general, &name, 1, status);

  size_t size;
  char* bytes = FL_FunctionSerialize(named, &size, status);
  FL_Function* loaded = FL_FunctionParse(context, bytes, size, NULL, status);
  CHECK(!strcmp(FL_FunctionInputName(loaded, 0), name) && !FL_FunctionInputName(loaded, 1));
  FL_DType dtype;
  int64_t shape[FL_MAX_RANK];
  CHECK(FL_FunctionInput(loaded, 0, &dtype, shape, &device, status) == 1 && shape[0] == FL_ANY_BATCH);
  double samples[] = {1, 2, 3, 10}, element;
  FL_Tensor* batch =
      keep(FL_NewTensor(context, FL_FLOAT64, &length, 1, samples, sizeof samples, NULL, status));
  CHECK(call(loaded, batch) == 4 && !FL_FunctionCaptures(loaded, batch));
  FL_TensorReadElement(batch, &last, &element, status);
  CHECK(element == 10);
  FL_TensorReadElement(batch, &length, &element, status);
  CHECK_ERROR(FL_OUT_OF_RANGE, "position (4,)");

  FL_Free(bytes);
  for (int index = 0; index < 3; ++index) FL_DeleteFunction(traces[index]);
  FL_DeleteFunction(general);
  FL_DeleteFunction(named);
  FL_DeleteFunction(loaded);
}

const Case kGraphCases[] = {
    {"named_inputs_of_any_batch_size", named_inputs_of_any_batch_size},
    {"engines_and_saving", engines_and_saving},
    {"loops", loops},
    {"bad_loops", bad_loops},
    {NULL, NULL},
};
