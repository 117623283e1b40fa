// Connects an NCCL back end eagerly, and shuts it down when it is destroyed.

#ifdef VITPAR_WITH_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "backends.h"
#include "vitpar/dist/world.h"

namespace vitpar::dist {

#ifdef VITPAR_WITH_NCCL

namespace {

// c10d expects a call of `shutdown` or `abort` before destruction, and warns without one.
class ClosingNccl : public c10d::ProcessGroupNCCL {
 public:
  using ProcessGroupNCCL::ProcessGroupNCCL;

  ~ClosingNccl() override {
    try {
      // An orderly shutdown waits for work in flight, which after a failure may never end.
      if (std::uncaught_exceptions() > 0) {
        ProcessGroupNCCL::abort();
      } else {
        ProcessGroupNCCL::shutdown();
      }
    } catch (const std::exception& cause) {
      TORCH_WARN("NCCL did not close cleanly: ", first_line(cause));
    }
  }
};

}  // namespace

bool has_nccl() { return true; }

c10::intrusive_ptr<c10d::Backend> connect_nccl(const Connection& connection) {
  if (connection.is_local()) {
    setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);  // NCCL has no other way to be told
  }
  auto options = c10d::ProcessGroupNCCL::Options::create(
      /*is_high_priority_stream=*/connection.traffic != Traffic::background);
  if (connection.traffic == Traffic::transfers) {
    options->config.maxCTAs = 4;  // NCCL_MAX_CTAS overrides it
  }
  // LibTorch aborts at this deadline. The margin lets a program report the stall first.
  options->timeout = connection.timeout + std::chrono::seconds(20);
  options->group_name = connection.name;
  options->global_ranks_in_group.assign(connection.world_ranks.begin(),
                                        connection.world_ranks.end());
  auto backend = c10::make_intrusive<ClosingNccl>(
      connection.store, connection.rank, static_cast<int>(connection.world_ranks.size()), options);
  // Left to itself, c10d would connect at the first operation, which not every rank takes part in.
  backend->setBoundDeviceId(connection.device);
  backend->eagerConnectSingleDevice(connection.device);
  return backend;
}

#else

bool has_nccl() { return false; }

c10::intrusive_ptr<c10d::Backend> connect_nccl(const Connection& /*connection*/) {
  throw InputError(
      "this build has no NCCL back end; use Gloo, or build against a CUDA LibTorch with NCCL");
}

#endif

}  // namespace vitpar::dist
