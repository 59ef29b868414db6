// Tensors on workers. Such a tensor is a handle whose id names elements that a transport looks after. Its ops
// go through the usual dispatch, which hands them over here in place of running a kernel.
#pragma once

#include "core/op.h"

namespace felloe {

void register_transport(const FL_Transport& table);

// One context's link to one worker. Its tensors keep it open.
class Connection {
 public:
  static std::shared_ptr<Connection> open(const std::string& address, int task,
                                          const std::vector<std::string>& settings);
  Connection(const FL_Transport& its_transport, void* its_handle)
      : transport(its_transport), handle(its_handle) {}
  Connection(const Connection&) = delete;
  ~Connection() { transport.disconnect(handle); }

  const FL_Transport& transport;
  void* const handle;
  std::vector<const Device*> devices;
};

// By the number in its DeviceId.
const Device& remote_device(int64_t number);

Ref upload(const Spec& spec, const void* data);
// With no `data`, it only waits, and throws the tensor's failure.
void download(const Tensor& tensor, void* data);
// For a call whose first input or result is on a worker.
Ref execute_remotely(const Call& call, const Spec& result);

}  // namespace felloe
