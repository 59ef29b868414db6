#include "graph/length_rules.h"

#include <algorithm>

#include "core/layout.h"

namespace felloe {
namespace {

Length least(const Length& a, const Length& b) { return compute(Operator::kMinimum, a, b); }
Length greatest(const Length& a, const Length& b) { return compute(Operator::kMaximum, a, b); }

// Requires that two lengths are equal, and returns the simpler one.
Length unify(const Length& a, const Length& b) {
  require(compute(Operator::kEqual, a, b));
  return b.term < a.term ? b : a;
}

// Returns the limit if `cut` is `whole` cut off at a constant above 1, as in `table[:length]`.
const Quantity* limit_of(const Length& cut, const Length& whole) {
  if (cut.is_fixed() || whole.is_fixed()) return nullptr;
  const Axes::Term& term = cut.axes->terms()[cut.term];
  const bool matches = term.op == Operator::kMinimum && term.a.key() == whole.key() && term.b.is_fixed();
  return matches && term.b.integer > 1 ? &term.b : nullptr;
}

Length broadcast_lengths(const Length& a, const Length& b) {
  if (a.key() == b.key() || b.is(1)) return a;
  if (a.is(1)) return b;
  if (const Quantity* limit = limit_of(a, b) ? limit_of(a, b) : limit_of(b, a)) {
    const Length whole = a.term < b.term ? a : b;
    require(compute(Operator::kLessEqual, whole, limit->integer));
    return whole;
  }
  const auto [first, second] =
      std::minmax(a, b, [](const Length& x, const Length& y) { return x.term > y.term; });
  require(compute(Operator::kBroadcasts, first, second));
  return second.is_fixed() ? second : compute(Operator::kBroadcast, first, second);
}

Lengths broadcast_shapes(Lengths a, Lengths b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (size_t axis = 0, at = a.size() - b.size(); axis < b.size(); ++axis, ++at)
    a[at] = broadcast_lengths(a[at], b[axis]);
  return a;
}

Lengths broadcast_inputs(Inputs inputs) {
  Lengths result;
  for (const Tensor* input : inputs) result = broadcast_shapes(result, lengths_of(*input));
  return result;
}

Length product_of(const Lengths& lengths) {
  Length product = 1;
  for (const Length& length : lengths) product = product * length;
  return product;
}

Lengths spliced(Lengths shape, int first, int count, const Lengths& middle) {
  shape.erase(shape.begin() + first, shape.begin() + first + count);
  shape.insert(shape.begin() + first, middle.begin(), middle.end());
  return shape;
}

class LengthRules {
 public:
  LengthRules(const Call& call, const Lengths& attributes)
      : call_(call), attributes_(attributes), shape_(lengths_of(call.input())) {}

  Lengths result() const {
    const std::string_view name = call_.op.name, family = call_.op.family;
    if (call_.op.is_elementwise()) return broadcast_inputs(call_.inputs);
    if (family == "reduction") return reduction();
    if (family == "creation" || name == "broadcast_to" || name == "take_where") return attributes_;
    if (name == "matmul") return matmul();
    if (name == "reshape") return reshape();
    if (name == "transpose") return transpose();
    if (name == "index" || name == "slice") return index();
    if (name == "concat") return concat();
    if (name == "take") return spliced(shape_, axis_at(0), 1, lengths_of(call_.input(1)));
    if (name == "take_points")
      return spliced(shape_, 0, call_.inputs.size() - 1, broadcast_inputs(call_.inputs.from(1)));
    if (name == "scatter_add") return scatter_add();
    if (name == "pad") return pad();
    if (name == "unslice") return unslice();
    if (name == "searchsorted") return lengths_of(call_.input(1));
    return shape_;
  }

 private:
  // Returns an attribute that decides the result's rank or layout, and so must be the same at every size.
  int64_t fixed(int index) const {
    const Length& attribute = attributes_[index];
    if (!attribute.is_fixed())
      invalid(call_.op.name, ": an axis or a step cannot depend on a free axis, as ", attribute.describe(),
              " does");
    return attribute.integer;
  }
  int axis_at(int index) const { return checked_axis(fixed(index), call_.input().shape); }

  Lengths reduction() const {
    if (attributes_.empty()) return {};
    unsigned reduced = 0;
    for (int index = 1; index < call_.attributes.size(); ++index) reduced |= 1u << axis_at(index);
    Lengths result;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if ((reduced >> axis & 1) == 0) {
        result.push_back(shape_[axis]);
      } else if (fixed(0) != 0) {
        result.push_back(1);
      }
    }
    return result;
  }

  Lengths matmul() const {
    const Lengths &a = shape_, b = lengths_of(call_.input(1));
    const int a_axes = a.size() > 1 ? 2 : 1, b_axes = b.size() > 1 ? 2 : 1;
    unify(a.back(), b.end()[-b_axes]);
    Lengths result = broadcast_shapes({a.begin(), a.end() - a_axes}, {b.begin(), b.end() - b_axes});
    if (a_axes == 2) result.push_back(a.end()[-2]);
    if (b_axes == 2) result.push_back(b.back());
    return result;
  }

  Lengths reshape() const {
    Lengths result = attributes_;
    Length* inferred = nullptr;
    for (Length& length : result) {
      if (length.is(-1)) {
        inferred = &length;
        length = 1;
      }
      require(compute(Operator::kLessEqual, 0, length));
    }
    const Length size = product_of(shape_), known = product_of(result);
    if (inferred) {
      unify(compute(Operator::kRemainder, size, known), 0);
      *inferred = compute(Operator::kFloorDivide, size, known);
    } else {
      unify(size, known);
    }
    return result;
  }

  Lengths transpose() const {
    Lengths result;
    for (int index = 0; index < call_.attributes.size(); ++index) result.push_back(shape_[axis_at(index)]);
    return result;
  }

  // Counts the elements of the slice whose start is the attribute at `index`, as Python does.
  Length slice_count(const Length& length, int index) const {
    const int64_t step = larger(fixed(index + 2), -INT64_MAX);
    const Length low = step < 0 ? -1 : 0, high = step < 0 ? length - 1 : length;
    const auto resolve = [&](const Length& bound) {
      if (bound.is_fixed() && bound.integer > Axes::kLargestSize) return high;
      if (bound.is_fixed() && bound.integer < -Axes::kLargestSize) return low;
      const Length is_negative = compute(Operator::kLess, bound, 0);
      if (is_negative.is(1)) return greatest(bound + length, low);
      const Length position = greatest(bound + is_negative * length, low);
      return position.is_fixed() ? least(high, position) : least(position, high);
    };
    const Length start = resolve(attributes_[index]), stop = resolve(attributes_[index + 1]);
    const Length span = greatest(step < 0 ? start - stop : stop - start, 0);
    if (step == 1 || step == -1) return span;
    return compute(Operator::kFloorDivide, span - 1, std::abs(step)) + 1;
  }

  Lengths index() const {
    Lengths result;
    auto length = shape_.begin();
    for (int item = 0; item < call_.attributes.size(); item += 3) {
      if (fixed(item + 2) != 0) {
        result.push_back(slice_count(*length++, item));
      } else if (fixed(item + 1) != 0) {
        result.push_back(1);
      } else {
        require(compute(Operator::kLess, attributes_[item], *length));
        require(compute(Operator::kLessEqual, 0 - attributes_[item], *length++));
      }
    }
    result.insert(result.end(), length, shape_.end());
    return result;
  }

  Lengths concat() const {
    const size_t joined = axis_at(0);
    Lengths result = shape_;
    for (const Tensor* input : call_.inputs.from(1)) {
      const Lengths other = lengths_of(*input);
      for (size_t axis = 0; axis < result.size(); ++axis)
        result[axis] = axis == joined ? result[axis] + other[axis] : unify(result[axis], other[axis]);
    }
    return result;
  }

  Lengths scatter_add() const {
    const int index_rank = call_.input(1).rank(), rank = call_.input().rank() - index_rank + 1;
    const int axis = static_cast<int>(fixed(0) < 0 ? fixed(0) + rank : fixed(0));
    return spliced(shape_, axis, index_rank, {attributes_[1]});
  }

  Lengths pad() const {
    Lengths result = shape_;
    for (size_t axis = 0; axis < result.size(); ++axis)
      result[axis] = result[axis] + attributes_[1 + 2 * axis] + attributes_[2 + 2 * axis];
    return result;
  }

  Lengths unslice() const {
    Lengths result;
    for (size_t axis = 0; axis < shape_.size(); ++axis) result.push_back(attributes_[4 * axis]);
    return result;
  }

  const Call& call_;
  const Lengths& attributes_;
  const Lengths shape_;
};

}  // namespace

Lengths result_lengths(const Call& call, const Lengths& attributes) {
  return LengthRules(call, attributes).result();
}

}  // namespace felloe
