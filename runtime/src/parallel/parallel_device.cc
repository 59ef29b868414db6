#include "parallel/parallel_device.h"

#include <algorithm>
#include <deque>

#include "autodiff/tape.h"
#include "core/dispatch.h"

using namespace felloe;

namespace {

constexpr std::chrono::milliseconds kPollInterval{20};

std::vector<const Device*> find_devices(Context& context, Span<const char*> names) {
  if (names.size() == 0) invalid("a parallel device needs at least one device");
  std::vector<const Device*> devices;
  for (const char* name : names) {
    const Device* device = &context.device_on_demand(name);
    if (std::count(devices.begin(), devices.end(), device))
      invalid("a parallel device cannot have ", device->name, " twice");
    devices.push_back(device);
  }
  return devices;
}

}  // namespace

// The one piece of work that may be in flight.
struct FL_ParallelDevice::Flight {
  // Returns false if the context was interrupted first. The check runs the user's code, so no lock is held
  // for it.
  template <class Condition>
  bool wait(std::unique_lock<std::mutex>& lock, const Context& context, Condition condition) {
    while (!changed.wait_for(lock, kPollInterval, condition)) {
      lock.unlock();
      const bool interrupted = context.interrupted();
      lock.lock();
      if (interrupted) return false;
    }
    return true;
  }

  void refuse_own_threads() const {
    if (this_thread.cancelled == &cancelled)
      fail(FL_FAILED_PRECONDITION, "a task cannot use the parallel device that runs it");
  }

  std::mutex mutex;
  std::condition_variable changed;
  enum { kIdle, kStarted, kJoining } phase = kIdle;
  int running = 0;
  std::atomic<bool> cancelled{false};
  Error error;
  Refs results;
  // One for each component, if the starting thread had a tape. The join shows them to its own thread's tapes.
  std::vector<Journal> journals;
  std::deque<Worker> workers;  // Last, so that the threads end before what they use.
};

FL_ParallelDevice::FL_ParallelDevice(Context& its_context, Span<const char*> names)
    : context(its_context.shared_from_this()), devices(find_devices(its_context, names)) {}

FL_ParallelDevice::~FL_ParallelDevice() { flight_.get().cancelled = true; }

void FL_ParallelDevice::check_layout(const FL_ParallelTensor& tensor) const {
  const auto is_on = [](const Ref& component, const Device* device) { return component->device == device; };
  if (!std::equal(tensor.components.begin(), tensor.components.end(), devices.begin(), devices.end(),
                  is_on)) {
    invalid("the parallel tensor belongs to a parallel device with other components");
  }
}

FL_ParallelTensor FL_ParallelDevice::pack(Inputs components) const {
  if (static_cast<size_t>(components.size()) != devices.size()) {
    invalid("pack: got ", components.size(), " components for ", devices.size(), " devices");
  }
  FL_ParallelTensor packed;
  for (int index = 0; index < components.size(); ++index) {
    Tensor& component = *components[index];
    if (component.dtype != components[0]->dtype) {
      invalid("pack: component ", index, " is ", component.dtype, ", but component 0 is ",
              components[0]->dtype);
    }
    if (component.graph)
      invalid("pack: component ", index, " is symbolic; trace inside each device's task instead");
    packed.components.push_back(move_to(*context, component, *devices[index]));
  }
  return packed;
}

void FL_ParallelDevice::run_component(Flight& flight, const Task& task, int index) {
  Error error;
  Ref result;
  this_thread.cancelled = &flight.cancelled;
  std::shared_ptr<Tape> relay;
  try {
    if (!flight.journals.empty()) {
      relay = std::make_shared<Tape>(false);
      relay->journal = &flight.journals[index];
      relay->begin();
    }
    result = task(index);
    if (result) result = move_to(*context, *result, *devices[index]);
    if (result) await_elements(*result);
  } catch (...) {
    error = current_error();
  }
  if (relay && relay->is_recording_here()) relay->end();
  std::lock_guard lock(flight.mutex);
  flight.results[index] = std::move(result);
  if (error.code != FL_OK) {
    flight.cancelled = true;
    if (flight.error.code == FL_OK || (flight.error.code == FL_CANCELLED && error.code != FL_CANCELLED))
      flight.error = std::move(error);
  }
  if (--flight.running == 0) flight.changed.notify_all();
}

void FL_ParallelDevice::start(const Task& task) {
  Flight& flight = flight_.get();
  flight.refuse_own_threads();
  std::unique_lock lock(flight.mutex);
  if (!flight.wait(lock, *context, [&flight] { return flight.phase == Flight::kIdle; })) {
    fail(FL_CANCELLED, "interrupted while waiting for the parallel device to be joined");
  }
  flight.workers.resize(devices.size());
  flight.results.resize(devices.size());
  flight.journals.resize(this_thread.tapes ? devices.size() : 0);
  flight.cancelled = false;
  flight.phase = Flight::kStarted;
  try {
    for (int index = 0; index < static_cast<int>(devices.size()); ++index, ++flight.running) {
      flight.workers[index].post([this, &flight, task, index] { run_component(flight, task, index); });
    }
  } catch (...) {
    // Some components have started, so the join must still be made, and reports this.
    flight.error = current_error();
    flight.cancelled = true;
  }
}

void FL_ParallelDevice::start(const Op& op, Span<const FL_ParallelTensor*> inputs, Attributes attributes) {
  std::vector<Refs> operands(devices.size());
  for (const FL_ParallelTensor* input : inputs) {
    check_layout(*input);
    for (size_t index = 0; index < devices.size(); ++index)
      operands[index].push_back(input->components[index]);
  }
  start([this, &op, operands, attributes = attributes.to_vector()](int index) {
    return dispatch(*context, op, borrow(operands[index]), attributes);
  });
}

std::optional<FL_ParallelTensor> FL_ParallelDevice::join() {
  Flight& flight = flight_.get();
  flight.refuse_own_threads();
  std::unique_lock lock(flight.mutex);
  if (flight.phase != Flight::kStarted)
    fail(FL_FAILED_PRECONDITION, "the parallel device has no work to join");
  flight.phase = Flight::kJoining;
  const auto all_done = [&flight] { return flight.running == 0; };
  const bool interrupted = !flight.wait(lock, *context, all_done);
  if (interrupted) flight.cancelled = true;
  flight.changed.wait(lock, all_done);
  const Error error = std::exchange(flight.error, {});
  Refs results = std::exchange(flight.results, {});
  const std::vector<Journal> journals = std::exchange(flight.journals, {});
  flight.phase = Flight::kIdle;
  flight.changed.notify_all();
  lock.unlock();

  if (interrupted) fail(FL_CANCELLED, "the parallel device was interrupted");
  throw_if_failed(error);
  for (const Journal& journal : journals) {
    for (const auto& record : journal) record();
  }
  if (std::any_of(results.begin(), results.end(), [](const Ref& result) { return !result; }))
    return std::nullopt;
  return FL_ParallelTensor{std::move(results)};
}

// Sums on the first device and hands that one result round, so that replicas cannot drift apart.
FL_ParallelTensor FL_ParallelDevice::all_reduce_sum(const FL_ParallelTensor& tensor) {
  check_layout(tensor);
  Ref total = tensor.components[0];
  for (size_t index = 1; index < devices.size(); ++index) {
    Tensor& component = *tensor.components[index];
    if (!component.same_type(*total)) {
      invalid("all_reduce_sum: component ", index, " is ", component.describe(), ", but component 0 is ",
              total->describe());
    }
    total =
        dispatch(*context, op_named("add"), {total.get(), move_to(*context, component, *devices[0]).get()});
  }
  return pack(std::vector<Tensor*>(devices.size(), total.get()));
}
