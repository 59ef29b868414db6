// Tapes, graphs, loops and engines.
#include <algorithm>

#include "api/guard.h"
#include "autodiff/tape.h"
#include "graph/free_axes.h"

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

int FL_TensorIsWatched(const FL_Tensor* tensor) { return is_watched(*tensor); }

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
    Function traced = graph->finish(FL_HANDLES(outputs, output_count));
    if (graph->axes()) traced = with_free_axes(*graph->context, traced, graph->axes());
    return new Function(compile(graph->engine, std::move(traced)));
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

void FL_RegisterEngine(const char* name, FL_EngineFn compile, void* state, FL_Status* status) {
  guard(status, [&] { register_engine(FL_REQUIRED(name), {false, FL_REQUIRED(compile), state}); });
}

FL_StringList* FL_EngineNames(FL_Status* status) {
  return guard(status, [&] { return new FL_StringList{engine_names()}; });
}
