// Connects a Gloo back end on the right network interface.

#include <c10/util/ScopeExit.h>
#include <sched.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "backends.h"

namespace vitpar::dist {

c10::intrusive_ptr<c10d::Backend> connect_gloo(const Connection& connection) {
  // Gloo's socket thread spins while another thread holds a connection's lock. Where cores are all
  // busy, it would wake, preempt that very thread and spin away its time slice. Threads inherit
  // their creator's scheduling policy, and under this one they do not preempt when they wake.
  const sched_param no_priority{};
  const bool switched =
      sched_getscheduler(0) == SCHED_OTHER && sched_setscheduler(0, SCHED_BATCH, &no_priority) == 0;
  const auto restore = c10::make_scope_exit([&] {
    if (switched) {
      sched_setscheduler(0, SCHED_OTHER, &no_priority);
    }
  });

  using Gloo = c10d::ProcessGroupGloo;
  // The default options honour GLOO_SOCKET_IFNAME, and otherwise listen at the host's name.
  const bool chooses = connection.address.empty() ||
                       (!connection.is_local() && std::getenv("GLOO_SOCKET_IFNAME") != nullptr);
  auto options = chooses ? Gloo::Options::create_default(connection.timeout)
                         : Gloo::Options::create(connection.timeout);
  if (!chooses) {
    options->devices.push_back(Gloo::createDeviceForHostname(connection.address));
  }
  return c10::make_intrusive<Gloo>(connection.store, connection.rank,
                                   static_cast<int>(connection.world_ranks.size()), options);
}

}  // namespace vitpar::dist
