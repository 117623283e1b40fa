#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "backends.h"

namespace vitpar::dist {

c10::intrusive_ptr<c10d::Backend> connect_gloo(const Connection& connection) {
  using Gloo = c10d::ProcessGroupGloo;
  // The default options honour GLOO_SOCKET_IFNAME, and otherwise listen at the host's name.
  auto options = connection.loopback ? Gloo::Options::create(connection.timeout)
                                     : Gloo::Options::create_default(connection.timeout);
  if (connection.loopback) {
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  }
  return c10::make_intrusive<Gloo>(connection.store, connection.rank,
                                   static_cast<int>(connection.world_ranks.size()), options);
}

}  // namespace vitpar::dist
