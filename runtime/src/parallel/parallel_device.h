// Runs the same work on several devices at once, with a thread for each.
#pragma once

#include <optional>

#include "core/op.h"
#include "core/worker.h"

struct FL_ParallelTensor {
  felloe::Refs components;
};

struct FL_ParallelDevice {
  using Task = std::function<felloe::Ref(int index)>;

  FL_ParallelDevice(felloe::Context& context, felloe::Span<const char*> names);
  ~FL_ParallelDevice();

  FL_ParallelTensor pack(felloe::Inputs components) const;
  FL_ParallelTensor all_reduce_sum(const FL_ParallelTensor& tensor);
  void start(const Task& task);
  void start(const felloe::Op& op, felloe::Span<const FL_ParallelTensor*> inputs,
             felloe::Attributes attributes);
  // Empty if a task returned no tensor.
  std::optional<FL_ParallelTensor> join();

  const std::shared_ptr<felloe::Context> context;
  const std::vector<const felloe::Device*> devices;

 private:
  struct Flight;
  void check_layout(const FL_ParallelTensor& tensor) const;
  void run_component(Flight& flight, const Task& task, int index);

  felloe::PerProcess<Flight> flight_;
};
