// The saved form of a function; docs/felloe-graphs.md describes it. Reading builds the graph again through
// the ordinary dispatch, so that a file passes every check that a caller would.
#include <array>
#include <cstring>

#include "core/dispatch.h"
#include "core/layout.h"
#include "graph/graph.h"

namespace felloe {
namespace {

constexpr std::string_view kMagic =
    "\x89"
    "FELLOE\n";
constexpr int64_t kFormat = 1;
constexpr size_t kWord = sizeof(int64_t);
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

int64_t crc32(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table = {};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
    }
    return table;
  }();
  uint32_t crc = ~0u;
  for (char byte : bytes) crc = crc >> 8 ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

struct Writer {
  void number(int64_t value) { bytes.append(reinterpret_cast<const char*>(&value), kWord); }
  void text(std::string_view value) {
    number(static_cast<int64_t>(value.size()));
    bytes += value;
  }
  void numbers(Span<int64_t> values) {
    number(values.size());
    for (int64_t value : values) number(value);
  }
  void values(const std::vector<int>& used, const std::vector<int64_t>& renumbered) {
    number(static_cast<int64_t>(used.size()));
    for (int value : used) number(renumbered[value]);
  }

  void program(const Program& source) {
    std::vector<int64_t> renumbered(source.values.size());
    int64_t next = 0;
    number(source.input_count());
    for (int value : source.inputs) {
      renumbered[value] = next++;
      number(static_cast<int64_t>(source.values[value].dtype));
      numbers(source.values[value].shape);
    }
    number(static_cast<int64_t>(source.nodes.size()));
    for (const Node& node : source.nodes) {
      text(node.name());
      values(node.inputs, renumbered);
      numbers(node.op ? node.attributes : node.compound->attributes);
      for (int output = 0; output < node.output_count; ++output)
        renumbered[node.first_output + output] = next++;
      if (node.op) continue;
      text(node.compound->label);
      for (const ProgramPtr& inner : node.compound->programs) program(*inner);
    }
    values(source.outputs, renumbered);
  }

  std::string bytes;
};

class Reader {
 public:
  Reader(Context& context, std::string_view bytes, const Device& device)
      : context_(context), rest_(bytes), device_(device) {}

  int64_t number() {
    int64_t value;
    std::memcpy(&value, take(kWord).data(), kWord);
    return value;
  }

  Function function() {
    Function result = {program(0), {}};
    const int64_t captures = number();
    if (captures < 0 || captures > result.program->input_count()) invalid("it has more captures than inputs");
    for (int index = result.program->input_count() - static_cast<int>(captures);
         index < result.program->input_count(); ++index) {
      const Spec& spec = result.program->input(index);
      result.captures.push_back(
          from_host(spec, take(checked_size(spec.shape) * width_of(spec.dtype)).data()));
    }
    if (!rest_.empty()) invalid("it has bytes left over");
    return result;
  }

 private:
  std::string_view take(uint64_t count) {
    if (count > rest_.size()) invalid("it ends early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  std::string_view text() { return take(number()); }

  // Every item takes at least a word, which bounds what a false count can allocate.
  int count() {
    const int64_t value = number();
    if (value < 0 || value > INT32_MAX || static_cast<size_t>(value) > rest_.size() / kWord)
      invalid("a count is too large");
    return static_cast<int>(value);
  }
  std::vector<int64_t> numbers() {
    std::vector<int64_t> values(count());
    for (int64_t& value : values) value = number();
    return values;
  }
  std::vector<Tensor*> values(const Refs& known) {
    std::vector<Tensor*> tensors;
    for (int64_t value : numbers()) {
      if (value < 0 || static_cast<size_t>(value) >= known.size())
        invalid("it uses value ", value, " before making it");
      tensors.push_back(known[value].get());
    }
    return tensors;
  }

  Refs node(Graph& graph, const Refs& known, int depth) {
    const std::string_view name = text();
    const std::vector<Tensor*> inputs = values(known);
    std::vector<int64_t> attributes = numbers();
    for (const CompoundKind* kind : {&kWhile, &kPullback, &kCustomGradient}) {
      if (name != kind->name) continue;
      Compound compound = {kind, {}, attributes, std::string(text())};
      while (compound.programs.size() < kind->program_count) compound.programs.push_back(program(depth + 1));
      return graph.add(std::make_shared<Compound>(std::move(compound)), inputs);
    }
    if (name == "to_device") attributes = {device_.is_gpu, device_.number};
    return {dispatch(context_, op_named(name), inputs, attributes)};
  }

  ProgramPtr program(int depth) {
    if (depth > kMaxNesting) invalid("it nests more than ", kMaxNesting, " deep");
    const auto graph = std::make_shared<Graph>(context_, Engine{true});
    const InGraph scope(*graph);
    Refs known;
    for (int left = count(); left > 0; --left)
      known.push_back(graph->add_input({checked_dtype(number()), &device_, Dims(numbers())}));
    for (int left = count(); left > 0; --left) {
      for (Ref& output : node(*graph, known, depth)) known.push_back(std::move(output));
    }
    return graph->finish(values(known)).program;
  }

  Context& context_;
  std::string_view rest_;
  const Device& device_;
};

}  // namespace

std::string serialize(const Function& function) {
  Writer writer = {std::string(kMagic)};
  writer.number(kFormat);
  writer.program(*function.program);
  writer.number(static_cast<int64_t>(function.captures.size()));
  for (const Ref& capture : function.captures) {
    await_elements(*capture);
    const size_t start = writer.bytes.size();
    writer.bytes.resize(start + capture->bytes());
    to_host(*capture, writer.bytes.data() + start);
  }
  writer.number(crc32(writer.bytes));
  return std::move(writer.bytes);
}

Function parse_function(Context& context, std::string_view bytes, const Device& device) try {
  if (bytes.size() < kMagic.size() + 2 * kWord || bytes.substr(0, kMagic.size()) != kMagic)
    invalid("it does not start like one");
  const std::string_view content = bytes.substr(0, bytes.size() - kWord);
  if (Reader(context, bytes.substr(content.size()), device).number() != crc32(content))
    invalid("its checksum is wrong");
  Reader reader(context, content.substr(kMagic.size()), device);
  const int64_t format = reader.number();
  if (format > kFormat)
    fail(FL_UNIMPLEMENTED, "the graph has format ", format, ", and this felloe reads up to ", kFormat,
         "; upgrade felloe");
  if (format < 1) invalid("its format is ", format);
  return reader.function();
} catch (const Error& error) {
  if (error.code != FL_INVALID_ARGUMENT && error.code != FL_NOT_FOUND && error.code != FL_OUT_OF_RANGE) throw;
  fail(FL_DATA_LOSS, "not a saved graph, or a damaged one: ", error.message);
}

}  // namespace felloe
