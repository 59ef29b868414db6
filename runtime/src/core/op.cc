#include "core/op.h"

#include <algorithm>

namespace felloe {

DType promote(DType a, DType b) {
  const auto [lower, higher] = std::minmax(a, b);
  const bool integer_meets_float = is_floating(higher) && !is_floating(lower) && lower != DType::kBool;
  return integer_meets_float ? DType::kFloat64 : higher;
}

DType enter_domain(Domain domain, DType dtype) {
  if (contains(domain, dtype)) return dtype;
  if (domain == Domain::kNumeric) invalid("is not defined for ", dtype, "; cast to a numeric dtype first");
  if (domain == Domain::kIntegral || domain == Domain::kInteger)
    invalid("is not defined for ", dtype, "; cast to an integer dtype first");
  return domain == Domain::kFloating ? DType::kFloat64 : DType::kBool;
}

Span<const Op*> op_table() {
  static const auto* const sorted = [] {
    auto* ops = new std::vector<const Op*>;
    for (Span<Op> family :
         {elementwise_ops(), reduction_ops(), matmul_ops(), softmax_ops(), shape_ops(), indexing_ops(),
          creation_ops(), sequence_ops(), sorting_ops(), position_ops(), padding_ops()}) {
      for (const Op& op : family) ops->push_back(&op);
    }
    std::sort(ops->begin(), ops->end(),
              [](const Op* a, const Op* b) { return std::string_view(a->name) < b->name; });
    return ops;
  }();
  return *sorted;
}

const Op* find_op(std::string_view name) {
  const Span<const Op*> ops = op_table();
  const auto* found =
      std::partition_point(ops.begin(), ops.end(), [name](const Op* op) { return op->name < name; });
  return found != ops.end() && (*found)->name == name ? *found : nullptr;
}

const Op& op_named(std::string_view name) {
  const Op* op = find_op(name);
  if (!op) fail(FL_NOT_FOUND, "there is no op named '", name, "'");
  return *op;
}

}  // namespace felloe
