/* Embeds sentences with the graph that minilm.py saved, at any batch size and length, with no Python.
 *
 *   cc -std=c99 embed.c $(python -m felloe --cflags --ldflags) -o embed
 *   cd DIR && embed minilm.graph ids.npy mask.npy embeddings.npy
 */
#include <inttypes.h>

#include "encode.h"

int main(int argc, char** argv) {
  if (argc != 5) {
    fprintf(stderr, "usage: %s ENCODER.graph IDS.npy MASK.npy OUT.npy\n", argv[0]);
    return 2;
  }
  FL_Status* status = FL_NewStatus();
  if (!status) return 1;
  FL_Context* context = FL_NewContext(NULL, status);
  check(status);

  FL_Tensor* embeddings = encode(context, argv[1], argv[2], argv[3], status);
  FL_SaveNpy(embeddings, argv[4], status);
  check(status);
  printf("%" PRId64 " numbers in %s\n", FL_TensorElementCount(embeddings), argv[4]);

  FL_ReleaseTensor(embeddings);
  FL_DeleteContext(context);
  FL_DeleteStatus(status);
  return 0;
}
