// Free axes and symbolic lengths.
#include <cstring>

#include "api/guard.h"
#include "core/dispatch.h"
#include "graph/graph.h"

using namespace felloe;

namespace {

Lengths copy_lengths(const FL_Length* const* lengths, int count) {
  Lengths copies;
  for (const Length* length : FL_HANDLES(lengths, count)) copies.push_back(*length);
  return copies;
}

}  // namespace

FL_Length* FL_GraphFreeAxis(FL_Graph* graph, const char* name, int64_t example, FL_Status* status) {
  return guard(status, [&] { return new Length(FL_REQUIRED(graph)->add_axis(FL_REQUIRED(name), example)); });
}

FL_Length* FL_NewLength(int64_t value, FL_Status* status) {
  return guard(status, [&] { return new Length(value); });
}

FL_Length* FL_NewRealLength(double value, FL_Status* status) {
  return guard(status, [&] { return new Length(Length::of_real(value)); });
}

void FL_DeleteLength(FL_Length* length) { delete length; }

FL_Length* FL_LengthCompute(const char* op, const FL_Length* a, const FL_Length* b, FL_Status* status) {
  return guard(status, [&] {
    const Operator chosen = operator_named(FL_REQUIRED(op));
    return new Length(
        compute(chosen, *FL_REQUIRED(a), chosen == Operator::kFloor ? Length() : *FL_REQUIRED(b)));
  });
}

int FL_LengthIsFixed(const FL_Length* length) { return length->is_fixed(); }

int FL_LengthExample(const FL_Length* length, int64_t* integer, double* real) {
  *integer = length->integer;
  *real = length->as_double();
  return length->is_real;
}

int FL_LengthDecide(const FL_Length* length, FL_Status* status) {
  return guard(status, [&]() -> int { return decide(*FL_REQUIRED(length)); });
}

char* FL_LengthDescribe(const FL_Length* length, FL_Status* status) {
  return guard(status, [&] {
    char* text = strdup(FL_REQUIRED(length)->describe().c_str());
    if (!text) throw std::bad_alloc();
    return text;
  });
}

FL_Tensor* FL_LengthToTensor(FL_Graph* graph, const FL_Length* length, FL_DType dtype, FL_Status* status) {
  return guard(status, [&] {
    if (!graph)
      invalid("the symbolic length ", FL_REQUIRED(length)->describe(), " cannot be used outside its trace");
    graph->check_usable();
    graph->check_owns(*FL_REQUIRED(length));
    const InGraph scope(*graph);
    const Ref example = scalar_of(*length, checked_dtype(dtype));
    // The op hides the example value behind a symbolic tensor.
    return dispatch(*graph->context, op_named("reshape"), {example.get()}).detach();
  });
}

FL_Tensor* FL_GraphInputWithLengths(FL_Graph* graph, FL_DType dtype, const FL_Length* const* shape, int rank,
                                    const char* device, FL_Status* status) {
  return guard(status, [&] {
    const Device& place = FL_REQUIRED(graph)->context->device(device);
    return graph->add_input(checked_dtype(dtype), place, copy_lengths(shape, rank)).detach();
  });
}

int FL_TensorHasFreeAxes(const FL_Tensor* tensor) { return tensor->lengths != nullptr; }

FL_Length* FL_TensorLength(const FL_Tensor* tensor, int axis, FL_Status* status) {
  return guard(status, [&] {
    if (axis < 0 || axis >= FL_REQUIRED(tensor)->rank()) invalid("the tensor has no axis ", axis);
    return new Length(lengths_of(*tensor)[axis]);
  });
}

FL_Tensor* FL_ExecuteWithLengths(FL_Context* context, const FL_Op* op, FL_Tensor* const* inputs,
                                 int input_count, const FL_Length* const* attributes, int attribute_count,
                                 FL_Status* status) {
  return guard(status, [&] {
    return dispatch_with_lengths(*FL_REQUIRED(context), *FL_REQUIRED(op), FL_HANDLES(inputs, input_count),
                                 copy_lengths(attributes, attribute_count))
        .detach();
  });
}
