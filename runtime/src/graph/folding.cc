#include "graph/folding.h"

#include <algorithm>

#include "core/dispatch.h"
#include "core/worker.h"

namespace felloe {

struct Folded {
  uint64_t serial;
  Ref tensor, packed;  // The table's mutex guards both.
};

namespace {

std::atomic<uint64_t> folded_count{0};

// Finds a folded value by a description of how it is computed.
struct FoldedTable {
  std::shared_ptr<Folded> find(const std::string& description) {
    std::lock_guard lock(mutex);
    if (entries.size() > purge_above) {
      for (auto entry = entries.begin(); entry != entries.end();)
        entry = entry->second.expired() ? entries.erase(entry) : std::next(entry);
      purge_above = 2 * entries.size() + 1024;
    }
    std::weak_ptr<Folded>& entry = entries[description];
    std::shared_ptr<Folded> found = entry.lock();
    if (!found) entry = found = std::make_shared<Folded>(Folded{++folded_count, {}, {}});
    return found;
  }

  Ref read(const Ref& field) {
    std::lock_guard lock(mutex);
    return field;
  }
  // If two threads race, both get the first one's value.
  Ref keep(Ref& field, const Ref& value) {
    std::lock_guard lock(mutex);
    if (!field) field = value;
    return field;
  }

  std::mutex mutex;
  std::unordered_map<std::string, std::weak_ptr<Folded>> entries;
  size_t purge_above = 1024;
};

PerProcess<FoldedTable>* const folded_table = new PerProcess<FoldedTable>;

// Scalars are made anew for each size, so they are described by their value. Others are described by their
// memory.
std::string describe_capture(const Tensor& tensor) {
  const std::string type = join({tensor.describe(), int64_t{tensor.device->id.kind}, " ",
                                 tensor.device->id.number, " ", tensor.portable, " "});
  if (tensor.size == 1 && tensor.device->is_host() && !tensor.completion)
    return join({"=", type, std::string_view(tensor.data, tensor.bytes())});
  return join({"@", type, tensor.owner().id, " ", reinterpret_cast<intptr_t>(tensor.data), tensor.strides});
}

// The values whose memory may reach the caller. Some consumers of DLPack ignore that it is read-only.
Flags escaping_values(const Program& program) {
  Flags escapes(program.values.size());
  for (int value : program.outputs) escapes[value] = true;
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    const auto outputs = escapes.begin() + node->first_output;
    if ((node->op && !node->op->view) || std::count(outputs, outputs + node->output_count, true) == 0)
      continue;
    for (int value : node->inputs) escapes[value] = true;
  }
  return escapes;
}

}  // namespace

Constants::Constants(Context& context, const Program& program, Inputs inputs)
    : context_(context),
      program_(program),
      entries_(program.values.size()),
      producers_(program.values.size()),
      computed_(program.values.size()) {
  // A result that is larger than this and than its inputs is not worth keeping.
  constexpr int64_t kSmallBytes = 1 << 20;
  FoldedTable& table = folded_table->get();
  const Flags escapes = escaping_values(program);
  std::vector<int64_t> stored(program.values.size());  // The elements that each constant has in memory.
  for (int index = 0; index < inputs.size(); ++index) {
    const int value = program.inputs[index];
    if (!program.values[value].is_constant) continue;
    entries_[value] = table.find(describe_capture(*inputs[index]));
    computed_[value] = Ref(inputs[index]);
    stored[value] = smaller(inputs[index]->size, inputs[index]->owner().size);
  }
  for (const Node& node : program.nodes) {
    if (!node.op || escapes[node.first_output]) continue;
    if (!std::all_of(node.inputs.begin(), node.inputs.end(), [this](int value) { return has(value); }))
      continue;
    std::string description = join({node.op->name, Span<int64_t>(node.attributes)});
    int64_t elements = 0;
    for (int value : node.inputs) {
      elements += stored[value];
      description += join({" ", entries_[value]->serial});
    }
    const Spec& result = program.values[node.first_output];
    const int64_t size = checked_size(result.shape);
    if (!node.op->view && size > larger(elements, kSmallBytes / width_of(result.dtype))) continue;
    entries_[node.first_output] = table.find(description);
    producers_[node.first_output] = &node;
    stored[node.first_output] = node.op->view ? smaller(size, elements) : size;
  }
}

Ref Constants::compute(int wanted) {
  std::vector<int> pending = {wanted};
  while (!pending.empty()) {
    const int value = pending.back();
    if (!computed_[value]) computed_[value] = folded_table->get().read(entries_[value]->tensor);
    if (computed_[value]) {
      pending.pop_back();
      continue;
    }
    const Node& node = *producers_[value];
    std::vector<Tensor*> operands;
    for (int input : node.inputs) {
      operands.push_back(computed_[input].get());
      if (!computed_[input]) pending.push_back(input);
    }
    if (pending.back() == value) computed_[value] = dispatch(context_, *node.op, operands, node.attributes);
  }
  return computed_[wanted];
}

Ref Constants::get(int value) {
  if (!producers_[value]) return computed_[value];
  return folded_table->get().keep(entries_[value]->tensor, compute(value));
}

Ref Constants::packed(int value, const std::function<Ref(Tensor&)>& pack) {
  FoldedTable& table = folded_table->get();
  if (Ref existing = table.read(entries_[value]->packed)) return existing;
  const Ref matrix = compute(value);
  await_elements(*matrix);
  return table.keep(entries_[value]->packed, pack(*matrix));
}

}  // namespace felloe
