// sort, argsort and searchsorted. The order is stable, with NaN last and the two zeros equal.
#include <algorithm>
#include <cstring>

#include "core/layout.h"
#include "cpu/cpu.h"
#include "ops/lines.h"

namespace felloe {
namespace {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

// The bits of a negative float are in reverse order. Reversing them again restores the float.
template <class Key>
Key reverse_if_negative(Key bits) {
  return bits ^ (bits >> (8 * sizeof(Key) - 1) & kHighest<Key>);
}

// Returns an integer that orders as the value does.
template <class T>
SortKey<T> key_of(T value) {
  if constexpr (kIsFloat<T>) {
    const T without_negative_zero = value + T(0);
    SortKey<T> bits;
    std::memcpy(&bits, &without_negative_zero, sizeof bits);
    return value != value ? kHighest<SortKey<T>> : reverse_if_negative(bits);
  } else {
    return value;
  }
}

template <class T>
T value_of_key(SortKey<T> key) {
  if constexpr (kIsFloat<T>) {
    const SortKey<T> bits = reverse_if_negative(key);
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  } else {
    return static_cast<T>(key);
  }
}

// Calls `sort_line(line, keys, sort)` for each line, on several threads. `sort()` sorts the line's keys.
template <class Key, class SortLine>
void for_each_line(const Lines& lines, SortLine sort_line) {
  const int64_t count = lines.outer * lines.inner, cost = 16 * lines.length;
  const int64_t shares = larger(1, smaller(smaller(count, cpu::thread_count()), count * cost / cpu::kGrain));
  const int64_t stride = 2 * lines.length + cpu::kSortPadding;
  const Ref memory = allocate({kDTypeOf<Key>, &cpu_device(), Dims({shares, stride})});
  cpu::parallel_for(shares, cpu::kGrain, [&](int64_t share, int64_t last) {
    Key* const keys = reinterpret_cast<Key*>(memory->data) + share * stride;
    const auto sort = [&] {
      if constexpr (sizeof(Key) == 4) cpu::loops().sort_int32(keys, lines.length, keys + lines.length);
      if constexpr (sizeof(Key) == 8) cpu::loops().sort_int64(keys, lines.length, keys + lines.length);
    };
    for (int64_t line = count * share / shares; line < count * last / shares; ++line)
      sort_line(lines.start_of(line), keys, sort);
  });
}

// Each of the zeros and of the NaNs shares a key with the others. This puts back their own bits, in order.
template <class T>
void restore_ties(const T* x, T* y, const SortKey<T>* keys, int64_t length, int64_t step) {
  for (const SortKey<T> tied : {SortKey<T>(0), kHighest<SortKey<T>>}) {
    int64_t place = std::lower_bound(keys, keys + length, tied) - keys;
    for (int64_t i = 0; i < length && place < length && keys[place] == tied; ++i) {
      if (key_of(x[i * step]) == tied) y[place++ * step] = x[i * step];
    }
  }
}

template <class T>
void sort_values(const Lines& lines) {
  const int64_t length = lines.length, step = lines.inner;
  for_each_line<SortKey<T>>(lines, [=](int64_t start, SortKey<T>* keys, const auto& sort) {
    const T* x = reinterpret_cast<const T*>(lines.input) + start;
    T* y = reinterpret_cast<T*>(lines.output) + start;
    bool loses_bits = false;
    for (int64_t i = 0; i < length; ++i) {
      const T value = x[i * step];
      keys[i] = key_of(value);
      if constexpr (kIsFloat<T>) loses_bits |= !(fabs(value) > 0);
    }
    sort();
    for (int64_t i = 0; i < length; ++i) y[i * step] = value_of_key<T>(keys[i]);
    if (loses_bits) restore_ties(x, y, keys, length, step);
  });
}

// Sorts words that hold a key's leading bits and then its position. Where that drops some bits, the runs
// that tie are sorted again by their whole keys.
template <class T>
void sort_positions(const Lines& lines) {
  const int64_t length = lines.length, step = lines.inner;
  const int position_bits = 64 - __builtin_clzll(length);
  const int64_t position_mask = (int64_t{1} << position_bits) - 1;
  for_each_line<int64_t>(lines, [=](int64_t start, int64_t* words, const auto& sort) {
    const T* x = reinterpret_cast<const T*>(lines.input) + start;
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    for (int64_t i = 0; i < length; ++i) {
      words[i] = key_of(x[i * step]);
      lowest = smaller(lowest, words[i]);
      highest = larger(highest, words[i]);
    }
    const int key_bits = 64 - __builtin_clzll((wrapping(highest) - wrapping(lowest)) | 1);
    const int dropped = static_cast<int>(larger(key_bits + position_bits - 63, 0));
    for (int64_t i = 0; i < length; ++i)
      words[i] =
          static_cast<int64_t>((wrapping(words[i]) - wrapping(lowest)) >> dropped << position_bits) | i;
    sort();
    const auto comes_first = [=](int64_t a, int64_t b) {
      return std::pair(key_of(x[(a & position_mask) * step]), a) <
             std::pair(key_of(x[(b & position_mask) * step]), b);
    };
    for (int64_t first = 0, end; dropped > 0 && first < length; first = end) {
      for (end = first + 1; end < length && (words[end] ^ words[first]) <= position_mask;) ++end;
      if (end - first > 1 && !std::is_sorted(words + first, words + end, comes_first))
        std::sort(words + first, words + end, comes_first);
    }
    int64_t* y = reinterpret_cast<int64_t*>(lines.output) + start;
    for (int64_t i = 0; i < length; ++i) y[i * step] = words[i] & position_mask;
  });
}

void sort_kernel(const Call& call, Tensor& output) {
  static constexpr void (*kKernels[])(const Lines&) = {sort_values<uint8_t>, sort_values<int32_t>,
                                                       sort_values<int64_t>, sort_values<float>,
                                                       sort_values<double>};
  run_on_lines(call, output, kKernels[static_cast<int>(output.dtype)]);
}

// Each element's gradient is taken from the place that the element went to.
Value sort_gradient(const Backprop& step, int) {
  const int axis = checked_axis(step.attributes[0], step.shape());
  const Value places = step.x().apply("argsort", step.attributes).apply("argsort", step.attributes);
  const Value zero = filled(*step.g.context, {DType::kInt64, places.tensor->device, Dims()}, 0);
  Refs operands = {step.g.tensor};
  for (int each = 0; each < step.shape().rank(); ++each) {
    Dims column({step.shape()[each]});
    while (each + column.rank() < step.shape().rank()) column.push_back(1);
    operands.push_back(each == axis ? places.tensor
                                    : zero.apply("arange", zero.like(1), {column[0]}).reshape(column).tensor);
  }
  return {step.g.context, dispatch(*step.g.context, op_named("take_points"), borrow(operands))};
}

void infer_argsort(const Call& call, Inferred& result) {
  infer_lines(call, result);
  if (result.dtype == DType::kBool) result.compute_in(DType::kInt32);
  result.dtype = DType::kInt64;
}

void argsort_kernel(const Call& call, Tensor& output) {
  static constexpr void (*kKernels[])(const Lines&) = {nullptr, sort_positions<int32_t>,
                                                       sort_positions<int64_t>, sort_positions<float>,
                                                       sort_positions<double>};
  run_on_lines(call, output, kKernels[static_cast<int>(call.input().dtype)]);
}

// ---- searchsorted: where each value would go in a sorted vector. The attribute is 1 to go after equal
// elements, and 0 to go before them. Only the values are cast, since a search reads little of the vector.

void infer_searchsorted(const Call& call, Inferred& result) {
  call.expect_attributes(1);
  if (call.input().rank() != 1) invalid("shape ", call.input().shape, " is not that of a vector");
  const bool is_real = is_floating(call.input(0).dtype) || is_floating(call.input(1).dtype);
  result.other_operands = is_real ? DType::kFloat64 : DType::kInt64;
  result.dtype = DType::kInt64;
  result.shape = call.input(1).shape;
}

// Runs several searches in step, so that their reads of memory overlap.
template <class T, class Wide>
void search_all(const Tensor& table, const Tensor& values, bool goes_after, Tensor& output) {
  constexpr int64_t kTogether = 16;
  const T* elements = reinterpret_cast<const T*>(table.data);
  const int64_t step = table.strides[0], length = table.size;
  cpu::parallel_for(output.size, 64, [&](int64_t first, int64_t last) {
    for (; first < last; first += kTogether) {
      const int64_t count = smaller(kTogether, last - first);
      const Wide* wanted = reinterpret_cast<const Wide*>(values.data) + first;
      int64_t passed[kTogether] = {};  // The elements that are known to come before each value.
      for (int64_t left = length; left > 0; left /= 2) {
        const int64_t half = left - left / 2;
        for (int64_t i = 0; i < count; ++i) {
          const Wide element = static_cast<Wide>(elements[(passed[i] + half - 1) * step]), value = wanted[i];
          const bool is_before =
              goes_after ? (element <= value) | (value != value) : !(element >= value) & (element == element);
          passed[i] += half & -int64_t{is_before};
        }
      }
      std::copy_n(passed, count, reinterpret_cast<int64_t*>(output.data) + first);
    }
  });
}

template <class, class T>
struct SearchEntry {
  using Stored = std::conditional_t<kIsBool<T>, uint8_t, T>;
  static void search(const Tensor& table, const Tensor& values, bool goes_after, Tensor& output) {
    if (is_floating(values.dtype)) return search_all<Stored, double>(table, values, goes_after, output);
    if constexpr (!kIsFloat<T>) search_all<Stored, int64_t>(table, values, goes_after, output);
  }
  static constexpr auto get() { return search; }
};

void searchsorted_kernel(const Call& call, Tensor& output) {
  const Ref table = on_device(call.input(), cpu_device()),
            values = dense(*on_device(call.input(1), cpu_device()));
  const auto search = KernelTable<SearchEntry, List<void>>::find(0, table->dtype);
  fill_on_host(output, [&](Tensor& host) { search(*table, *values, call.attributes[0] != 0, host); });
}

}  // namespace

Span<Op> sorting_ops() {
  static constexpr Op kOps[] = {
      {"sort", "sequence", 1, infer_lines, sort_kernel, sort_gradient, kSavesInputs},
      {"argsort", "sequence", 1, infer_argsort, argsort_kernel, nullptr, kSavesNothing,
       "its result is an index"},
      {"searchsorted", "sequence", 2, infer_searchsorted, searchsorted_kernel, nullptr, kSavesNothing,
       "its result is an index"},
  };
  return {kOps, std::size(kOps)};
}

}  // namespace felloe
