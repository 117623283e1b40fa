#pragma once

// Adds the sends, receives and collectives to a schedule, in an order that cannot deadlock.

#include <cstdint>
#include <variant>
#include <vector>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// The activations or gradients that one stage sends to a stage on another rank.
struct Transfer {
  bool is_gradient = false;  // a gradient from the next stage, or else an activation
  int stage = 0;             // the receiving stage
  int microbatch = 0;
  int peer = 0;  // the rank at the other end

  bool operator==(const Transfer&) const = default;
};

// Sends and receives that are posted as one grouped operation.
struct Exchange {
  std::vector<Transfer> sends, receives;
};

// The tensors that go through a collective of all ranks under vocabulary parallelism.
enum class Shared : uint8_t {
  embedding,           // summed, from E to the first stage
  hidden,              // broadcast, from the last stage to S
  statistics,          // gathered, from S to C or T
  hidden_gradient,     // summed, from C or T to the last stage
  embedding_gradient,  // broadcast, from the first stage to G
};

// One microbatch's collective under vocabulary parallelism.
struct Collective {
  Shared shared = Shared::embedding;
  int microbatch = 0;

  bool operator==(const Collective&) const = default;
};

// One step of a rank's program: a computation or a communication.
using Instruction = std::variant<Pass, Exchange, Collective>;
using Program = std::vector<std::vector<Instruction>>;  // by rank

// Returns the schedule with its transfers in place. All ranks post them in the order of the
// simulated timeline, so that no rank deadlocks even if every exchange blocks. A send directly
// follows its pass, and a receive is posted before the pass that will be running when the data
// leaves. Each exchange holds one transfer: if several were grouped, a pass that waits for its
// input would wait for later data too. A collective is posted like a receive, for the time at which
// the last rank's contribution is ready.
Program place_transfers(const Schedule& schedule, const Costs& costs = {});

}  // namespace vitpar::schedule
