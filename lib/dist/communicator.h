#pragma once

// A c10d back end, with the state of its connections that all the groups on it share.

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <bit>
#include <chrono>
#include <set>
#include <string>
#include <tuple>

#include "vitpar/dist/operation.h"

namespace vitpar::dist {

class Communicator {
 public:
  Communicator(c10::intrusive_ptr<c10d::Backend> made, std::chrono::milliseconds patience)
      : backend(std::move(made)),
        timeout(patience),
        is_gloo(backend->getBackendName() == "gloo"),
        is_nccl(backend->getBackendName() == "nccl") {}

  // Whether the back end may have to connect for this operation, whose routes are then recorded.
  // NCCL connects two ranks at their first transfer in each direction, and a ring or a tree at the
  // first collective that uses it, which depends on the message size.
  bool takes_new_route(const Operation& operation) {
    if (!is_nccl) {
      return false;
    }
    const size_t known = routes_.size();
    const auto take = [&](int source, int target, int64_t bytes) {
      routes_.insert(
          Route(operation.name, source, target, std::bit_width(static_cast<uint64_t>(bytes))));
    };
    const int own = backend->getRank();
    take(own, own, operation.bytes);
    for (const auto& [peer, bytes] : operation.sends) {
      take(own, peer, bytes);
    }
    for (const auto& [peer, bytes] : operation.receives) {
      take(peer, own, bytes);
    }
    return routes_.size() > known;
  }

  // Lets operations take any time. Gloo's transfers keep the timeout that Gloo connected with,
  // unless each wait passes another. NCCL's wait must pass none, or it would block the host.
  void lift_deadline() {
    constexpr std::chrono::days kNever(365);
    backend->setTimeout(kNever);
    wait_limit = is_gloo ? kNever : kNoTimeout;
  }

  const c10::intrusive_ptr<c10d::Backend> backend;
  const std::chrono::milliseconds timeout;
  const bool is_gloo;
  const bool is_nccl;
  bool is_stuck = false;  // a call that never returned is still inside the back end
  std::chrono::milliseconds wait_limit = kNoTimeout;  // kNoTimeout means the back end's own

 private:
  using Route = std::tuple<std::string, int, int, uint64_t>;

  std::set<Route> routes_;
};

}  // namespace vitpar::dist
