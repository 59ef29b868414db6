/* Trains a classifier on MiniLM's embeddings, and saves the result, with no Python.
 *
 *   cc -std=c99 finetune.c $(python -m felloe --cflags --ldflags) -o finetune
 *   cd DIR && finetune minilm.graph ids.npy mask.npy labels.npy classifier.graph trained.graph
 *
 * classifier.graph is one whole training step. Its weights and momentum are state, which each call updates.
 * trained.graph is the same step with the trained state, so it can be given as STEP.graph to train further.
 */
#include "encode.h"

enum { kSteps = 100 };

int main(int argc, char** argv) {
  if (argc != 7) {
    fprintf(stderr, "usage: %s ENCODER.graph IDS.npy MASK.npy LABELS.npy STEP.graph OUT.graph\n", argv[0]);
    return 2;
  }
  FL_Status* status = FL_NewStatus();
  if (!status) return 1;
  FL_Context* context = FL_NewContext(NULL, status);
  check(status);

  FL_Tensor* batch[2];
  batch[0] = encode(context, argv[1], argv[2], argv[3], status);
  batch[1] = FL_LoadNpy(context, argv[4], NULL, status);
  check(status);
  FL_Function* step = FL_FunctionLoad(context, argv[5], NULL, status);
  check(status);

  for (int number = 1; number <= kSteps; ++number) {
    FL_Tensor* output;
    float loss;
    FL_FunctionCall(context, step, batch, 2, &output, 1, status);
    check(status);
    FL_TensorRead(output, &loss, sizeof loss, status);
    check(status);
    FL_ReleaseTensor(output);
    if (number == 1 || number % 25 == 0)
      printf("step %d: %s %.4f\n", number, FL_FunctionOutputName(step, 0), loss);
  }
  FL_FunctionSave(step, argv[6], status);
  check(status);

  FL_DeleteFunction(step);
  FL_ReleaseTensor(batch[0]);
  FL_ReleaseTensor(batch[1]);
  FL_DeleteContext(context);
  FL_DeleteStatus(status);
  return 0;
}
