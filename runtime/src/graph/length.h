// Symbolic lengths: numbers that are computed from the sizes of a graph's free axes.
//
// A trace with free axes runs at example sizes, so every length also has an example value. Python code may
// branch on that value, provided that the branch is recorded as a condition on the sizes.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <unordered_map>

#include "core/tensor.h"

namespace felloe {

using Length = FL_Length;
using Lengths = std::vector<Length>;
class Axes;

// Saved graphs hold these numbers, so new operators go at the end.
enum class Operator {
  kAxis,
  kRequire,  // Its operand must not be 0.
  kAdd,
  kSubtract,
  kMultiply,
  kFloorDivide,
  kRemainder,
  kDivide,
  kPow,
  kMinimum,
  kMaximum,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,
  kFloor,
  kBroadcast,   // The length to which two lengths broadcast.
  kBroadcasts,  // Whether they do.
};

Operator operator_named(std::string_view name);
Operator checked_operator(int64_t number);

// A constant, or a term of some `Axes` with its value at the example sizes.
struct Quantity {
  int term = -1;
  bool is_real = false;
  int64_t integer = 0;
  double real = 0;

  bool is_fixed() const { return term < 0; }
  double as_double() const { return is_real ? real : static_cast<double>(integer); }
  // Equal keys mean equal values at every size.
  std::pair<int, int64_t> key() const;
};

}  // namespace felloe

struct FL_Length : felloe::Quantity {
  FL_Length(int64_t value = 0) : Quantity{-1, false, value, 0} {}
  FL_Length(const Quantity& quantity, std::shared_ptr<felloe::Axes> its_axes)
      : Quantity(quantity), axes(quantity.is_fixed() ? nullptr : std::move(its_axes)) {}
  static FL_Length of_real(double value) { return {{-1, true, 0, value}, nullptr}; }

  bool is(int64_t value) const { return is_fixed() && !is_real && integer == value; }
  // Returns the example value, and refuses a real number.
  int64_t example() const;
  std::string describe() const;

  std::shared_ptr<felloe::Axes> axes;  // Null for a constant.
};

namespace felloe {

// Integers behave as in Python, except that an overflow is an error. A comparison gives 0 or 1.
Length compute(Operator op, const Length& a, const Length& b = 0);
// Makes `condition` a condition of the graph. It must hold at the example sizes.
void require(const Length& condition);
// Returns whether `value` is nonzero at the example sizes, and makes that answer a condition of the graph.
bool decide(const Length& value);

inline Length operator+(const Length& a, const Length& b) { return compute(Operator::kAdd, a, b); }
inline Length operator-(const Length& a, const Length& b) { return compute(Operator::kSubtract, a, b); }
inline Length operator*(const Length& a, const Length& b) { return compute(Operator::kMultiply, a, b); }

Lengths lengths_of(const Tensor& tensor);
Dims example_shape(Span<Length> lengths);

// The free axes of one graph, every term that was computed from them, and the graph's conditions.
class Axes : public std::enable_shared_from_this<Axes> {
 public:
  static constexpr int64_t kLargestSize = int64_t{1} << 60;

  // Terms only use earlier terms.
  struct Term {
    Operator op;
    Quantity a, b, value;
    std::string name;  // Only an axis has one.
    // Bounds that hold at every size.
    long double lowest, highest;
  };

  Length add_axis(const std::string& name, int64_t example);
  const std::vector<Term>& terms() const { return terms_; }
  // Returns the term for this computation, which is added if it is new.
  Length intern(Term term);
  std::string describe(const Quantity& quantity, int depth = 0) const;
  std::vector<std::string> conditions() const;
  // Computes every term from the axes' sizes, which `values` holds at the axes' own positions. The sizes may
  // be lengths of another graph, which then inherits the conditions.
  void substitute(Lengths& values) const;

  // The 0-d tensors that hold a length's example value, by id. They are made again for each size.
  std::unordered_map<uint64_t, Quantity> scalars;
  // The error of an op that failed at the example sizes. What the caller did next may be wrong at others.
  std::string failure;
  // While this is positive, the graph's ops are not logged.
  int unlogged = 0;

 private:
  using Key = std::tuple<Operator, std::pair<int, int64_t>, std::pair<int, int64_t>, std::string>;
  std::vector<Term> terms_;
  std::map<Key, int> numbers_;
};

}  // namespace felloe
