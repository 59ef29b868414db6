// Tapes, graphs, loops, functions and engines.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "api/guard.h"
#include "autodiff/tape.h"
#include "graph/batch.h"
#include "graph/serialize.h"

using namespace felloe;

namespace {

struct PendingWhile : FL_WhileParams {
  PendingWhile(Graph& graph, Inputs inputs)
      : FL_WhileParams(),
        builder(graph, inputs),
        cond_handles(borrow(builder.cond_inputs)),
        body_handles(borrow(builder.body_inputs)),
        outputs(inputs.size()) {
    count = inputs.size();
    cond_graph = builder.cond.get();
    cond_inputs = cond_handles.data();
    body_graph = builder.body.get();
    body_inputs = body_handles.data();
    body_outputs = outputs.data();
  }

  WhileBuilder builder;
  std::vector<Tensor*> cond_handles, body_handles, outputs;
};

}  // namespace

FL_Tape* FL_NewTape(int persistent, FL_Status* status) {
  return guard(status, [&] { return with_handle(std::make_shared<Tape>(persistent != 0)); });
}

void FL_DeleteTape(FL_Tape* tape) {
  if (tape && tape->is_recording_here()) tape->end();
  drop_handle(tape);
}

void FL_TapeBegin(FL_Tape* tape, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(tape)->begin(); });
}

void FL_TapeEnd(FL_Tape* tape, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(tape)->end(); });
}

void FL_TapeWatch(FL_Tape* tape, FL_Tensor* tensor, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(tape)->watch(*FL_REQUIRED(tensor)); });
}

int64_t FL_TapeOpCount(FL_Tape* tape, FL_Status* status) {
  return guard(status, [&] { return FL_REQUIRED(tape)->op_count(); });
}

void FL_TapeGradient(FL_Context* context, FL_Tape* tape, FL_Tensor* const* targets, FL_Tensor* const* seeds,
                     int target_count, FL_Tensor* const* sources, int source_count, FL_Tensor** gradients,
                     FL_Status* status) {
  guard(status, [&] {
    Results results(gradients, source_count);
    results.hand_over(FL_REQUIRED(tape)->gradient(*FL_REQUIRED(context), FL_HANDLES(targets, target_count),
                                                  FL_ARRAY(seeds, seeds ? target_count : 0),
                                                  FL_HANDLES(sources, source_count)));
  });
}

void FL_CustomGradient(FL_Context* context, FL_Tensor* const* inputs, int input_count,
                       FL_Tensor* const* outputs, int output_count, FL_GradientFn gradient, void* state,
                       void (*free_state)(void*), FL_Tensor** results, FL_Status* status) {
  guard(status, [&] {
    const std::shared_ptr<void> owned(state, free_state ? free_state : +[](void*) {});
    Results stand_ins(results, output_count);
    const auto call = [callback = FL_REQUIRED(gradient), owned, input_count](Inputs incoming) {
      Error outcome;
      std::vector<Tensor*> written(input_count);
      Refs outgoing(input_count);
      callback(owned.get(), incoming.begin(), incoming.size(), written.data(), input_count, &outcome);
      std::transform(written.begin(), written.end(), outgoing.begin(), Ref::adopt);
      throw_if_failed(outcome);
      return outgoing;
    };
    stand_ins.hand_over(custom_gradient(*FL_REQUIRED(context), FL_HANDLES(inputs, input_count),
                                        FL_HANDLES(outputs, output_count), call));
  });
}

FL_Graph* FL_NewGraph(FL_Context* context, const char* engine, FL_Status* status) {
  return guard(status, [&] {
    return with_handle(
        std::make_shared<Graph>(*FL_REQUIRED(context), find_engine(engine ? engine : "graph")));
  });
}

void FL_DeleteGraph(FL_Graph* graph) {
  if (graph) graph->close();
  drop_handle(graph);
}

FL_Tensor* FL_GraphInput(FL_Graph* graph, FL_DType dtype, const int64_t* shape, int rank, const char* device,
                         FL_Status* status) {
  return guard(status, [&] {
    const Device& place = FL_REQUIRED(graph)->context->device(device);
    return graph->add_input({checked_dtype(dtype), &place, Dims(FL_ARRAY(shape, rank))}).detach();
  });
}

void FL_GraphEnter(FL_Graph* graph, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(graph)->enter(); });
}

void FL_GraphExit(FL_Graph* graph, FL_Status* status) {
  guard(status, [&] { FL_REQUIRED(graph)->exit(); });
}

FL_Graph* FL_CurrentGraph() { return this_thread.graph; }
int64_t FL_GraphOpCount(const FL_Graph* graph) { return graph->op_count(); }

FL_Function* FL_GraphFinish(FL_Graph* graph, FL_Tensor* const* outputs, int output_count, FL_Status* status) {
  return guard(status, [&] {
    if (FL_REQUIRED(graph)->depth() > 0) invalid("a loop's graphs are finished by FL_FinishWhile");
    return new Function(compile(graph->engine, graph->finish(FL_HANDLES(outputs, output_count))));
  });
}

FL_WhileParams* FL_NewWhile(FL_Graph* graph, FL_Tensor* const* inputs, int count, FL_Status* status) {
  return guard(status, [&]() -> FL_WhileParams* {
    return new PendingWhile(*FL_REQUIRED(graph), FL_HANDLES(inputs, count));
  });
}

void FL_FinishWhile(FL_WhileParams* params, FL_Tensor** outputs, FL_Status* status) {
  guard(status, [&] {
    const std::unique_ptr<PendingWhile> loop(static_cast<PendingWhile*>(FL_REQUIRED(params)));
    const auto count = static_cast<int>(loop->outputs.size());
    Results results(outputs, count);
    results.hand_over(
        loop->builder.finish(loop->cond_output, FL_ARRAY(loop->body_outputs, count), loop->name));
  });
}

void FL_AbortWhile(FL_WhileParams* params) { delete static_cast<PendingWhile*>(params); }

FL_Function* FL_CopyFunction(const FL_Function* function, FL_Status* status) {
  return guard(status, [&] { return new Function(*FL_REQUIRED(function)); });
}

void FL_DeleteFunction(FL_Function* function) { delete function; }
int FL_FunctionInputCount(const FL_Function* function) { return function->input_count(); }
int FL_FunctionOutputCount(const FL_Function* function) { return function->program->output_count(); }

int FL_FunctionInput(const FL_Function* function, int index, FL_DType* dtype, int64_t* shape,
                     const char** device, FL_Status* status) {
  return guard(status, [&] {
    if (index < 0 || index >= FL_REQUIRED(function)->input_count())
      invalid("the function has no input ", index);
    const Spec& spec = function->program->input(index);
    *FL_REQUIRED(dtype) = static_cast<FL_DType>(spec.dtype);
    *FL_REQUIRED(device) = spec.device->name.c_str();
    std::copy(spec.shape.begin(), spec.shape.end(), FL_REQUIRED(shape));
    for (int axis = 0; function->any_batch && axis < spec.shape.rank(); ++axis) {
      if (function->any_batch->is_batch_axis(index, axis)) shape[axis] = FL_ANY_BATCH;
    }
    return spec.shape.rank();
  });
}

const char* FL_FunctionInputName(const FL_Function* function, int index) {
  return index >= 0 && index < function->input_count() ? function->input_names[index].c_str() : nullptr;
}

FL_Function* FL_FunctionWithInputNames(const FL_Function* function, const char* const* names, int count,
                                       FL_Status* status) {
  return guard(status, [&] {
    const Span<const char*> given = FL_HANDLES(names, count);
    const std::vector<std::string> copies(given.begin(), given.end());
    Function named = *FL_REQUIRED(function);
    named.name_inputs(&copies);
    return new Function(std::move(named));
  });
}

FL_Function* FL_FunctionForAnyBatch(FL_Context* context, const FL_Function* const* traces,
                                    const int64_t* batch_sizes, int count, FL_Status* status) {
  return guard(status, [&] {
    return new Function(
        generalise(*FL_REQUIRED(context), FL_HANDLES(traces, count), FL_ARRAY(batch_sizes, count)));
  });
}

int FL_FunctionCaptures(const FL_Function* function, const FL_Tensor* tensor) {
  return std::any_of(function->captures.begin(), function->captures.end(),
                     [tensor](const Ref& capture) { return capture.get() == tensor; });
}

FL_StringList* FL_FunctionOps(const FL_Function* function, FL_Status* status) {
  return guard(status, [&] {
    std::vector<std::string> names;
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
    return new Function(
        parse_function(*context, {static_cast<const char*>(size ? FL_REQUIRED(bytes) : ""), size}, place));
  });
}

void FL_RegisterEngine(const char* name, FL_EngineFn compile, void* state, FL_Status* status) {
  guard(status, [&] { register_engine(FL_REQUIRED(name), {false, FL_REQUIRED(compile), state}); });
}

FL_StringList* FL_EngineNames(FL_Status* status) {
  return guard(status, [&] { return new FL_StringList{engine_names()}; });
}
