#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// Tensors on their way into a pass of a stage on another rank.
struct Transfer {
  bool is_gradient = false;  // into that stage's backward, from the next; else from the previous
  int stage = 0;             // that receives it
  int microbatch = 0;
  int peer = 0;  // the rank at the other end

  bool operator==(const Transfer&) const = default;
};

// Sends and receives that are posted as one grouped operation.
struct Exchange {
  std::vector<Transfer> sends, receives;
};

// What all ranks share under vocabulary parallelism.
enum class Shared : uint8_t {
  embedding,           // summed, from E to the first stage
  hidden,              // broadcast, from the last stage to S
  statistics,          // gathered, from S to C or T
  hidden_gradient,     // summed, from C or T to the last stage
  embedding_gradient,  // broadcast, from the first stage to G
};

struct Collective {
  Shared shared = Shared::embedding;
  int microbatch = 0;

  bool operator==(const Collective&) const = default;
};

using Instruction = std::variant<Pass, Exchange, Collective>;
using Program = std::vector<std::vector<Instruction>>;  // by rank

// The schedule with its transfers in place. They follow one order on all ranks, that of the
// simulated time line, so that none deadlocks even if every exchange blocks its rank. A send
// directly follows its pass, and a receive is posted before the pass that will be running when the
// data leaves. Each exchange holds one transfer: in a group, a pass that waits for its input would
// wait for later data too. A collective is posted like a receive, for the time at which its last
// part is ready.
Program place_transfers(const Schedule& schedule, const Costs& costs = {});

}  // namespace vitpar::schedule
