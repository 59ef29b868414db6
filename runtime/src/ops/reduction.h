#pragma once

#include "core/tensor.h"

namespace felloe {

// Keeps the axis, with a length of 1. The reducer's result must have the input's dtype.
Ref reduce_along(int reducer, Tensor& input, int axis);

struct IntegerRange {
  int64_t lowest, highest;
};

// The extremes of an integer tensor that is not empty. On a GPU this waits for the device.
IntegerRange integer_range(Tensor& integers);

}  // namespace felloe
