// Reductions, for every backend. `combine` must be associative and commutative: backends fold in any order.
#pragma once

#include "ops/binary.h"

namespace felloe {

// A reduction by binary functor F, whose running State is also its result.
template <class F, class StateType>
struct Fold {
  using State = StateType;
  using Result = StateType;
  template <class T>
  static FL_INLINE State lift(T element, int64_t) {
    return static_cast<State>(element);
  }
  static FL_INLINE State combine(State a, State b) { return F::apply(a, b); }
  static FL_INLINE Result finish(State state, int64_t) { return state; }
};

struct Sum {
  static constexpr const char* kName = "sum";
  static constexpr Domain kDomain = Domain::kAny;
  template <class T>
  struct Of : Fold<Add, std::conditional_t<kIsFloat<T>, T, int64_t>> {
    static FL_INLINE typename Of::State identity() { return 0; }
  };
};

struct Prod {
  static constexpr const char* kName = "prod";
  static constexpr Domain kDomain = Domain::kAny;
  template <class T>
  struct Of : Fold<Multiply, std::conditional_t<kIsFloat<T>, T, int64_t>> {
    static FL_INLINE typename Of::State identity() { return 1; }
  };
};

struct Mean {
  static constexpr const char* kName = "mean";
  static constexpr Domain kDomain = Domain::kAny;
  template <class T, class Real = std::conditional_t<kIsFloat<T>, T, double>>
  struct Of : Fold<Add, Real> {
    static FL_INLINE Real identity() { return 0; }
    static FL_INLINE Real finish(Real total, int64_t count) { return total / static_cast<Real>(count); }
  };
};

template <bool kLargest>
struct Extreme {
  static constexpr const char* kName = kLargest ? "max" : "min";
  static constexpr Domain kDomain = Domain::kAny;
  template <class T>
  struct Of : Fold<Extremum<kLargest>, T> {
    static FL_INLINE T identity() { return kLargest ? kLowest<T> : kHighest<T>; }
  };
};
using Max = Extreme<true>;
using Min = Extreme<false>;

template <bool kAll>
struct Quantifier {
  static constexpr const char* kName = kAll ? "all" : "any";
  static constexpr Domain kDomain = Domain::kLogical;
  template <class T>
  struct Of : Fold<std::conditional_t<kAll, LogicalAnd, LogicalOr>, bool> {
    static FL_INLINE bool identity() { return kAll; }
  };
};
using All = Quantifier<true>;
using Any = Quantifier<false>;

// The first NaN wins, and otherwise the first of the extreme elements.
template <bool kLargest>
struct ArgExtreme {
  static constexpr const char* kName = kLargest ? "argmax" : "argmin";
  using Value = Extreme<kLargest>;
  static constexpr Domain kDomain = Domain::kAny;
  template <class T>
  struct Of {
    struct State {
      T value;
      int64_t index;
    };
    using Result = int64_t;
    static FL_INLINE State identity() { return {kLargest ? kLowest<T> : kHighest<T>, INT64_MAX}; }
    static FL_INLINE State lift(T element, int64_t index) { return {element, index}; }
    static FL_INLINE bool beats(T a, T b) { return (kLargest ? a > b : a < b) || (a != a && b == b); }
    static FL_INLINE State combine(State a, State b) {
      return beats(b.value, a.value) || (b.index < a.index && !beats(a.value, b.value)) ? b : a;
    }
    static FL_INLINE Result finish(State state, int64_t) { return state.index; }
  };
};
using ArgMax = ArgExtreme<true>;
using ArgMin = ArgExtreme<false>;

using Reducers = List<Sum, Prod, Mean, Max, Min, All, Any, ArgMax, ArgMin>;

}  // namespace felloe
