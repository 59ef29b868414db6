// What the ops that run along one axis share. Their attribute is the axis, and only the host has kernels.
#pragma once

#include "ops/value.h"

namespace felloe {

// Dense (outer, length, inner) arrays.
struct Lines {
  const char* input;
  char* output;
  int64_t outer, length, inner;

  int64_t start_of(int64_t line) const {
    return inner == 1 ? line * length : line / inner * length * inner + line % inner;
  }
};

void infer_lines(const Call& call, Inferred& result);
void run_on_lines(const Call& call, Tensor& output, void (*kernel)(const Lines& lines));

}  // namespace felloe
