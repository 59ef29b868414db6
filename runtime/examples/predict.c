/* Runs a saved graph with no Python, and prints a prediction a line.
 *
 *   cc -std=c99 predict.c $(python -m felloe --cflags --ldflags) -o predict
 *   ./predict DIR/digits.graph DIR/images.npy
 */
#include <felloe.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void check(const FL_Status* status) {
  if (FL_GetCode(status) == FL_OK) return;
  fprintf(stderr, "%s: %s\n", FL_CodeName(FL_GetCode(status)), FL_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    fprintf(stderr, "usage: %s GRAPH IMAGES.npy [DEVICE]\n", argv[0]);
    return 2;
  }
  const char* device = argc == 4 ? argv[3] : NULL;
  FL_Status* status = FL_NewStatus();
  if (!status) return 1;

  FL_Context* context = FL_NewContext(NULL, status);
  check(status);
  FL_Function* predict = FL_FunctionLoad(context, argv[1], device, status);
  check(status);
  FL_Tensor* images = FL_LoadNpy(context, argv[2], device, status);
  check(status);

  FL_Tensor* labels = NULL;
  FL_FunctionCall(context, predict, &images, 1, &labels, 1, status);
  check(status);
  const int64_t count = FL_TensorElementCount(labels);
  int64_t* digits = malloc((size_t)count * sizeof *digits);
  FL_TensorRead(labels, digits, (size_t)count * sizeof *digits, status);
  check(status);
  for (int64_t index = 0; index < count; ++index) printf("%" PRId64 "\n", digits[index]);

  free(digits);
  FL_ReleaseTensor(labels);
  FL_ReleaseTensor(images);
  FL_DeleteFunction(predict);
  FL_DeleteContext(context);
  FL_DeleteStatus(status);
  return 0;
}
