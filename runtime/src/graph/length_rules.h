// Works out the symbolic lengths of an op's result, and records the conditions on which the op depends.
#pragma once

#include "core/op.h"
#include "graph/length.h"

namespace felloe {

// The op's own rule must have accepted the call at the example sizes. That rule runs again at every size, so
// a condition that is not recorded here is still checked.
Lengths result_lengths(const Call& call, const Lengths& attributes);

}  // namespace felloe
