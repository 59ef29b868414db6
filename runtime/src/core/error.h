// Inside the library a failure is an exception. The C API turns it into a status.
#pragma once

#include <string>
#include <string_view>

#include "core/dims.h"
#include "felloe.h"

struct FL_Status {
  FL_Code code = FL_OK;
  std::string message;
};

namespace felloe {

using Error = FL_Status;

// One part of a message. It borrows its value and is formatted out of line, so that checks cost little code.
class Piece {
 public:
  Piece(const char* text) : Piece(std::string_view(text)) {}
  Piece(const std::string& text) : Piece(std::string_view(text)) {}
  Piece(std::string_view text)
      : kind_(kText), data_(text.data()), number_(static_cast<int64_t>(text.size())) {}
  Piece(Span<int64_t> tuple) : kind_(kTuple), data_(tuple.begin()), number_(tuple.size()) {}
  Piece(const Dims& tuple) : Piece(Span<int64_t>(tuple)) {}
  Piece(DType dtype);
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Piece(T number) : kind_(kNumber), data_(nullptr), number_(static_cast<int64_t>(number)) {}

  void append_to(std::string& text) const;

 private:
  enum Kind { kText, kNumber, kTuple } kind_;
  const void* data_;
  int64_t number_;
};

std::string join(std::initializer_list<Piece> pieces);
std::string comma_separated(const std::vector<std::string>& items);
[[noreturn]] void throw_error(FL_Code code, std::initializer_list<Piece> pieces);
// The exception being handled, whatever its type.
Error current_error() noexcept;

template <class... Pieces>
[[noreturn, gnu::cold]] void fail(FL_Code code, const Pieces&... pieces) {
  throw_error(code, {Piece(pieces)...});
}

template <class... Pieces>
[[noreturn, gnu::cold]] void invalid(const Pieces&... pieces) {
  throw_error(FL_INVALID_ARGUMENT, {Piece(pieces)...});
}

inline void throw_if_failed(const Error& status) {
  if (status.code != FL_OK) fail(status.code, status.message);
}

}  // namespace felloe
