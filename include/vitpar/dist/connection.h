#pragma once

// The parameters with which a communication back end, such as Gloo or NCCL, is connected.

#include <c10/core/Device.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace vitpar::dist {

// What a communicator carries, which decides how NCCL's kernels share the GPU with the computation.
enum class Traffic : uint8_t {
  // The computation will soon wait for this traffic. Its stream has a high priority, so a
  // collective that is issued before a matmul also starts before the matmul.
  urgent,
  // Traffic that is not needed until the end of the step, such as a bucket of gradients.
  background,
  // Urgent sends and receives that may be posted long before the peer's. Their kernels spin
  // meanwhile, so they get only a few of the GPU's multiprocessors.
  transfers,
};

// What a back end needs to make one rank's end of a communicator.
struct Connection {
  c10::intrusive_ptr<c10d::Store> store;  // its keys are this communicator's alone
  std::string name;  // the same on all members, and short however many they are
  std::vector<int> world_ranks;
  int rank = 0;  // in the group
  at::Device device = at::kCPU;
  std::string address;  // to listen at; empty for the back end's choice
  std::chrono::milliseconds timeout{};
  Traffic traffic = Traffic::urgent;

  bool is_local() const { return address.starts_with("127."); }
};

}  // namespace vitpar::dist
