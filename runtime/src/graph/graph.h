// A graph under construction, and what can be built in one.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/function.h"

namespace felloe {

struct Engine {
  bool optimises = false;
  FL_EngineFn compile = nullptr;
  void* state = nullptr;
};

void register_engine(const std::string& name, const Engine& engine);
Engine find_engine(const std::string& name);
std::vector<std::string> engine_names();
// Hands a finished function to the engine's own compiler, if it has one.
Function compile(const Engine& engine, Function traced);

// The innermost of the thread's graph and the inputs' graphs, or null if there is none.
Graph* destination_graph(Inputs inputs);

// Sends the thread's ops into a graph while it lives.
class InGraph {
 public:
  explicit InGraph(Graph& graph) : previous_(std::exchange(this_thread.graph, &graph)) {}
  ~InGraph() { this_thread.graph = previous_; }

 private:
  Graph* previous_;
};

// Keeps a graph's ops out of its log while it lives.
class Unlogged {
 public:
  explicit Unlogged(Graph& graph);
  ~Unlogged() { --axes_->unlogged; }

 private:
  std::shared_ptr<Axes> axes_;
};

// Tells the trace, if any of these has a free axis, that an op on them failed.
void note_failure(Inputs inputs, Span<Length> attributes, const Error& error);
// Works like `dispatch`, for attributes that may depend on free axes.
Ref dispatch_with_lengths(Context& context, const Op& op, Inputs inputs, const Lengths& attributes);
// Returns a portable scalar that holds the example value of a length. A graph that captures the scalar makes
// it again for each size.
Ref scalar_of(const Length& length, DType dtype);

// A loop under construction.
struct WhileBuilder {
  WhileBuilder(Graph& graph, Inputs inputs);
  ~WhileBuilder();
  Refs finish(Tensor* condition, Inputs outputs, const char* name);

  std::shared_ptr<Graph> parent, cond, body;
  Refs initial, cond_inputs, body_inputs;
};

// Maps a gradient for each output to a gradient, or null, for each input.
using GradientFunction = std::function<Refs(Inputs output_gradients)>;
Refs custom_gradient(Context& context, Inputs inputs, Inputs outputs, const GradientFunction& gradient);

}  // namespace felloe

struct FL_Graph : std::enable_shared_from_this<FL_Graph> {
  FL_Graph(felloe::Context& context, const felloe::Engine& engine);
  // A graph that may capture this one's values.
  std::shared_ptr<FL_Graph> new_child();

  felloe::Ref add_input(const felloe::Spec& spec, bool is_constant = false);
  felloe::Ref add_input(felloe::DType dtype, const felloe::Device& device, const felloe::Lengths& shape,
                        bool is_constant = false);
  felloe::Ref add_input_like(const felloe::Tensor& model);
  // Must come before the graph's inputs and ops.
  felloe::Length add_axis(const std::string& name, int64_t example);
  felloe::Ref add(const felloe::Call& call, const felloe::Spec& result, bool portable);
  felloe::Refs add(const felloe::CompoundPtr& compound, felloe::Inputs inputs);
  felloe::Function finish(felloe::Inputs outputs);

  const std::shared_ptr<felloe::Axes>& axes() const { return axes_; }
  bool is_logging() const { return axes_ && axes_->unlogged == 0 && !finished_; }
  int64_t log_size() const { return static_cast<int64_t>(program_.log->size()); }
  // Logs a call to a tape. The outputs must be consecutive values of this graph.
  void log_call(const char* name, felloe::Inputs inputs, felloe::Attributes attributes,
                felloe::Span<felloe::Ref> outputs);
  void check_owns(const felloe::Length& length) const;

  // Exits the graph if this thread is in it, and ends it.
  void close();

  void enter();
  void exit();
  // Refuses a graph that is finished or another thread's, and tensors that it cannot see.
  void check_usable(felloe::Inputs tensors = {}) const;
  bool can_see(const felloe::Tensor& tensor) const;
  bool has_label(std::string_view label) const;
  int64_t op_count() const { return static_cast<int64_t>(program_.nodes.size()); }
  int depth() const { return parent_ ? parent_->depth() + 1 : 0; }

  const std::shared_ptr<felloe::Context> context;
  const felloe::Engine engine;
  std::shared_ptr<FL_Graph> handle;  // The C caller's reference; null for a loop's graphs.

 private:
  void clear();
  int value_of(felloe::Tensor& tensor);
  felloe::Ref new_value(const felloe::Spec& spec, bool portable = false);
  void add_node(felloe::Node node, felloe::Inputs inputs);

  const felloe::ThreadState* const thread_ = &felloe::this_thread;
  std::shared_ptr<FL_Graph> parent_;
  std::shared_ptr<felloe::Axes> axes_;  // Null if there is no free axis; shared with the graph's children.
  bool finished_ = false;
  felloe::Program program_;
  felloe::Refs captures_;
  std::vector<int> captured_values_;
  std::unordered_map<uint64_t, int> value_by_tensor_id_;

  std::shared_ptr<FL_Graph> while_entered_;
  std::shared_ptr<FL_Graph> entered_before_;
};
