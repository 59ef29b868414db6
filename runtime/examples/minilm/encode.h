/* What embed.c and finetune.c share: error handling, and running the encoder on saved tokens. */
#include <felloe.h>
#include <stdio.h>
#include <stdlib.h>

static void check(const FL_Status* status) {
  if (FL_GetCode(status) == FL_OK) return;
  fprintf(stderr, "%s: %s\n", FL_CodeName(FL_GetCode(status)), FL_Message(status));
  exit(1);
}

/* Returns an owned float32 tensor with an embedding for each row of the two .npy files. */
static FL_Tensor* encode(FL_Context* context, const char* graph, const char* ids, const char* mask,
                         FL_Status* status) {
  FL_Function* encoder = FL_FunctionLoad(context, graph, NULL, status);
  check(status);
  FL_Tensor *inputs[2], *embeddings;
  inputs[0] = FL_LoadNpy(context, ids, NULL, status);
  check(status);
  inputs[1] = FL_LoadNpy(context, mask, NULL, status);
  check(status);
  FL_FunctionCall(context, encoder, inputs, 2, &embeddings, 1, status);
  check(status);
  FL_ReleaseTensor(inputs[0]);
  FL_ReleaseTensor(inputs[1]);
  FL_DeleteFunction(encoder);
  return embeddings;
}
