// Finished graphs: their names, their state, calling them and saving them.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "api/guard.h"
#include "graph/free_axes.h"
#include "graph/serialize.h"

using namespace felloe;

namespace {

Names copy_names(const char* const* names, int count) {
  const Span<const char*> given = FL_HANDLES(names, count);
  return {given.begin(), given.end()};
}

}  // namespace

FL_Function* FL_CopyFunction(const FL_Function* function, FL_Status* status) {
  return guard(status, [&] { return new Function(*FL_REQUIRED(function)); });
}

void FL_DeleteFunction(FL_Function* function) { delete function; }
int FL_FunctionInputCount(const FL_Function* function) { return function->input_count(); }
int FL_FunctionOutputCount(const FL_Function* function) { return function->output_count(); }

int FL_FunctionInput(const FL_Function* function, int index, FL_DType* dtype, int64_t* shape,
                     const char** device, FL_Status* status) {
  return guard(status, [&] {
    if (index < 0 || index >= FL_REQUIRED(function)->input_count())
      invalid("the function has no input ", index);
    const Spec& spec = function->program->input(function->program_input(index));
    *FL_REQUIRED(dtype) = static_cast<FL_DType>(spec.dtype);
    *FL_REQUIRED(device) = spec.device->name.c_str();
    std::copy(spec.shape.begin(), spec.shape.end(), FL_REQUIRED(shape));
    for (int axis = 0; axis < spec.shape.rank(); ++axis) {
      if (FL_FunctionAxisName(function, index, axis)) shape[axis] = FL_ANY_BATCH;
    }
    return spec.shape.rank();
  });
}

const char* FL_FunctionAxisName(const FL_Function* function, int index, int axis) {
  if (index < 0 || index >= function->input_count()) return nullptr;
  const int input = function->program_input(index);
  if (axis < 0 || axis >= function->program->input(input).shape.rank()) return nullptr;
  return function->axis_name(input, axis);
}

FL_StringList* FL_FunctionConditions(const FL_Function* function, FL_Status* status) {
  return guard(status, [&] {
    return new FL_StringList{FL_REQUIRED(function)->free_axes ? function->free_axes->axes->conditions()
                                                              : Names()};
  });
}

const char* FL_FunctionInputName(const FL_Function* function, int index) {
  if (index < 0 || index >= function->input_count()) return nullptr;
  return function->input_names[function->program_input(index)].c_str();
}

const char* FL_FunctionOutputName(const FL_Function* function, int index) {
  if (index < 0 || index >= function->output_count()) return nullptr;
  return function->output_names[function->program_output(index)].c_str();
}

FL_Function* FL_FunctionWithInputNames(const FL_Function* function, const char* const* names, int count,
                                       FL_Status* status) {
  return guard(status, [&] {
    auto named = std::make_unique<Function>(*FL_REQUIRED(function));
    named->name_inputs(copy_names(names, count));
    return named.release();
  });
}

FL_Function* FL_FunctionWithOutputNames(const FL_Function* function, const char* const* names, int count,
                                        FL_Status* status) {
  return guard(status, [&] {
    auto named = std::make_unique<Function>(*FL_REQUIRED(function));
    named->name_outputs(copy_names(names, count));
    return named.release();
  });
}

FL_Function* FL_FunctionWithState(const FL_Function* function, const char* const* names,
                                  FL_Tensor* const* values, int count, FL_Status* status) {
  return guard(status, [&] {
    auto stateful = std::make_unique<Function>(*FL_REQUIRED(function));
    stateful->add_state(copy_names(names, count), FL_HANDLES(values, count));
    return stateful.release();
  });
}

FL_StringList* FL_FunctionStateNames(const FL_Function* function, FL_Status* status) {
  return guard(status, [&] { return new FL_StringList{FL_REQUIRED(function)->state_names()}; });
}

FL_Tensor* FL_FunctionGetState(const FL_Function* function, const char* name, FL_Status* status) {
  return guard(status, [&] { return FL_REQUIRED(function)->get_state(FL_REQUIRED(name)).detach(); });
}

void FL_FunctionSetState(FL_Function* function, const char* name, FL_Tensor* value, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(function)->set_state(FL_REQUIRED(name), *FL_REQUIRED(value)); });
}

FL_Function* FL_FunctionForAnyBatch(FL_Context*, const FL_Function* const*, const int64_t*, int,
                                    FL_Status* status) {
  FL_SetStatus(status, FL_UNIMPLEMENTED,
               "traces at a few sizes cannot show what a function does at other sizes; trace it once, with "
               "FL_GraphFreeAxis and FL_GraphInputWithLengths");
  return nullptr;
}

int FL_FunctionCaptures(const FL_Function* function, const FL_Tensor* tensor) {
  return std::any_of(function->captures.begin(), function->captures.end(),
                     [tensor](const Ref& capture) { return capture.get() == tensor; });
}

FL_StringList* FL_FunctionOps(const FL_Function* function, FL_Status* status) {
  return guard(status, [&] {
    Names names;
    for (const Node& node : FL_REQUIRED(function)->program->nodes) names.emplace_back(node.name());
    return new FL_StringList{std::move(names)};
  });
}

void FL_FunctionCall(FL_Context* context, const FL_Function* function, FL_Tensor* const* inputs,
                     int input_count, FL_Tensor** outputs, int output_count, FL_Status* status) {
  guard(status, [&] {
    Results results(outputs, output_count);
    const int given = FL_FunctionOutputCount(FL_REQUIRED(function));
    if (given != output_count) invalid("the function gives ", given, " outputs, not ", output_count);
    results.hand_over(function->call(*FL_REQUIRED(context), FL_HANDLES(inputs, input_count)));
  });
}

void* FL_FunctionSerialize(const FL_Function* function, size_t* size, FL_Status* status) {
  return guard(status, [&] {
    const std::string bytes = serialize(*FL_REQUIRED(function));
    *FL_REQUIRED(size) = bytes.size();
    void* copy = std::malloc(bytes.size());
    if (!copy) throw std::bad_alloc();
    return std::memcpy(copy, bytes.data(), bytes.size());
  });
}

void FL_Free(void* bytes) { std::free(bytes); }

FL_Function* FL_FunctionParse(FL_Context* context, const void* bytes, size_t size, const char* device,
                              FL_Status* status) {
  return guard(status, [&] {
    const Device& place = FL_REQUIRED(context)->device(device);
    const Ref buffer = new_file_buffer(static_cast<int64_t>(size));
    if (size > 0) std::memcpy(buffer->data, FL_REQUIRED(bytes), size);
    return new Function(parse_function(*context, *buffer, buffer->size, place));
  });
}
