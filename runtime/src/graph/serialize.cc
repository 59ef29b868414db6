// Reading builds the graph again through the ordinary dispatch, so that a file passes every check that a
// caller would.
#include "graph/serialize.h"

#include <array>
#include <cstring>

#include "core/dispatch.h"
#include "core/layout.h"
#include "graph/batch.h"

namespace felloe {
namespace {

constexpr std::string_view kMagic =
    "\x89"
    "FELLOE\n";
constexpr int64_t kFormat = 2;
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
  void sloped_numbers(Span<int64_t> values, const char* owner) {
    number(values.size());
    for (int64_t value : values) {
      adjustable.push_back({bytes.size(), owner});
      number(value);
      number(0);
    }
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
      sloped_numbers(source.values[value].shape, "an input");
    }
    number(static_cast<int64_t>(source.nodes.size()));
    for (const Node& node : source.nodes) {
      text(node.name());
      values(node.inputs, renumbered);
      sloped_numbers(node.op ? node.attributes : node.compound->attributes, node.name());
      for (int output = 0; output < node.output_count; ++output)
        renumbered[node.first_output + output] = next++;
      if (node.op) continue;
      text(node.compound->label);
      for (const ProgramPtr& inner : node.compound->programs) program(*inner);
    }
    values(source.outputs, renumbered);
  }

  std::string bytes;
  std::vector<SavedProgram::Adjustable> adjustable;
};

struct Reader {
  std::string_view take(uint64_t count) {
    if (count > rest.size()) invalid("it ends early");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }
  int64_t number() {
    int64_t value;
    std::memcpy(&value, take(kWord).data(), kWord);
    return value;
  }
  std::string_view text() { return take(number()); }

  // Every item takes at least a word, which bounds what a false count can allocate.
  int count() {
    const int64_t value = number();
    if (value < 0 || value > INT32_MAX || static_cast<size_t>(value) > rest.size() / kWord)
      invalid("a count is too large");
    return static_cast<int>(value);
  }

  std::string_view rest;
};

class ProgramReader {
 public:
  // Format 1 has no slopes.
  ProgramReader(Context& context, Reader& source, const Device& device, bool has_slopes, int64_t growth)
      : context_(context), source_(source), device_(device), has_slopes_(has_slopes), growth_(growth) {}

  ProgramPtr program(int depth, const Flags& constants) {
    if (depth > kMaxNesting) invalid("it nests more than ", kMaxNesting, " deep");
    const auto graph = std::make_shared<Graph>(context_, Engine{true});
    const InGraph scope(*graph);
    Refs known;
    for (size_t index = 0, count = source_.count(); index < count; ++index) {
      const Spec spec = {checked_dtype(source_.number()), &device_, Dims(numbers())};
      known.push_back(graph->add_input(spec, index < constants.size() && constants[index]));
    }
    for (int left = source_.count(); left > 0; --left) {
      for (Ref& output : node(*graph, known, depth)) known.push_back(std::move(output));
    }
    return graph->finish(values(known)).program;
  }

 private:
  std::vector<int64_t> numbers() {
    std::vector<int64_t> values(source_.count());
    for (int64_t& value : values) {
      value = source_.number();
      int64_t gain = has_slopes_ ? source_.number() : 0;
      if (__builtin_mul_overflow(gain, growth_, &gain) || __builtin_add_overflow(value, gain, &value))
        invalid("a length overflows");
    }
    return values;
  }

  std::vector<Tensor*> values(const Refs& known) {
    std::vector<Tensor*> tensors(source_.count());
    for (Tensor*& tensor : tensors) {
      const int64_t value = source_.number();
      if (value < 0 || static_cast<size_t>(value) >= known.size())
        invalid("it uses value ", value, " before making it");
      tensor = known[value].get();
    }
    return tensors;
  }

  Refs node(Graph& graph, const Refs& known, int depth) {
    const std::string_view name = source_.text();
    const std::vector<Tensor*> inputs = values(known);
    std::vector<int64_t> attributes = numbers();
    for (const CompoundKind* kind : {&kWhile, &kPullback, &kCustomGradient}) {
      if (name != kind->name) continue;
      Compound compound = {kind, {}, attributes, std::string(source_.text())};
      while (compound.programs.size() < kind->program_count)
        compound.programs.push_back(program(depth + 1, {}));
      return graph.add(std::make_shared<Compound>(std::move(compound)), inputs);
    }
    if (name == "to_device") attributes = {device_.id.kind, device_.id.number};
    return {dispatch(context_, op_named(name), inputs, attributes)};
  }

  Context& context_;
  Reader& source_;
  const Device& device_;
  const bool has_slopes_;
  const int64_t growth_;
};

// The captures are the program's last inputs.
Refs read_captures(Reader& source, const Program& program, int64_t count) {
  if (count < 0 || count > program.input_count()) invalid("it has more captures than inputs");
  Refs captures;
  for (int index = program.input_count() - static_cast<int>(count); index < program.input_count(); ++index) {
    const Spec& spec = program.input(index);
    captures.push_back(from_host(spec, source.take(checked_size(spec.shape) * width_of(spec.dtype)).data()));
  }
  return captures;
}

Function read_format_1(Context& context, Reader& source, const Device& device) {
  Function function = {ProgramReader(context, source, device, false, 0).program(0, {}), {}};
  function.captures = read_captures(source, *function.program, source.number());
  function.name_inputs(nullptr);
  return function;
}

Function read_format_2(Context& context, Reader& source, const Device& device) {
  std::vector<std::string> names(source.count());
  for (std::string& name : names) name = source.text();
  const int64_t batch_size = source.number();
  const std::string_view saved = source.text();
  // No one else will hold the captures.
  Flags constants(Reader{saved}.count(), true);
  std::fill_n(constants.begin(), std::min(names.size(), constants.size()), false);
  Function function = {read_program(context, saved, device, 0, constants), {}};
  std::vector<int64_t> slopes(source.count());
  for (int64_t& slope : slopes) slope = source.number();
  function.captures = read_captures(source, *function.program, static_cast<int64_t>(slopes.size()));
  function.name_inputs(&names);
  if (batch_size != 0)
    function.any_batch = std::make_shared<AnyBatch>(function, batch_size, std::string(saved), slopes);
  return function;
}

}  // namespace

SavedProgram::SavedProgram(const Program& program) {
  Writer writer;
  writer.program(program);
  bytes = std::move(writer.bytes);
  adjustable = std::move(writer.adjustable);
}

ProgramPtr read_program(Context& context, std::string_view bytes, const Device& device, int64_t growth,
                        const Flags& constants) {
  Reader source = {bytes};
  ProgramPtr program = ProgramReader(context, source, device, true, growth).program(0, constants);
  if (!source.rest.empty()) invalid("its program has bytes left over");
  return program;
}

std::vector<Dims> read_input_slopes(std::string_view bytes) {
  Reader source = {bytes};
  std::vector<Dims> inputs(source.count());
  for (Dims& slopes : inputs) {
    source.number();  // The dtype.
    for (int axes = source.count(); axes > 0; --axes) {
      source.number();  // The length.
      slopes.push_back(source.number());
    }
  }
  return inputs;
}

std::string serialize(const Function& function) {
  const AnyBatch* batch = function.any_batch.get();
  Writer writer = {std::string(kMagic), {}};
  writer.number(kFormat);
  writer.number(function.input_count());
  for (const std::string& name : function.input_names) writer.text(name);
  writer.number(batch ? batch->saved_size : 0);
  writer.text(batch ? batch->program : SavedProgram(*function.program).bytes);
  writer.number(static_cast<int64_t>(function.captures.size()));
  for (size_t index = 0; index < function.captures.size(); ++index)
    writer.number(batch ? batch->capture_slopes[index] : 0);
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
  if (Reader{bytes.substr(content.size())}.number() != crc32(content)) invalid("its checksum is wrong");
  Reader reader = {content.substr(kMagic.size())};
  const int64_t format = reader.number();
  if (format > kFormat)
    fail(FL_UNIMPLEMENTED, "the graph has format ", format, ", and this felloe reads up to ", kFormat,
         "; upgrade felloe");
  if (format < 1) invalid("its format is ", format);
  Function function = (format == 1 ? read_format_1 : read_format_2)(context, reader, device);
  if (!reader.rest.empty()) invalid("it has bytes left over");
  return function;
} catch (const Error& error) {
  if (error.code != FL_INVALID_ARGUMENT && error.code != FL_NOT_FOUND && error.code != FL_OUT_OF_RANGE) throw;
  fail(FL_DATA_LOSS, "not a saved graph, or a damaged one: ", error.message);
}

}  // namespace felloe
