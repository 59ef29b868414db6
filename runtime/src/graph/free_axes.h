// What lets a function take inputs of many sizes: its recipe, its symbolic lengths, and the programs that
// were built for recent sizes.
#pragma once

#include <list>

#include "graph/recipe.h"

namespace felloe {

// A tensor that a recipe takes as one of its last inputs.
struct Capture {
  Ref tensor;
  // Unless this is fixed, the tensor is 0-d and holds this length, so it is made again for each size.
  Length length;
};

class FreeAxes {
 public:
  // Each axis must be the length of an axis of some input.
  FreeAxes(std::shared_ptr<const Axes> axes, Recipe recipe, std::vector<Capture> captures,
           const Device& device);

  const char* axis_name(int input, int axis) const;
  Refs call(Context& context, Inputs inputs) const;

  const std::shared_ptr<const Axes> axes;
  const Recipe recipe;
  const std::vector<Capture> captures;

 private:
  friend Function function_with(Context& context, std::shared_ptr<const FreeAxes> free_axes);

  // Where a call finds the size of an axis.
  struct Source {
    int term, input, axis;
  };
  struct Recent {
    std::mutex mutex;
    std::list<std::pair<std::vector<int64_t>, std::shared_ptr<const Function>>> functions;
  };

  Lengths terms_at(const Lengths& sizes) const;
  Refs captures_at(const Builder& builder) const;
  [[noreturn]] void fail_at(const Lengths& sizes, const Error& error) const;
  std::shared_ptr<const Function> specialised(Context& context, const std::vector<int64_t>& sizes) const;
  Refs add_to_trace(Context& context, Graph& graph, Inputs inputs, const Lengths& sizes) const;

  const Device& device_;
  std::vector<Source> sources_;
  mutable PerProcess<Recent> recent_;
};

// Returns a function that is built at the example sizes, which checks the recipe, and takes any others.
Function function_with(Context& context, std::shared_ptr<const FreeAxes> free_axes);
// Does the same for a function that was just traced with these axes.
Function with_free_axes(Context& context, const Function& traced, std::shared_ptr<Axes> axes);

}  // namespace felloe
