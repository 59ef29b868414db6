// A product with a constant matrix, with the bias and the activation that follow it. The matrix is packed
// once, where BLAS would pack it at every call.
#include "core/layout.h"
#include "cpu/cpu.h"
#include "graph/patterns.h"

namespace felloe {
namespace {

struct LinearPattern : Pattern {
  void run(const Program& program, Refs& values) const override {
    Ref a = values[inputs[0]];
    await_elements(*a);
    const int last = a->rank() - 1;
    const int64_t k = a->shape[last], m = a->size / k;
    int64_t row_stride = k;
    if (!a->dense && (a->strides[last] != 1 || !merge_axes(*a, 0, last, &row_stride))) {
      a = dense(*a);
      row_stride = k;
    }
    const int value = nodes.back()->first_output;
    Ref output = allocate(program.values[value]);
    const int64_t n = output->size / m;
    loops->multiply({a->data, row_stride, packed->data, bias ? bias->data : nullptr, activation, output->data,
                     n, m, n, k});
    values[value] = std::move(output);
  }

  const cpu::PackedLoops* loops = nullptr;
  Ref packed, bias;
  cpu::MapLoop activation = nullptr;
};

}  // namespace

std::unique_ptr<Pattern> match_linear(const PatternSearch& search, const Node& product) {
  // A narrower matrix would be mostly padding.
  constexpr int64_t kFewestColumns = 8;
  Constants& constants = search.constants;
  const Spec& matrix = search.program.values[product.inputs[1]];
  if (!constants.has(product.inputs[1]) || matrix.shape.rank() != 2) return nullptr;
  const int64_t k = matrix.shape[0], n = matrix.shape[1];
  if (k == 0 || n < kFewestColumns) return nullptr;

  auto linear = std::make_unique<LinearPattern>();
  linear->nodes = {&product};
  linear->inputs = {product.inputs[0]};
  linear->loops =
      matrix.dtype == DType::kFloat32 ? &cpu::loops().packed_float32 : &cpu::loops().packed_float64;
  linear->packed = constants.packed(product.inputs[1], [&](Tensor& b) {
    Ref packed = allocate({b.dtype, &cpu_device(), Dims({linear->loops->packed_size(k, n)})});
    linear->loops->pack({b.data, 0, b.strides[0], b.strides[1]}, k, n, packed->data);
    return packed;
  });

  if (const Node* sum = search.next(product, "add")) {
    const int addend = other_input(*sum, product);
    if (!constants.has(addend) || search.program.values[addend].shape != Dims({n})) return linear;
    const Ref bias = constants.get(addend);
    await_elements(*bias);
    linear->bias = dense(*bias);
    linear->nodes.push_back(sum);
  }
  for (const char* name : {"gelu", "relu", "sigmoid", "tanh"}) {
    const Node* activation = search.next(*linear->nodes.back(), name);
    if (!activation) continue;
    linear->activation = cpu::loops().map(activation->op->functor, matrix.dtype);
    linear->nodes.push_back(activation);
    break;
  }
  return linear;
}

}  // namespace felloe
