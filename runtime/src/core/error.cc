#include "core/error.h"

#include <new>
#include <stdexcept>
#include <system_error>

namespace felloe {

Piece::Piece(DType dtype) : Piece("") {
  static constexpr const char* kNames[] = {"bool", "int32", "int64", "float32", "float64"};
  *this = Piece(kNames[static_cast<int>(dtype)]);
}

void Piece::append_to(std::string& text) const {
  if (kind_ == kText) {
    text.append(static_cast<const char*>(data_), number_);
  } else if (kind_ == kNumber) {
    text += std::to_string(number_);
  } else {
    text += '(';
    for (int64_t index = 0; index < number_; ++index) {
      if (index > 0) text += ", ";
      text += std::to_string(static_cast<const int64_t*>(data_)[index]);
    }
    text += number_ == 1 ? ",)" : ")";
  }
}

std::string join(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) piece.append_to(text);
  return text;
}

std::string comma_separated(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text.append(text.empty() ? "" : ", ").append(item);
  return text;
}

void throw_error(FL_Code code, std::initializer_list<Piece> pieces) { throw Error{code, join(pieces)}; }

Error current_error() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      return error;
    } catch (const std::system_error& error) {
      return {FL_RESOURCE_EXHAUSTED, error.what()};
    } catch (const std::logic_error& error) {
      return {FL_INTERNAL, error.what()};
    }
  } catch (const std::bad_alloc&) {
    return {FL_RESOURCE_EXHAUSTED, "out of memory"};  // Short enough not to allocate.
  } catch (...) {
    return {FL_UNKNOWN, "C++ exception"};
  }
}

Dims::Dims(Span<int64_t> values) {
  if (values.size() > kMaxRank) too_many_axes(values.size());
  for (int64_t value : values) values_[rank_++] = value;
}

void Dims::too_many_axes(int rank) { invalid("a tensor may have at most ", kMaxRank, " axes, not ", rank); }

}  // namespace felloe
