// Tells the graph compiler what an elementwise op's kernel would do, so that a fused op gives the same bits.
#pragma once

#include "core/op.h"

namespace felloe {

struct MapStep {
  int functor;  // Negative if the kernel does more than apply one.
  int operands;
};

// `last` is the op's last input, and `constant` its value if that is known already.
MapStep map_step(const Op& op, DType result, const Spec& last, const Tensor* constant);

}  // namespace felloe
