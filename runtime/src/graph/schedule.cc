// Runs programs: op by op where something is watching, and otherwise with constants folded, elementwise
// ops fused, and a few patterns run as one kernel.
#include <algorithm>
#include <list>
#include <unordered_map>

#include "autodiff/marks.h"
#include "core/dispatch.h"
#include "graph/folding.h"
#include "graph/fusion.h"
#include "graph/graph.h"
#include "graph/patterns.h"

namespace felloe {
namespace {

void dispatch_node(Context& context, const Node& node, Refs& values, std::vector<Tensor*>& operands) {
  operands.clear();
  for (int value : node.inputs) operands.push_back(values[value].get());
  if (node.op) {
    values[node.first_output] = dispatch(context, *node.op, operands, node.attributes);
  } else {
    Refs outputs = dispatch_compound(context, node.compound, operands);
    std::move(outputs.begin(), outputs.end(), values.begin() + node.first_output);
  }
}

struct Patterns {
  // Each pattern runs in the place of its last node, where all its inputs have been computed.
  std::unordered_map<const Node*, std::unique_ptr<Pattern>> ending_at;
  Flags covers;  // By a node's first output.
};

// Also updates `uses`, as a pattern may hold its own form of a constant.
Patterns find_patterns(const Program& program, Constants& constants, std::vector<int>& uses) {
  PatternSearch search = {program, constants, std::vector<const Node*>(program.values.size())};
  for (const Node& node : program.nodes) {
    for (int value : node.inputs) search.only_reader[value] = uses[value] == 1 ? &node : nullptr;
  }
  Patterns patterns = {{}, Flags(program.values.size())};
  const Op* const matmul = &op_named("matmul");
  for (const Node& node : program.nodes) {
    if (node.op != matmul || constants.has(node.first_output) || patterns.covers[node.first_output]) continue;
    const Spec& result = search.result(node);
    if (!result.device->is_host() || !is_floating(result.dtype) || checked_size(result.shape) == 0) continue;
    std::unique_ptr<Pattern> pattern = match_attention(search, node);
    if (!pattern) pattern = match_linear(search, node);
    if (!pattern) continue;
    for (const Node* member : pattern->nodes) {
      patterns.covers[member->first_output] = true;
      for (int value : member->inputs) {
        --uses[value];
        search.only_reader[value] = nullptr;  // No other pattern may take this node.
      }
    }
    for (int value : pattern->inputs) ++uses[value];
    const Node* last = pattern->nodes.back();
    patterns.ending_at[last] = std::move(pattern);
  }
  return patterns;
}

}  // namespace

// The order in which a program's work is done, and when each value is freed.
class Schedule {
 public:
  // Dispatches every node.
  explicit Schedule(const Program& program) {
    for (const Node& node : program.nodes) steps_.push_back({&node});
    plan_memory(program);
  }

  Schedule(const Program& program, Constants constants) : shared_(constants.entries()) {
    std::vector<int> uses(program.values.size());
    for (int value : program.outputs) ++uses[value];
    for (const Node& node : program.nodes) {
      if (node.op && constants.has(node.first_output)) continue;
      for (int value : node.inputs) ++uses[value];
    }
    add_steps(program, constants, uses);
    for (int value = 0; value < static_cast<int>(uses.size()); ++value) {
      const bool is_input = program.values[value].is_constant;
      if (constants.has(value) && uses[value] > 0 && !is_input)
        folded_.emplace_back(value, constants.get(value));
    }
    plan_memory(program);
  }

  Refs run(Context& context, const Program& program, Inputs inputs) const {
    Refs values(program.values.size());
    for (int index = 0; index < inputs.size(); ++index) values[program.inputs[index]] = Ref(inputs[index]);
    for (const auto& [value, tensor] : folded_) values[value] = tensor;
    std::vector<Tensor*> operands;
    for (const Step& step : steps_) {
      if (step.fused) {
        step.fused->run(program, values);
      } else if (step.pattern) {
        step.pattern->run(program, values);
      } else {
        dispatch_node(context, *step.node, values, operands);
      }
      for (int value : step.last_uses) values[value] = Ref();
    }
    Refs outputs;
    outputs.reserve(program.outputs.size());
    for (int value : program.outputs) outputs.push_back(values[value]);
    return outputs;
  }

 private:
  struct Step {
    // Exactly one of these three is set.
    const Node* node;
    std::unique_ptr<FusedOp> fused = nullptr;
    std::unique_ptr<Pattern> pattern = nullptr;
    std::vector<int> last_uses = {};

    const std::vector<int>& inputs() const {
      return fused ? fused->inputs() : pattern ? pattern->inputs : node->inputs;
    }
  };

  // Elementwise nodes of one shape, which wait until something else needs one of their results.
  struct Group {
    const Spec* spec;
    std::vector<FusedOp::Member> members;
    std::vector<int> inputs;
  };

  static MapStep fusable_step(const Program& program, const Node& node, Constants& constants) {
    if (!node.op || !node.op->is_elementwise()) return {-1, 0};
    const Spec& result = program.values[node.first_output];
    if (!result.device->is_host() || checked_size(result.shape) == 0) return {-1, 0};
    const int last = node.inputs.back();
    const Ref constant = constants.has(last) ? constants.get(last) : Ref();
    if (constant) await_elements(*constant);
    return map_step(*node.op, result.dtype, program.values[last], constant.get());
  }

  void add_steps(const Program& program, Constants& constants, std::vector<int>& uses) {
    // A waiting group keeps its inputs alive, so there is a limit to both.
    constexpr size_t kMaxGroups = 8, kMaxInputs = 24;
    std::list<Group> waiting;
    std::vector<Group*> waits_in(program.values.size());
    const auto close = [&](Group* group) {
      add_fused(program, group->members, uses);
      for (const FusedOp::Member& member : group->members) waits_in[member.node->first_output] = nullptr;
      waiting.remove_if([group](const Group& each) { return &each == group; });
    };

    Patterns patterns = find_patterns(program, constants, uses);
    for (const Node& node : program.nodes) {
      if (node.op && patterns.ending_at.count(&node)) {
        std::unique_ptr<Pattern>& pattern = patterns.ending_at[&node];
        for (int value : pattern->inputs) {
          if (waits_in[value]) close(waits_in[value]);
        }
        steps_.push_back({nullptr, nullptr, std::move(pattern)});
      }
      if (node.op && (constants.has(node.first_output) || patterns.covers[node.first_output])) continue;
      const MapStep step = fusable_step(program, node, constants);
      Group* group = nullptr;
      if (step.functor >= 0) {
        const Spec& spec = program.values[node.first_output];
        for (Group& each : waiting) {
          if (each.spec->shape == spec.shape && each.spec->device == spec.device) group = &each;
        }
        if (!group) group = &waiting.emplace_back(Group{&spec, {}, {}});
      }
      for (int value : node.inputs) {
        if (waits_in[value] && waits_in[value] != group) close(waits_in[value]);
        if (group && !waits_in[value] && !std::count(group->inputs.begin(), group->inputs.end(), value))
          group->inputs.push_back(value);
      }
      if (!group) {
        steps_.push_back({&node});
        continue;
      }
      group->members.push_back({&node, step});
      waits_in[node.first_output] = group;
      if (group->inputs.size() >= kMaxInputs) close(group);
      if (waiting.size() > kMaxGroups) close(&waiting.front());
    }
    while (!waiting.empty()) close(&waiting.front());
  }

  void add_fused(const Program& program, Span<FusedOp::Member> members, const std::vector<int>& uses) {
    auto fused = std::make_unique<FusedOp>(program, members, uses);
    if (fused->fits()) return steps_.push_back({nullptr, std::move(fused)});
    add_fused(program, members.first(members.size() / 2), uses);
    add_fused(program, members.from(members.size() / 2), uses);
  }

  void plan_memory(const Program& program) {
    Flags needed_later(program.values.size());
    for (int value : program.outputs) needed_later[value] = true;
    for (int value : program.inputs) needed_later[value] = true;
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      if (step->fused) step->fused->plan_reuse(program, needed_later);
      for (int value : step->inputs()) {
        if (!needed_later[value]) step->last_uses.push_back(value);
        needed_later[value] = true;
      }
    }
  }

  std::vector<Step> steps_;
  std::vector<std::pair<int, Ref>> folded_;
  FoldedValues shared_;
};

// Each is made by the first run that needs it.
struct Schedules {
  ~Schedules() {
    delete stepwise.load();
    delete optimised.load();
  }

  // Threads that race make one each, and all use the winner's.
  template <class Make>
  static const Schedule& get(std::atomic<const Schedule*>& slot, Make make) {
    const Schedule* existing = slot.load(std::memory_order_acquire);
    if (existing) return *existing;
    std::unique_ptr<const Schedule> made = make();
    return slot.compare_exchange_strong(existing, made.get()) ? *made.release() : *existing;
  }

  std::atomic<const Schedule*> stepwise{nullptr}, optimised{nullptr};
};

std::shared_ptr<Schedules> new_schedules() { return std::make_shared<Schedules>(); }

Refs run_program(Context& context, const Program& program, Inputs inputs) {
  const ThreadState thread = this_thread;
  throw_if_cancelled(thread);
  Graph* graph = destination_graph(inputs);
  bool observed = graph || thread.tapes || context.logging || context.background;
  // The tape of another thread must be able to tell which outputs depend on what it watches.
  for (const Tensor* input : inputs) observed = observed || recording_marks(*input) != 0;
  if (program.optimises && !observed) {
    const auto optimise = [&] {
      return std::make_unique<Schedule>(program, Constants(context, program, inputs));
    };
    return Schedules::get(program.schedules->optimised, optimise).run(context, program, inputs);
  }
  const Schedule& stepwise =
      Schedules::get(program.schedules->stepwise, [&] { return std::make_unique<Schedule>(program); });
  if (!graph) return stepwise.run(context, program, inputs);
  // Even the ops on captured tensors belong in the graph.
  const InGraph scope(*graph);
  return stepwise.run(context, program, inputs);
}

}  // namespace felloe
