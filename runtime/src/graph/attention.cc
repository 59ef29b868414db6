// Scaled dot-product attention in float32, which is run head by head with no tensor of scores.
#include <algorithm>

#include "core/layout.h"
#include "cpu/cpu.h"
#include "graph/patterns.h"

namespace felloe {
namespace {

// Returns matrix number `head` of a tensor that is broadcast to the leading axes of `shape`.
Matrices matrix_of_head(const Tensor& tensor, const Dims& shape, int64_t head) {
  const int rank = shape.rank();
  int64_t offset = 0;
  for (int axis = rank - 3; axis >= 0; head /= shape[axis--])
    offset += head % shape[axis] * broadcast_stride(tensor, rank, axis);
  return {reinterpret_cast<float*>(tensor.data) + offset, 0, broadcast_stride(tensor, rank, rank - 2),
          broadcast_stride(tensor, rank, rank - 1)};
}

Ref with_consecutive_rows(Tensor& tensor) {
  return tensor.strides[tensor.rank() - 1] == 1 ? Ref(&tensor) : dense(tensor);
}

// Heads are usually split off the last axis and then moved before the rows. An output in the query's layout
// can be joined again without a copy.
Ref allocate_like_query(const Spec& spec, const Tensor& query) {
  Ref output = allocate(spec);
  const int rank = spec.shape.rank(), heads = rank - 3, rows = rank - 2;
  if (rank < 3 || query.rank() != rank || query.strides[heads] >= query.strides[rows]) return output;
  Dims strides = output->strides;
  strides[heads] = spec.shape[rank - 1];
  strides[rows] = strides[heads] * spec.shape[heads];
  set_strides(*output, strides);
  return output;
}

struct AttentionPattern : Pattern {
  // The inputs are the query, the key, the value, and the bias if there is one.
  void run(const Program& program, Refs& values) const override {
    for (int input : inputs) await_elements(*values[input]);
    const Ref query = with_consecutive_rows(*values[inputs[0]]);
    const Ref bias = inputs.size() > 3 ? with_consecutive_rows(*values[inputs[3]]) : Ref();
    const Tensor &key = *values[inputs[1]], &value = *values[inputs[2]];
    const int result = nodes.back()->first_output;
    const Ref output = allocate_like_query(program.values[result], *query);
    const Dims& shape = output->shape;
    const int rank = shape.rank();

    cpu::AttentionArgs whole = {};
    whole.scale = scale;
    whole.output_row_stride = output->strides[rank - 2];
    whole.m = shape[rank - 2];
    whole.n = key.shape[key.rank() - 1];
    whole.depth = key.shape[key.rank() - 2];
    whole.width = shape[rank - 1];

    // Each thread takes a run of all the heads' rows, and has scratch memory of its own.
    const int64_t rows = output->size / whole.width, cost_per_row = whole.n * (whole.depth + whole.width) / 4;
    const double worth = static_cast<double>(rows) * cost_per_row / cpu::kGrain;
    const int64_t shares = larger(1, static_cast<int64_t>(fmin(worth, cpu::thread_count())));
    const Ref scratch =
        allocate({DType::kFloat32, &cpu_device(), Dims({shares, cpu::loops().attention_scratch(whole)})});
    cpu::parallel_for(shares, cpu::kGrain, [&](int64_t share, int64_t last_share) {
      cpu::AttentionArgs part = whole;
      for (int64_t row = rows * share / shares, end = rows * last_share / shares; row < end; row += part.m) {
        const int64_t head = row / whole.m, top = row % whole.m;
        const auto rows_of = [&](const Tensor& tensor) {
          Matrices matrix = matrix_of_head(tensor, shape, head);
          matrix.data = static_cast<const float*>(matrix.data) + top * matrix.row_stride;
          return matrix;
        };
        part.m = smaller(whole.m - top, end - row);
        part.query = rows_of(*query);
        part.key = matrix_of_head(key, shape, head);
        part.value = matrix_of_head(value, shape, head);
        if (bias) part.bias = rows_of(*bias);
        part.output = static_cast<float*>(const_cast<void*>(rows_of(*output).data));
        cpu::loops().attention(part, reinterpret_cast<float*>(scratch->data) + share * scratch->shape[1]);
      }
    });
    values[result] = output;
  }

  float scale = 1;
};

// Adds a multiplication or a division by a constant to the pattern, if one comes next.
void match_scale(const PatternSearch& search, AttentionPattern& attention) {
  const Node& product = *attention.nodes.back();
  const Node* division = search.next(product, "divide");
  const Node* node = division ? division : search.next(product, "multiply");
  if (!node || (division && node->inputs[0] != product.first_output)) return;
  const int operand = other_input(*node, product);
  if (!search.constants.has(operand) || search.program.values[operand].shape.rank() != 0) return;
  const Ref constant = search.constants.get(operand);
  await_elements(*constant);
  const float number = number_in<float>(*constant), scale = division ? 1 / number : number;
  if (!std::isnormal(scale)) return;
  attention.scale = scale;
  attention.nodes.push_back(node);
}

}  // namespace

std::unique_ptr<Pattern> match_attention(const PatternSearch& search, const Node& product) {
  const Spec& scores = search.result(product);
  const auto is_stack_of_matrices = [&](int value) {
    const Dims& shape = search.program.values[value].shape;
    return shape.rank() >= 2 && checked_size(shape) > 0;
  };
  if (scores.dtype != DType::kFloat32) return nullptr;
  auto attention = std::make_unique<AttentionPattern>();
  attention->nodes = {&product};
  match_scale(search, *attention);
  const Node* sum = search.next(*attention->nodes.back(), "add");
  const int bias = sum ? other_input(*sum, *attention->nodes.back()) : -1;
  if (sum) attention->nodes.push_back(sum);

  const Node* softmax = search.next(*attention->nodes.back(), "softmax");
  const Node* mix = softmax ? search.next(*softmax, "matmul") : nullptr;
  if (!mix || mix->inputs[0] != softmax->first_output || search.result(*softmax).shape != scores.shape)
    return nullptr;
  attention->inputs = {product.inputs[0], product.inputs[1], mix->inputs[1]};
  const int last = scores.shape.rank() - 1;
  if (!std::all_of(attention->inputs.begin(), attention->inputs.end(), is_stack_of_matrices) ||
      checked_axis(softmax->attributes[0], scores.shape) != last)
    return nullptr;
  if (sum) {
    const Dims& shape = search.program.values[bias].shape;
    if (shape.rank() == 0 || shape[shape.rank() - 1] != scores.shape[last]) return nullptr;
    attention->inputs.push_back(bias);
  }
  attention->nodes.insert(attention->nodes.end(), {softmax, mix});
  return attention;
}

}  // namespace felloe
