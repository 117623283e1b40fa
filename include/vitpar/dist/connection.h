#pragma once

#include <c10/core/Device.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace vitpar::dist {

// What a communicator carries, which decides how NCCL's kernels share the GPU with the computation.
enum class Traffic : uint8_t {
  // The computation will soon wait for it. Its stream has a high priority, so a collective that is
  // issued before a matmul also starts before it.
  urgent,
  // It has until the end of the step, as a bucket of gradients has.
  background,
  // Urgent sends and receives that may be posted long before the peer's. Their kernels spin
  // meanwhile, so they get only a few of the GPU's multiprocessors.
  transfers,
};

// What a back end needs to make one rank's end of a communicator.
struct Connection {
  c10::intrusive_ptr<c10d::Store> store;  // its keys are this communicator's alone
  std::string name;                       // the same on all members, and short for any number
  std::vector<int> world_ranks;
  int rank = 0;  // in the group
  at::Device device = at::kCPU;
  std::string address;  // to listen at; empty for the back end's choice
  std::chrono::milliseconds timeout{};
  Traffic traffic = Traffic::urgent;

  bool is_local() const { return address.starts_with("127."); }
};

}  // namespace vitpar::dist
