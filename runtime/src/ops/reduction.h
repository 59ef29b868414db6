#pragma once

#include "core/tensor.h"

namespace felloe {

struct IntegerRange {
  int64_t lowest, highest;
};

// The extremes of an integer tensor that is not empty. On a GPU this waits for the device.
IntegerRange integer_range(Tensor& integers);

}  // namespace felloe
