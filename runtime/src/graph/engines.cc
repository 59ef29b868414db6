#include <map>
#include <mutex>

#include "graph/graph.h"

namespace felloe {
namespace {

std::mutex engines_mutex;
auto* const engines = new std::map<std::string, Engine>{{"graph", {true}}, {"verbatim", {false}}};

bool same_signature(const Function& a, const Function& b) {
  if (b.state || !a.free_axes != !b.free_axes) return false;
  if (a.input_count() != b.input_count() || a.program->output_count() != b.program->output_count())
    return false;
  for (int index = 0; index < a.input_count(); ++index) {
    if (!a.program->input(index).same_type(b.program->input(index))) return false;
    for (int axis = 0; axis < a.program->input(index).shape.rank(); ++axis) {
      if (!a.axis_name(index, axis) != !b.axis_name(index, axis)) return false;
    }
  }
  for (int index = 0; index < a.program->output_count(); ++index) {
    if (!a.program->output(index).same_type(b.program->output(index))) return false;
  }
  return true;
}

}  // namespace

void register_engine(const std::string& name, const Engine& engine) {
  if (name.empty()) invalid("an engine needs a name");
  std::lock_guard lock(engines_mutex);
  if (!engines->emplace(name, engine).second)
    fail(FL_ALREADY_EXISTS, "there is already a tracing engine named '", name, "'");
}

std::vector<std::string> engine_names() {
  std::lock_guard lock(engines_mutex);
  std::vector<std::string> names;
  for (const auto& entry : *engines) names.push_back(entry.first);
  return names;
}

Engine find_engine(const std::string& name) {
  {
    std::lock_guard lock(engines_mutex);
    if (const auto found = engines->find(name); found != engines->end()) return found->second;
  }
  invalid("there is no tracing engine named '", name,
          "'; the known ones are: ", comma_separated(engine_names()));
}

Function compile(const Engine& engine, Function traced) {
  traced.number_inputs_and_outputs();
  if (!engine.compile) return traced;
  Error status;
  const std::unique_ptr<Function> compiled(engine.compile(engine.state, &traced, &status));
  throw_if_failed(status);
  if (!compiled || !same_signature(traced, *compiled))
    invalid("the engine must return a function with the same inputs and outputs");
  return *compiled;
}

}  // namespace felloe
