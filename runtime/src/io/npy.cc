#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "core/layout.h"
#include "fs/filesystem.h"

namespace felloe {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kTypeCodes[kDTypeCount] = {"b1", "i4", "i8", "f4", "f8"};
constexpr uint32_t kMaxHeaderBytes = 1 << 20;

struct Header {
  DType dtype;
  bool big_endian, column_major;
  Dims shape;
};

// Reads the Python literal of a header, such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::optional<std::string_view> type;
    std::optional<bool> column_major;
    std::optional<Dims> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail(FL_UNIMPLEMENTED, "it holds a structured dtype");
        type = quoted();
      } else if (key == "fortran_order") {
        column_major = accept("True");
        if (!*column_major) expect("False");
      } else if (key == "shape") {
        shape = tuple();
      } else {
        invalid("its header has an unknown key");
      }
      if (!is_next("}")) expect(",");
    }
    skip_space();
    if (!type || !column_major || !shape || !rest_.empty())
      invalid("its header is not a dictionary of descr, fortran_order and shape");
    return {dtype_of(*type), type->front() == '>', *column_major, *shape};
  }

 private:
  static DType dtype_of(std::string_view type) {
    if (type.size() < 2 || type.find_first_of("<>|=") != 0) invalid("its dtype is malformed");
    const auto* code = std::find(std::begin(kTypeCodes), std::end(kTypeCodes), type.substr(1));
    if (code == std::end(kTypeCodes))
      fail(FL_UNIMPLEMENTED, "it holds dtype '", type,
           "'; felloe has bool, int32, int64, float32 and float64");
    return static_cast<DType>(code - kTypeCodes);
  }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool is_next(std::string_view token) {
    skip_space();
    return rest_.substr(0, token.size()) == token;
  }
  bool accept(std::string_view token) {
    if (!is_next(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) invalid("its header lacks a '", token, "'");
  }

  std::string_view quoted() {
    const std::string_view quote = is_next("\"") ? "\"" : "'";
    expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Dims tuple() {
    Dims lengths;
    expect("(");
    while (!accept(")")) {
      int64_t length = 0;
      const auto [end, problem] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (problem != std::errc()) invalid("its shape is malformed");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote it.
      lengths.push_back(length);
      if (!is_next(")")) expect(",");
    }
    return lengths;
  }

  std::string_view rest_;
};

class NpyReader {
 public:
  NpyReader(fs::File& file, int64_t size) : file_(file), size_(size) {}

  Ref read() {
    const Header header = read_header();
    const int64_t width = width_of(header.dtype), bytes = checked_size(header.shape) * width;
    // Before allocating, so that a false shape cannot ask for more memory than the file is large.
    if (bytes > size_ - position_)
      invalid("shape ", header.shape, " needs ", bytes, " bytes, but ", size_ - position_, " are left");
    Dims stored = header.shape, axes;
    for (int axis = 0; axis < stored.rank(); ++axis)
      axes.push_back(header.column_major ? stored.rank() - 1 - axis : axis);
    for (int axis = 0; axis < stored.rank(); ++axis)
      stored[axis] = header.shape[static_cast<int>(axes[axis])];
    const Ref tensor = allocate({header.dtype, &cpu_device(), stored});
    char* const data = tensor->data;
    take(data, bytes);
    for (int64_t at = 0; header.big_endian && at < bytes; at += width)
      std::reverse(data + at, data + at + width);
    if (header.dtype == DType::kBool)
      std::transform(data, data + bytes, data, [](char byte) { return byte != 0; });
    return permuted_view(*tensor, axes);
  }

 private:
  void take(void* to, int64_t count) {
    if (count > 0 && file_.read(position_, count, static_cast<char*>(to)) != count) invalid("it ends early");
    position_ += count;
  }

  Header read_header() {
    char start[kMagic.size() + 2];
    take(start, sizeof start);
    if (std::string_view(start, kMagic.size()) != kMagic) invalid("it does not start like one");
    const int version = static_cast<uint8_t>(start[kMagic.size()]);
    if (version < 1 || version > 3) invalid("its version is ", version, ", and felloe reads 1 to 3");
    uint32_t length = 0;
    take(&length, version == 1 ? 2 : 4);
    if (length > kMaxHeaderBytes) invalid("its header is longer than ", kMaxHeaderBytes, " bytes");
    std::string text(length, ' ');
    take(text.data(), length);
    return HeaderParser(text).parse();
  }

  fs::File& file_;
  const int64_t size_;
  int64_t position_ = 0;
};

}  // namespace

Ref load_npy(const std::string& uri, const Device& device) {
  const auto filesystem = fs::filesystem_for(uri);
  const auto file = filesystem->open(uri);
  NpyReader reader(*file, filesystem->stat(uri).size);
  try {
    return on_device(*reader.read(), device);
  } catch (const Error& error) {
    if (error.code == FL_UNIMPLEMENTED) fail(error.code, "cannot load '", uri, "': ", error.message);
    if (error.code != FL_INVALID_ARGUMENT) throw;
    fail(FL_DATA_LOSS, "'", uri, "' is not a .npy file, or is damaged: ", error.message);
  }
}

void save_npy(Tensor& tensor, const std::string& uri) {
  constexpr size_t kAlignment = 64, kLengthAt = kMagic.size() + 2, kHeaderAt = kLengthAt + 2;
  const auto filesystem = fs::filesystem_for(uri);
  await_elements(tensor);
  std::string content =
      join({kMagic, std::string_view("\1\0\0\0", 4), "{'descr': '", tensor.dtype == DType::kBool ? "|" : "<",
            kTypeCodes[static_cast<int>(tensor.dtype)], "', 'fortran_order': False, 'shape': ", tensor.shape,
            ", }"});
  content.append(kAlignment - 1 - content.size() % kAlignment, ' ') += '\n';
  const size_t data_at = content.size();
  const auto header_length = static_cast<uint16_t>(data_at - kHeaderAt);
  std::memcpy(&content[kLengthAt], &header_length, sizeof header_length);
  content.resize(data_at + tensor.bytes());
  to_host(tensor, content.data() + data_at);
  filesystem->write(uri, content);
}

}  // namespace felloe
