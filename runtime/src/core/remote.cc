#include "core/remote.h"

#include <deque>
#include <mutex>

#include "core/layout.h"

namespace felloe {
namespace {

std::atomic<const FL_Transport*> registered_transport{nullptr};

std::mutex remote_devices_mutex;
auto* const remote_devices = new std::deque<Device>;

using ConnectionPtr = std::shared_ptr<Connection>;

// An alias shares its base's elements, and so its number on the worker. Real views are made by the worker.
const Connection& connection_of(const Tensor& tensor) {
  return **static_cast<ConnectionPtr*>(tensor.owner().memory_owner);
}

Ref new_remote_handle(const Spec& spec) {
  ConnectionPtr connection = spec.device->connection.lock();
  if (!connection) fail(FL_UNAVAILABLE, spec.device->name, " has gone with the context that connected to it");
  Ref tensor = new_handle(spec);
  tensor->memory_owner = new ConnectionPtr(std::move(connection));
  tensor->free_memory = [](Tensor& self) {
    const std::unique_ptr<ConnectionPtr> owner(static_cast<ConnectionPtr*>(self.memory_owner));
    (*owner)->transport.release((*owner)->handle, self.id);
  };
  return tensor;
}

}  // namespace

void register_transport(const FL_Transport& table) {
  if (table.abi_version != FL_TRANSPORT_ABI_VERSION || table.size != sizeof table) {
    fail(FL_FAILED_PRECONDITION, "the transport has ABI version ", table.abi_version, " and size ",
         table.size, ", but felloe needs version ", FL_TRANSPORT_ABI_VERSION, " and size ", sizeof table,
         "; rebuild it");
  }
  if (!table.connect || !table.disconnect || !table.device || !table.upload || !table.execute ||
      !table.download || !table.release)
    fail(FL_FAILED_PRECONDITION, "the transport lacks one of its functions");
  auto copy = std::make_unique<FL_Transport>(table);
  const FL_Transport* none = nullptr;
  if (!registered_transport.compare_exchange_strong(none, copy.get()))
    fail(FL_ALREADY_EXISTS, "a transport is registered already");
  (void)copy.release();
}

ConnectionPtr Connection::open(const std::string& address, int task,
                               const std::vector<std::string>& settings) {
  const FL_Transport* transport = registered_transport;
  if (!transport) {
    fail(FL_UNIMPLEMENTED, "target entry '", address,
         "' is remote, and there is no transport; call FL_RegisterTransport, or use 'local'");
  }
  std::vector<const char*> texts;
  for (const std::string& text : settings) texts.push_back(text.c_str());
  Error status;
  void* handle = transport->connect(transport->state, address.c_str(), texts.data(),
                                    static_cast<int>(texts.size() / 2), &status);
  throw_if_failed(status);
  auto connection = std::make_shared<Connection>(*transport, handle);
  int64_t memory_bytes = 0;
  for (int index = 0; const char* name = transport->device(handle, index, &memory_bytes); ++index) {
    std::lock_guard lock(remote_devices_mutex);
    const DeviceId id = {DeviceId::kRemote, static_cast<int64_t>(remote_devices->size())};
    connection->devices.push_back(&remote_devices->emplace_back(Device{
        join({kWorkerPrefix, task, "/device:", name}), id, false, index, memory_bytes, nullptr, connection}));
  }
  return connection;
}

const Device& remote_device(int64_t number) {
  std::lock_guard lock(remote_devices_mutex);
  if (number < 0 || static_cast<size_t>(number) >= remote_devices->size())
    invalid("there is no remote device ", number);
  return (*remote_devices)[number];
}

Ref upload(const Spec& spec, const void* data) {
  Ref tensor = new_remote_handle(spec);
  const Connection& link = connection_of(*tensor);
  Error status;
  link.transport.upload(link.handle, tensor->id, spec.device->number, static_cast<FL_DType>(spec.dtype),
                        spec.shape.begin(), tensor->rank(), data, tensor->bytes(), &status);
  throw_if_failed(status);
  return tensor;
}

void download(const Tensor& tensor, void* data) {
  const Connection& link = connection_of(tensor);
  Error status;
  link.transport.download(link.handle, tensor.owner().id, data, data ? tensor.bytes() : 0, &status);
  throw_if_failed(status);
}

Ref execute_remotely(const Call& call, const Spec& result) {
  for (const Tensor* input : call.inputs) await_elements(*input);
  const bool moves = std::string_view(call.op.name) == "to_device";
  if (moves && call.input().device->connection.lock() != result.device->connection.lock())
    return on_device(call.input(), *result.device);

  Refs operands;
  std::vector<uint64_t> numbers;
  for (Tensor* input : call.inputs) {
    operands.push_back(input->portable ? on_device(*input, *result.device) : Ref(input));
    numbers.push_back(operands.back()->owner().id);
  }
  Ref output = new_remote_handle(result);
  const Connection& link = connection_of(*output);
  Error status;
  link.transport.execute(link.handle, output->id, result.device->number, call.op.name, numbers.data(),
                         call.inputs.size(), call.attributes.begin(), moves ? 0 : call.attributes.size(),
                         &status);
  throw_if_failed(status);
  return output;
}

}  // namespace felloe
