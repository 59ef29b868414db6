#include "graph/length.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>

namespace felloe {
namespace {

struct Spelling {
  const char* name;    // In the C API; null for an operator that is not offered there.
  const char* symbol;  // Between the operands; null for an operator that is written as a function.
  int precedence;
};

// In the order of Operator.
constexpr Spelling kSpellings[] = {
    {nullptr, nullptr, 9},   {nullptr, nullptr, 9},     {"add", "+", 2},
    {"subtract", "-", 2},    {"multiply", "*", 3},      {"floor_divide", "//", 3},
    {"remainder", "%", 3},   {"divide", "/", 3},        {"pow", "**", 4},
    {"min", nullptr, 9},     {"max", nullptr, 9},       {"less", "<", 1},
    {"less_equal", "<=", 1}, {"equal", "==", 1},        {"not_equal", "!=", 1},
    {"floor", nullptr, 9},   {"broadcast", nullptr, 9}, {nullptr, "broadcasts with", 1},
};

const Spelling& spelling_of(Operator op) { return kSpellings[static_cast<int>(op)]; }

bool is_comparison(Operator op) { return spelling_of(op).precedence == 1; }

template <class T>
bool compare_numbers(Operator op, T a, T b) {
  if (op == Operator::kLess) return a < b;
  if (op == Operator::kLessEqual) return a <= b;
  if (op == Operator::kNotEqual) return a != b;
  return a == b || (op == Operator::kBroadcasts && (a == 1 || b == 1));
}

int64_t checked_length(__int128_t value) {
  if (value < INT64_MIN || value > INT64_MAX) invalid("a length overflows");
  return static_cast<int64_t>(value);
}

int64_t evaluate_integers(Operator op, __int128_t a, __int128_t b) {
  switch (op) {
    case Operator::kAdd:
      return checked_length(a + b);
    case Operator::kSubtract:
      return checked_length(a - b);
    case Operator::kMultiply:
      return checked_length(a * b);
    case Operator::kFloorDivide:
    case Operator::kRemainder: {
      if (b == 0) invalid("a length is divided by zero");
      const __int128_t quotient = a / b - (a % b != 0 && (a < 0) != (b < 0));
      return checked_length(op == Operator::kFloorDivide ? quotient : a - quotient * b);
    }
    case Operator::kPow: {
      if (b < 0) invalid("an integer is raised to a negative length");
      __int128_t power = 1;
      // Past 64 factors, the result has overflowed or only its sign still changes.
      for (int left = static_cast<int>(b > 64 ? 64 + b % 2 : b); left > 0; --left)
        power = checked_length(power * a);
      return checked_length(power);
    }
    case Operator::kMinimum:
      return checked_length(std::min(a, b));
    case Operator::kMaximum:
      return checked_length(std::max(a, b));
    case Operator::kBroadcast:
      return checked_length(a == 1 ? b : a);
    case Operator::kFloor:
      return checked_length(a);
    default:
      return compare_numbers(op, a, b);
  }
}

Length evaluate_reals(Operator op, double a, double b) {
  if (is_comparison(op)) return int64_t{compare_numbers(op, a, b)};
  switch (op) {
    case Operator::kAdd:
      return Length::of_real(a + b);
    case Operator::kSubtract:
      return Length::of_real(a - b);
    case Operator::kMultiply:
      return Length::of_real(a * b);
    case Operator::kDivide:
      if (b == 0) invalid("a length is divided by zero");
      return Length::of_real(a / b);
    case Operator::kPow:
      if ((a == 0 && b < 0) || (a < 0 && b != floor(b))) invalid("a power of a length is not a real number");
      return Length::of_real(pow(a, b));
    case Operator::kMinimum:
      return Length::of_real(b < a ? b : a);
    case Operator::kMaximum:
      return Length::of_real(b > a ? b : a);
    case Operator::kFloor:
      if (!(fabs(a) < 0x1p63)) invalid("a length overflows");
      return static_cast<int64_t>(floor(a));
    default:
      invalid("'", spelling_of(op).name, "' of a symbolic length needs integers; use math.floor first");
  }
}

Length evaluate(Operator op, const Length& a, const Length& b) {
  const bool is_real = a.is_real || b.is_real || op == Operator::kDivide ||
                       (op == Operator::kPow && b.is_fixed() && b.integer < 0);
  if (is_real) return evaluate_reals(op, a.as_double(), b.as_double());
  return evaluate_integers(op, a.integer, b.integer);
}

// ---- Simplification of integer terms. It keeps lengths that do not really vary constant, and conditions
// readable.

struct Bounds {
  long double lowest = -HUGE_VALL, highest = HUGE_VALL;
};

const Axes::Term* term_of(const Length& length) {
  return length.is_fixed() ? nullptr : &length.axes->terms()[length.term];
}

Bounds bounds_of(const Length& length) {
  if (const Axes::Term* term = term_of(length)) return {term->lowest, term->highest};
  return {static_cast<long double>(length.integer), static_cast<long double>(length.integer)};
}

Bounds bounds_of(Operator op, Bounds a, Bounds b) {
  if (is_comparison(op)) return {0, 1};
  const bool are_natural = a.lowest >= 0 && b.lowest >= 0;
  switch (op) {
    case Operator::kAdd:
      return {a.lowest + b.lowest, a.highest + b.highest};
    case Operator::kSubtract:
      return {a.lowest - b.highest, a.highest - b.lowest};
    case Operator::kMinimum:
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case Operator::kMaximum:
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case Operator::kBroadcast:
      return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case Operator::kMultiply:
      return are_natural ? Bounds{0, INT64_MAX} : Bounds{};
    case Operator::kFloorDivide:
      return are_natural ? Bounds{0, a.highest} : Bounds{};
    case Operator::kRemainder:
      return b.lowest >= 0 ? Bounds{0, std::max(b.highest - 1, 0.0L)} : Bounds{};
    default:
      return {};
  }
}

Length new_term(Operator op, const Length& a, const Length& b) {
  const Length value = evaluate(op, a, b);
  if (a.is_fixed() && b.is_fixed()) return value;
  const Bounds bounds = a.is_real || b.is_real ? Bounds{} : bounds_of(op, bounds_of(a), bounds_of(b));
  return (a.axes ? a.axes : b.axes)->intern({op, a, b, value, "", bounds.lowest, bounds.highest});
}

// A product, as a constant and the terms that are not products themselves.
struct Factors {
  explicit Factors(Lengths pending) {
    constexpr int kMostSplits = 32;
    for (int splits = 0; !pending.empty();) {
      const Length factor = std::move(pending.back());
      pending.pop_back();
      const Axes::Term* term = term_of(factor);
      if (!term) {
        constant = evaluate_integers(Operator::kMultiply, constant, factor.integer);
      } else if (term->op == Operator::kMultiply && ++splits <= kMostSplits) {
        pending.insert(pending.end(), {{term->a, factor.axes}, {term->b, factor.axes}});
      } else {
        terms.push_back(factor);
      }
    }
    std::sort(terms.begin(), terms.end(), [](const Length& a, const Length& b) { return a.term < b.term; });
  }

  Length product() const {
    if (terms.empty() || constant == 0) return constant;
    Length result = terms[0];
    for (const Length& factor : Span<Length>(terms).from(1))
      result = new_term(Operator::kMultiply, result, factor);
    return constant == 1 ? result : new_term(Operator::kMultiply, result, constant);
  }

  int64_t constant = 1;
  Lengths terms;
};

std::optional<Length> divide_exactly(const Length& a, const Length& b) {
  Factors dividend({a});
  const Factors divisor({b});
  if (divisor.constant <= 0 || dividend.constant % divisor.constant != 0) return std::nullopt;
  dividend.constant /= divisor.constant;
  for (const Length& factor : divisor.terms) {
    const auto same = std::find_if(dividend.terms.begin(), dividend.terms.end(),
                                   [&](const Length& each) { return each.term == factor.term; });
    if (same == dividend.terms.end()) return std::nullopt;
    dividend.terms.erase(same);
  }
  for (const Length& factor : divisor.terms) require(compute(Operator::kNotEqual, factor, 0));
  return dividend.product();
}

std::optional<Length> simplify(Operator op, const Length& a, const Length& b) {
  const bool are_same = a.key() == b.key();
  const Bounds left = bounds_of(a), right = bounds_of(b);
  const bool is_below = left.highest<right.lowest, is_above = left.lowest> right.highest;
  const bool is_at_most = are_same || left.highest <= right.lowest;
  const bool is_at_least = are_same || left.lowest >= right.highest;
  const Axes::Term* inner = term_of(a);
  switch (op) {
    case Operator::kAdd:
      if (a.is_fixed()) return b + a;
      if (b.is(0)) return a;
      if (b.is_fixed() && inner->op == Operator::kAdd && inner->b.is_fixed()) {
        const Axes::Term sum = *inner;
        return Length(sum.a, a.axes) + (Length(sum.b.integer) + b);
      }
      break;
    case Operator::kSubtract:
      if (are_same) return Length(0);
      if (b.is_fixed()) return a + (0 - b);
      break;
    case Operator::kMultiply:
      return Factors({a, b}).product();
    case Operator::kFloorDivide:
      return divide_exactly(a, b);
    case Operator::kRemainder:
      if (divide_exactly(a, b)) return Length(0);
      break;
    case Operator::kMinimum:
    case Operator::kMaximum:
      if (is_at_most || is_at_least) return is_at_most == (op == Operator::kMinimum) ? a : b;
      break;
    case Operator::kLess:
      if (is_below || is_at_least) return Length(is_below);
      break;
    case Operator::kLessEqual:
      if (is_at_most || is_above) return Length(is_at_most);
      break;
    case Operator::kEqual:
    case Operator::kNotEqual:
      if (are_same || is_below || is_above) return Length(are_same == (op == Operator::kEqual));
      break;
    case Operator::kFloor:
      return a;
    default:
      break;
  }
  return std::nullopt;
}

}  // namespace

Operator operator_named(std::string_view name) {
  for (size_t number = 0; number < std::size(kSpellings); ++number) {
    if (kSpellings[number].name && kSpellings[number].name == name) return static_cast<Operator>(number);
  }
  invalid("there is no operator on lengths named '", name, "'");
}

Operator checked_operator(int64_t number) {
  if (number < 0 || static_cast<size_t>(number) >= std::size(kSpellings))
    invalid(number, " is not an operator");
  return static_cast<Operator>(number);
}

std::pair<int, int64_t> Quantity::key() const {
  if (!is_fixed()) return {2, term};
  int64_t bits = integer;
  if (is_real) std::memcpy(&bits, &real, sizeof bits);
  return {is_real, bits};
}

Length compute(Operator op, const Length& a, const Length& b) {
  if (a.axes && b.axes && a.axes != b.axes) invalid("two symbolic lengths belong to different traces");
  if (!(a.is_fixed() && b.is_fixed()) && !a.is_real && !b.is_real) {
    if (std::optional<Length> simpler = simplify(op, a, b)) return *simpler;
  }
  return new_term(op, a, b);
}

void require(const Length& condition) {
  if (condition.as_double() == 0) invalid("the condition ", condition.describe(), " does not hold");
  if (condition.axes) condition.axes->intern({Operator::kRequire, condition, {}, Length(1), "", 1, 1});
}

bool decide(const Length& value) {
  const bool answer = value.as_double() != 0;
  if (value.is_fixed()) return answer;
  const Axes::Term term = *term_of(value);
  const Length a(term.a, value.axes), b(term.b, value.axes);
  if (answer && is_comparison(term.op)) {
    require(value);
  } else if (term.op == Operator::kEqual || term.op == Operator::kNotEqual) {
    require(compute(term.op == Operator::kEqual ? Operator::kNotEqual : Operator::kEqual, a, b));
  } else if ((term.op == Operator::kLess || term.op == Operator::kLessEqual) && !a.is_real && !b.is_real) {
    require(compute(term.op == Operator::kLess ? Operator::kLessEqual : Operator::kLess, b, a));
  } else {
    require(compute(answer ? Operator::kNotEqual : Operator::kEqual, value, 0));
  }
  return answer;
}

Lengths lengths_of(const Tensor& tensor) {
  return tensor.lengths ? *tensor.lengths : Lengths(tensor.shape.begin(), tensor.shape.end());
}

Dims example_shape(Span<Length> lengths) {
  Dims shape;
  for (const Length& length : lengths) shape.push_back(length.example());
  return shape;
}

Length Axes::add_axis(const std::string& name, int64_t example) {
  if (name.empty() || name.find('\0') != std::string::npos) invalid("a free axis needs a name");
  if (example < 0 || example > kLargestSize) invalid("the example size of '", name, "' cannot be ", example);
  const Length axis = intern({Operator::kAxis, {}, {}, Length(example), name, 0, kLargestSize});
  if (axis.integer != example)
    invalid("'", name, "' has two example sizes, ", axis.integer, " and ", example);
  return axis;
}

Length Axes::intern(Term term) {
  const auto [entry, is_new] =
      numbers_.try_emplace({term.op, term.a.key(), term.b.key(), term.name}, static_cast<int>(terms_.size()));
  term.value.term = entry->second;
  if (is_new) terms_.push_back(std::move(term));
  return {terms_[entry->second].value, shared_from_this()};
}

std::string Axes::describe(const Quantity& quantity, int depth) const {
  constexpr int kDeepest = 6;
  if (quantity.is_fixed()) return Length(quantity, nullptr).describe();
  const Term& term = terms_[quantity.term];
  if (term.op == Operator::kAxis) return term.name;
  if (term.op == Operator::kRequire) return describe(term.a, depth + 1);
  if (depth > kDeepest) return "...";
  const Spelling& spelling = spelling_of(term.op);
  const auto operand = [&](const Quantity& each, bool is_right) {
    const int precedence = each.is_fixed() ? 9 : spelling_of(terms_[each.term].op).precedence;
    const bool chains = !is_right && (precedence == 2 || precedence == 3);
    const std::string text = describe(each, depth + 1);
    return spelling.symbol && precedence < spelling.precedence + !chains ? "(" + text + ")" : text;
  };
  const std::string a = operand(term.a, false), b = operand(term.b, true);
  if (term.op == Operator::kFloor) return join({"floor(", a, ")"});
  if (!spelling.symbol) return join({spelling.name, "(", a, ", ", b, ")"});
  if (term.op == Operator::kAdd && term.b.is_fixed() && b[0] == '-') return join({a, " - ", b.substr(1)});
  if (term.a.is_fixed() && spelling.symbol[0] == '<') return join({b, " >", spelling.symbol + 1, " ", a});
  return join({a, " ", spelling.symbol, " ", b});
}

std::vector<std::string> Axes::conditions() const {
  std::vector<std::string> texts;
  for (const Term& term : terms_) {
    if (term.op == Operator::kRequire) texts.push_back(describe(term.a));
  }
  return texts;
}

void Axes::substitute(Lengths& values) const {
  const auto value_of = [&](const Quantity& each) {
    return each.is_fixed() ? Length(each, nullptr) : values[each.term];
  };
  for (size_t number = 0; number < terms_.size(); ++number) {
    const Term& term = terms_[number];
    if (term.op == Operator::kRequire) {
      if (value_of(term.a).as_double() == 0) invalid("the graph is valid only if ", describe(term.a));
      require(value_of(term.a));
    } else if (term.op != Operator::kAxis) {
      values[number] = compute(term.op, value_of(term.a), value_of(term.b));
    }
  }
}

}  // namespace felloe

int64_t FL_Length::example() const {
  if (is_real) felloe::invalid("axes and lengths must be integers, unlike ", describe());
  return integer;
}

std::string FL_Length::describe() const {
  if (axes) return axes->describe(*this);
  if (!is_real) return std::to_string(integer);
  char text[32];
  std::snprintf(text, sizeof text, "%g", real);
  return text;
}
