// A recipe lists the calls that build a program. Saved graphs are recipes, and a graph with free axes keeps
// its recipe to build a program for each size. Building goes through the ordinary dispatch and ordinary
// tapes, so the program has the checks, the shapes and the backward pass that eager code would have at that
// size.
#pragma once

#include "graph/graph.h"

namespace felloe {

// Values are numbered in order: the inputs, and then each step's outputs.
struct Recipe {
  struct Input {
    DType dtype;
    Lengths shape;
  };
  struct Step {
    std::string name;  // That of an op, a compound, or a call to a tape.
    std::vector<int> inputs;
    Lengths attributes;
    std::string label;
    std::vector<Recipe> programs;
  };

  std::vector<Input> inputs;
  std::vector<Step> steps;
  std::vector<int> outputs;
};

// Returns null if the name is not a compound's.
const CompoundKind* find_compound(std::string_view name);
Recipe recipe_of(const Program& program);

// Follows recipes, and places all their work on one device.
class Builder {
 public:
  // `terms` has a value for each term that the recipes' lengths refer to.
  Builder(Context& context, const Device& device, const Lengths& terms)
      : context_(context), device_(device), terms_(terms) {}

  Length resolve(const Length& length) const { return length.is_fixed() ? length : terms_[length.term]; }
  Lengths resolve(const Lengths& lengths) const;
  // Builds a function whose last inputs are `captures`.
  Function function(const Recipe& recipe, Refs captures) const;
  // Adds the recipe's steps to a graph, and returns the outputs. `values` holds the inputs.
  Refs add_steps(Graph& graph, const Recipe& recipe, Refs values) const;

 private:
  Function finish(Graph& graph, const Recipe& recipe, Span<Ref> captures) const;
  Refs add_compound(Graph& graph, const CompoundKind& kind, const Recipe::Step& step, Refs inputs) const;

  Context& context_;
  const Device& device_;
  const Lengths& terms_;
};

}  // namespace felloe
