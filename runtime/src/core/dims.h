// Small containers that never allocate.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <vector>

#include "kernels/scalar.h"

namespace felloe {

template <class T>
class Span {
 public:
  Span() = default;
  Span(const T* data, size_t size) : data_(data), size_(static_cast<int>(size)) {}
  Span(const std::vector<T>& items) : Span(items.data(), items.size()) {}
  // For arguments only: the list dies at the end of the call.
  Span(const std::initializer_list<T>& items) : Span(items.begin(), items.size()) {}

  int size() const { return size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](int index) const { return data_[index]; }
  Span first(int count) const { return Span(data_, count); }
  Span from(int start) const { return Span(data_ + start, size_ - start); }
  std::vector<T> to_vector() const { return std::vector<T>(begin(), end()); }

 private:
  const T* data_ = nullptr;
  int size_ = 0;
};

// A shape or its strides. Copies touch only the axes in use, which matters for tiny ops.
class Dims {
 public:
  Dims() {}
  explicit Dims(Span<int64_t> values);
  Dims(const Dims& other) { *this = other; }
  Dims& operator=(const Dims& other) {
    rank_ = other.rank_;
    for (int axis = 0; axis < rank_; ++axis) values_[axis] = other.values_[axis];
    return *this;
  }

  int rank() const { return rank_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + rank_; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  operator Span<int64_t>() const { return Span<int64_t>(values_, rank_); }

  void push_back(int64_t value) {
    if (rank_ == kMaxRank) too_many_axes(rank_ + 1);
    values_[rank_++] = value;
  }
  int64_t product(int first, int last) const {
    int64_t result = 1;
    for (int axis = first; axis < last; ++axis) result *= values_[axis];
    return result;
  }
  bool operator==(const Dims& other) const {
    if (rank_ != other.rank_) return false;
    for (int axis = 0; axis < rank_; ++axis) {
      if (values_[axis] != other.values_[axis]) return false;
    }
    return true;
  }
  bool operator!=(const Dims& other) const { return !(*this == other); }

 private:
  [[noreturn]] static void too_many_axes(int rank);

  int rank_ = 0;
  int64_t values_[kMaxRank];
};

}  // namespace felloe
