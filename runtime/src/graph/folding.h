// Constant folding. Results are shared by every plan in the process that computes the same thing from the
// same memory, such as the plans of one graph for different sizes.
#pragma once

#include <functional>

#include "graph/program.h"

namespace felloe {

// One folded value. It is freed with the last plan that uses it.
struct Folded;
using FoldedValues = std::vector<std::shared_ptr<Folded>>;

// The values of a program that are the same at every call. Each is computed when it is first asked for.
class Constants {
 public:
  Constants(Context& context, const Program& program, Inputs inputs);

  bool has(int value) const { return entries_[value] != nullptr; }
  // Returns a constant, which is kept for other plans.
  Ref get(int value);
  // Returns a constant matrix in the layout that `pack` gives it, which is kept for other plans.
  Ref packed(int value, const std::function<Ref(Tensor&)>& pack);
  // A plan must hold these for as long as other plans are to share its constants.
  const FoldedValues& entries() const { return entries_; }

 private:
  Ref compute(int value);

  Context& context_;
  const Program& program_;
  FoldedValues entries_;
  std::vector<const Node*> producers_;
  Refs computed_;
};

}  // namespace felloe
