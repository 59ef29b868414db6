// The one path that every op takes, whether it comes from a caller, a gradient or a graph.
#pragma once

#include "core/op.h"

namespace felloe {

// Checks the call; runs it, queues it or adds it to a graph; and shows it to this thread's tapes.
Ref dispatch(Context& context, const Call& call);
inline Ref dispatch(Context& context, const Op& op, Inputs inputs, Attributes attributes = {}) {
  return dispatch(context, {op, inputs, attributes});
}

Ref move_to(Context& context, Tensor& tensor, const Device& device);

}  // namespace felloe
