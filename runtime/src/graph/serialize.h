// The saved form of a function; docs/felloe-graphs.md describes it.
#pragma once

#include "graph/graph.h"

namespace felloe {

// A program in its saved form. Each length and attribute is followed by its slope: what it gains when the
// batch size grows by one.
struct SavedProgram {
  // With every slope 0.
  explicit SavedProgram(const Program& program);

  struct Adjustable {
    size_t offset;
    const char* owner;  // The op's name, for messages.
  };
  std::string bytes;
  std::vector<Adjustable> adjustable;
};

// Builds a saved program again, for a batch that is `growth` larger. The inputs that `constants` flags may be
// folded.
ProgramPtr read_program(Context& context, std::string_view bytes, const Device& device, int64_t growth,
                        const Flags& constants);
// The slope of each length of each input.
std::vector<Dims> read_input_slopes(std::string_view bytes);

std::string serialize(const Function& function);
Function parse_function(Context& context, std::string_view bytes, const Device& device);

}  // namespace felloe
