// Reading gives a recipe, and builds the graph from it, so that a file passes every check that a caller
// would.
#include "graph/serialize.h"

#include <array>
#include <cstring>

#include "core/layout.h"
#include "graph/free_axes.h"

namespace felloe {
namespace {

constexpr std::string_view kMagic =
    "\x89"
    "FELLOE\n";
constexpr int64_t kFormat = 3;
constexpr size_t kWord = sizeof(int64_t);
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// The first word of a saved length. Quantity::key numbers them in the same way.
enum LengthKind { kIntegerLength, kRealLength, kTermLength };

// Elements start at a multiple of this, counted from the start of the file.
size_t alignment_of(int64_t bytes) { return bytes >= 1024 ? 64 : kWord; }

// Takes 16 bytes a step, with a table for each position ("slicing by 16").
int64_t crc32(std::string_view bytes) {
  constexpr int kStep = 16;
  static constexpr auto kTables = [] {
    std::array<std::array<uint32_t, 256>, kStep> tables = {};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (int position = 0; position < kStep; ++position) {
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        tables[position][byte] = crc;
      }
    }
    return tables;
  }();
  uint32_t crc = ~0u;
  for (; bytes.size() >= kStep; bytes.remove_prefix(kStep)) {
    uint32_t next = 0;
#pragma GCC unroll 16
    for (int at = kStep - 1; at >= 0; --at)
      next ^= kTables[kStep - 1 - at][static_cast<uint8_t>(bytes[at] ^ (at < 4 ? crc >> 8 * at : 0))];
    crc = next;
  }
  for (char byte : bytes) crc = crc >> 8 ^ kTables[0][(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

struct Writer {
  void number(int64_t value) { bytes.append(reinterpret_cast<const char*>(&value), kWord); }
  void text(std::string_view value) {
    number(static_cast<int64_t>(value.size()));
    bytes += value;
  }
  void length(const Quantity& value) {
    number(value.key().first);
    number(value.key().second);
  }
  template <class Items, class Write>
  void list(const Items& items, Write write) {
    number(static_cast<int64_t>(items.size()));
    for (const auto& item : items) (this->*write)(item);
  }

  void term(const Axes::Term& source) {
    number(static_cast<int64_t>(source.op));
    if (source.op == Operator::kAxis) {
      text(source.name);
      number(source.value.integer);
    } else {
      length(source.a);
      length(source.b);
    }
  }
  void input(const Recipe::Input& source) {
    number(static_cast<int64_t>(source.dtype));
    list(source.shape, &Writer::length);
  }
  void step(const Recipe::Step& source) {
    text(source.name);
    list(source.inputs, &Writer::number);
    list(source.attributes, &Writer::length);
    if (!source.programs.empty()) text(source.label);
    for (const Recipe& inner : source.programs) recipe(inner);
  }
  void recipe(const Recipe& source) {
    list(source.inputs, &Writer::input);
    list(source.steps, &Writer::step);
    list(source.outputs, &Writer::number);
  }

  void elements(Tensor& tensor) {
    await_elements(tensor);
    const size_t alignment = alignment_of(tensor.bytes());
    const size_t start = (bytes.size() + alignment - 1) / alignment * alignment;
    bytes.resize(start + tensor.bytes());
    to_host(tensor, bytes.data() + start);
  }
  void captures(const std::vector<Capture>& items) {
    number(static_cast<int64_t>(items.size()));
    std::map<std::string, int64_t> by_memory;
    for (size_t index = 0; index < items.size(); ++index) {
      Tensor& tensor = *items[index].tensor;
      const std::string memory = join({tensor.owner().id, " ", reinterpret_cast<intptr_t>(tensor.data), " ",
                                       tensor.describe(), tensor.strides});
      const auto [entry, is_new] = by_memory.try_emplace(memory, index);
      const bool repeats = !is_new && tensor.bytes() > static_cast<int64_t>(kWord);
      length(items[index].length);
      number(repeats ? entry->second : -1);
      if (!repeats) elements(tensor);
    }
  }

  std::string bytes;
};

class Reader {
 public:
  Reader(Context& context, Tensor& buffer, std::string_view content, const Device& device)
      : context_(context), buffer_(buffer), rest_(content), device_(device) {}

  Function function() {
    format_ = number();
    if (format_ > kFormat) {
      fail(FL_UNIMPLEMENTED, "the graph has format ", format_, ", and this felloe reads up to ", kFormat,
           "; upgrade felloe");
    }
    if (format_ < 1) invalid("its format is ", format_);
    Function result = format_ == 1 ? format_1() : format_ == 2 ? format_2() : format_3();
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
  int64_t number() {
    int64_t value;
    std::memcpy(&value, take(kWord).data(), kWord);
    return value;
  }
  std::string text() { return std::string(take(number())); }
  int value() {
    const int64_t found = number();
    if (found < 0 || found > INT32_MAX) invalid("it uses value ", found, " before making it");
    return static_cast<int>(found);
  }
  // Every item takes at least a word, which bounds what a false count can allocate.
  int count() {
    const int64_t found = number();
    if (found < 0 || found > INT32_MAX || static_cast<size_t>(found) > rest_.size() / kWord)
      invalid("a count is too large");
    return static_cast<int>(found);
  }
  template <class T>
  std::vector<T> list(T (Reader::*read)()) {
    std::vector<T> items;
    for (int left = count(); left > 0; --left) items.push_back((this->*read)());
    return items;
  }

  // Format 2 gives a number as its value at the file's batch size, and what it gains for each further row.
  Length with_slope(const Length& saved, int64_t slope) const {
    if (slope == 0 || batch_.is_fixed()) return saved;
    if (saved.is_real) return saved + slope * (batch_ - batch_.integer);
    return slope * batch_ + (saved - Length(slope) * batch_.integer);
  }

  Length length() {
    const int64_t first = number();
    if (format_ == 1) return first;
    const int64_t second = number();
    if (format_ == 2) return with_slope(first, second);
    if (first == kIntegerLength) return second;
    if (first == kRealLength) {
      double real;
      std::memcpy(&real, &second, sizeof real);
      return Length::of_real(real);
    }
    if (first != kTermLength || second < 0 || static_cast<size_t>(second) >= terms_.size())
      invalid("a length is malformed");
    return terms_[second];
  }

  Length term() {
    const Operator op = checked_operator(number());
    if (op == Operator::kAxis) {
      const std::string name = text();
      return axes_->add_axis(name, number());
    }
    const Length a = length(), b = length();
    if (op != Operator::kRequire) return compute(op, a, b);
    require(a);
    return 1;
  }

  Recipe::Input input() {
    const DType dtype = checked_dtype(number());
    return {dtype, list(&Reader::length)};
  }

  Recipe::Step step() {
    Recipe::Step result;
    result.name = text();
    result.inputs = list(&Reader::value);
    result.attributes = list(&Reader::length);
    if (const CompoundKind* kind = find_compound(result.name)) {
      if (++depth_ > kMaxNesting) invalid("it nests more than ", kMaxNesting, " deep");
      result.label = text();
      while (result.programs.size() < kind->program_count) result.programs.push_back(recipe());
      --depth_;
    }
    return result;
  }

  Recipe recipe() {
    Recipe result;
    result.inputs = list(&Reader::input);
    result.steps = list(&Reader::step);
    result.outputs = list(&Reader::value);
    return result;
  }

  // Returns the specs of the recipe's last inputs, which are the captures.
  std::vector<Spec> capture_specs(const Recipe& source, int64_t captured) const {
    if (captured < 0 || static_cast<size_t>(captured) > source.inputs.size())
      invalid("it has more captures than inputs");
    std::vector<Spec> specs;
    for (auto each = source.inputs.end() - captured; each != source.inputs.end(); ++each)
      specs.push_back({each->dtype, &device_, example_shape(each->shape)});
    return specs;
  }

  Ref elements(const Spec& spec, bool may_be_view) {
    const int64_t bytes = checked_size(spec.shape) * width_of(spec.dtype);
    if (format_ >= 3) take(-static_cast<size_t>(rest_.data() - buffer_.data) % alignment_of(bytes));
    const char* data = take(bytes).data();
    if (!may_be_view || format_ < 3 || !device_.is_host() || spec.dtype == DType::kBool)
      return from_host(spec, data);
    Ref view = new_handle(spec);
    view->data = const_cast<char*>(data);
    view->base = Ref(&buffer_);
    return view;
  }

  Function build(Recipe source, std::vector<Capture> captures) const {
    if (!axes_->terms().empty())
      return function_with(
          context_, std::make_shared<FreeAxes>(axes_, std::move(source), std::move(captures), device_));
    Refs tensors;
    for (const Capture& capture : captures) tensors.push_back(capture.tensor);
    const Lengths no_terms;
    return Builder(context_, device_, no_terms).function(source, std::move(tensors));
  }

  Function format_1() {
    Recipe source = recipe();
    std::vector<Capture> captures;
    for (const Spec& spec : capture_specs(source, number())) captures.push_back({elements(spec, false), {}});
    Function result = build(std::move(source), std::move(captures));
    result.number_inputs_and_outputs();
    return result;
  }

  Function format_2() {
    const Names names = list(&Reader::text);
    if (const int64_t size = number()) batch_ = axes_->add_axis("batch_size", size);
    const uint64_t program_bytes = number(), bytes_before = rest_.size();
    Recipe source = recipe();
    if (bytes_before - rest_.size() != program_bytes) invalid("its program has the wrong size");
    const std::vector<int64_t> slopes = list(&Reader::number);
    std::vector<Capture> captures;
    for (const Spec& spec : capture_specs(source, static_cast<int64_t>(slopes.size()))) {
      const int64_t slope = slopes[captures.size()];
      Capture& capture = captures.emplace_back(Capture{elements(spec, false), {}});
      if (slope == 0) continue;
      if (spec.shape.rank() != 0) invalid("a capture with axes has a slope");
      const Ref wide = portable_scalar(DType::kFloat64, 0);
      copy_into(*on_device(*capture.tensor, cpu_device()), *wide);
      capture.length = with_slope(Length::of_real(number_in<double>(*wide)), slope);
    }
    Function result = build(std::move(source), std::move(captures));
    result.number_inputs_and_outputs();
    result.name_inputs(names);
    return result;
  }

  Function format_3() {
    const Names input_names = list(&Reader::text), output_names = list(&Reader::text);
    for (int left = count(); left > 0; --left) terms_.push_back(term());
    Recipe source = recipe();
    std::vector<Capture> captures;
    for (const Spec& spec : capture_specs(source, number())) {
      const Length held = length();
      const int64_t earlier = number();
      if (earlier == -1) {
        captures.push_back({elements(spec, true), held});
      } else if (static_cast<size_t>(earlier) < captures.size() &&
                 captures[earlier].tensor->same_type(spec)) {
        captures.push_back({alias_of(*captures[earlier].tensor), held});
      } else {
        invalid("a capture repeats one that it does not match");
      }
    }
    Function result = build(std::move(source), std::move(captures));
    result.name_inputs(input_names);
    result.name_outputs(output_names);
    Names state_names;
    Refs state;
    for (int left = count(); left > 0; --left) {
      const int index = value();
      if (index >= result.declared_count()) invalid("its state is not an input");
      state_names.push_back(input_names[index]);
      state.push_back(elements(result.program->input(index), false));
    }
    result.add_state(state_names, borrow(state));
    return result;
  }

  Context& context_;
  Tensor& buffer_;
  std::string_view rest_;
  const Device& device_;
  int64_t format_ = 0;
  int depth_ = 0;
  const std::shared_ptr<Axes> axes_ = std::make_shared<Axes>();
  Lengths terms_;  // As the file numbers them.
  Length batch_;   // The one free axis of format 2.
};

}  // namespace

std::string serialize(const Function& function) {
  Writer writer = {std::string(kMagic)};
  writer.number(kFormat);
  writer.list(function.input_names, &Writer::text);
  writer.list(function.output_names, &Writer::text);
  if (const FreeAxes* free_axes = function.free_axes.get()) {
    writer.list(free_axes->axes->terms(), &Writer::term);
    writer.recipe(free_axes->recipe);
    writer.captures(free_axes->captures);
  } else {
    std::vector<Capture> captures;
    for (const Ref& tensor : function.captures) captures.push_back({tensor, {}});
    writer.number(0);
    writer.recipe(recipe_of(*function.program));
    writer.captures(captures);
  }
  const Refs state = function.state ? function.state->snapshot() : Refs();
  writer.number(static_cast<int64_t>(state.size()));
  for (size_t index = 0; index < state.size(); ++index) {
    writer.number(function.state->inputs[index]);
    writer.elements(*state[index]);
  }
  writer.number(crc32(writer.bytes));
  return std::move(writer.bytes);
}

Ref new_file_buffer(int64_t size) { return allocate({DType::kBool, &cpu_device(), Dims({size})}); }

Function parse_function(Context& context, Tensor& buffer, int64_t size, const Device& device) try {
  const std::string_view bytes(buffer.data, size);
  if (bytes.size() < kMagic.size() + 2 * kWord || bytes.substr(0, kMagic.size()) != kMagic)
    invalid("it does not start like one");
  const std::string_view content = bytes.substr(0, bytes.size() - kWord);
  int64_t checksum;
  std::memcpy(&checksum, bytes.data() + content.size(), kWord);
  if (checksum != crc32(content)) invalid("its checksum is wrong");
  return Reader(context, buffer, content.substr(kMagic.size()), device).function();
} catch (const Error& error) {
  if (error.code != FL_INVALID_ARGUMENT && error.code != FL_NOT_FOUND && error.code != FL_OUT_OF_RANGE &&
      error.code != FL_FAILED_PRECONDITION)
    throw;
  fail(FL_DATA_LOSS, "not a saved graph, or a damaged one: ", error.message);
}

}  // namespace felloe
