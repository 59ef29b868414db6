/* What the C tests share. A failed check ends the program, naming its line. */
#include <felloe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern FL_Status* status;
extern FL_Context* context;

#define CHECK(condition)                                                                               \
  do {                                                                                                 \
    if (!(condition)) {                                                                                \
      fprintf(stderr, "%s:%d: %s (status: %s)\n", __FILE__, __LINE__, #condition, FL_Message(status)); \
      exit(1);                                                                                         \
    }                                                                                                  \
  } while (0)
#define CHECK_OK() CHECK(FL_GetCode(status) == FL_OK)
#define CHECK_ERROR(code, text) CHECK(FL_GetCode(status) == (code) && strstr(FL_Message(status), text))

/* These return tensors that live until the case ends. */
FL_Tensor* keep(FL_Tensor* owned);
FL_Tensor* number(double value);
/* `b` is null for a unary op. */
FL_Tensor* apply(const char* op, FL_Tensor* a, FL_Tensor* b);

double value_of(FL_Tensor* scalar);

typedef struct {
  const char* name;
  void (*run)(void);
} Case;

/* Each ends with an empty entry. */
extern const Case kBasicCases[], kGraphCases[], kParallelCases[], kFileCases[], kRemoteCases[];
