/* Runs the case that its argument names. Each must leave no tensor behind. */
#include "check.h"

FL_Status* status;
FL_Context* context;

static FL_Tensor* kept[1024];
static int kept_count;

FL_Tensor* keep(FL_Tensor* owned) {
  CHECK(owned && kept_count < 1024);
  return kept[kept_count++] = owned;
}

FL_Tensor* number(double value) { return keep(FL_NewScalar(FL_FLOAT64, &value, status)); }

FL_Tensor* apply(const char* op, FL_Tensor* a, FL_Tensor* b) {
  FL_Tensor* inputs[] = {a, b};
  return keep(FL_Execute(context, FL_FindOp(op, status), inputs, b ? 2 : 1, NULL, 0, status));
}

double value_of(FL_Tensor* scalar) {
  double value = 0;
  FL_TensorRead(scalar, &value, sizeof value, status);
  CHECK_OK();
  return value;
}

int main(int argc, char** argv) {
  const Case* groups[] = {kBasicCases, kGraphCases, kParallelCases, kFileCases, kRemoteCases};
  int ran = 0;
  status = FL_NewStatus();
  context = FL_NewContext(NULL, status);
  CHECK(argc == 2 && context);
  for (size_t group = 0; group < sizeof groups / sizeof *groups; ++group) {
    for (const Case* each = groups[group]; each->name; ++each) {
      if (strcmp(each->name, argv[1]) != 0) continue;
      each->run();
      ++ran;
    }
  }
  FL_DeleteContext(context);
  while (kept_count > 0) FL_ReleaseTensor(kept[--kept_count]);
  CHECK(ran == 1 && FL_LiveTensorCount() == 0);
  FL_DeleteStatus(status);
  return 0;
}
