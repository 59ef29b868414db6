// What the C API's functions share: no exception gets past `guard`.
#pragma once

#include <exception>
#include <memory>

#include "core/error.h"

struct FL_StringList {
  std::vector<std::string> items;
};

namespace felloe {

// Runs `body` and sets the status. On failure the result is null, or -1 for a number.
template <class Body>
auto guard(FL_Status* status, Body body) -> decltype(body()) {
  using Result = decltype(body());
  status->code = FL_OK;
  try {
    return body();
  } catch (const Error&) {
    *status = current_error();
  } catch (const std::exception&) {
    // Not `...`: a callback's thread may be ended by unwinding, which must not be stopped.
    *status = current_error();
  }
  if constexpr (std::is_integral_v<Result>) {
    return -1;
  } else {
    return Result();
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) invalid("'", name, "' must not be null");
  return pointer;
}
#define FL_REQUIRED(argument) ::felloe::required(argument, #argument)

template <class T>
Span<T> array(const T* items, int64_t count, const char* name) {
  if (count < 0) invalid("the count of '", name, "' must not be negative, but is ", count);
  return Span<T>(count ? required(items, name) : items, count);
}
#define FL_ARRAY(argument, count) ::felloe::array(argument, count, #argument)

template <class T>
Span<T*> handles(T* const* items, int count, const char* name) {
  const Span<T*> span = array(items, count, name);
  for (int index = 0; index < count; ++index) {
    if (!items[index]) invalid("entry ", index, " of '", name, "' must not be null");
  }
  return span;
}
#define FL_HANDLES(argument, count) ::felloe::handles(argument, count, #argument)

// The caller's array for `count` owned results, which stay null unless the call succeeds.
class Results {
 public:
  Results(FL_Tensor** slots, int count) : slots_(slots) {
    array(slots, count, "the array of results");
    for (int index = 0; index < count; ++index) slots[index] = nullptr;
  }
  template <class References>
  void hand_over(References references) {
    for (size_t index = 0; index < references.size(); ++index) slots_[index] = references[index].detach();
  }

 private:
  FL_Tensor** slots_;
};

// Makes an object that the library may share, and that `handle` keeps alive for the caller.
template <class T>
T* with_handle(std::shared_ptr<T> object) {
  object->handle = object;
  return object.get();
}

template <class T>
void drop_handle(T* object) {
  if (object) std::shared_ptr<T>().swap(object->handle);
}

}  // namespace felloe
