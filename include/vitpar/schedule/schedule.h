#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace vitpar::schedule {

enum class PassKind : uint8_t {
  forward,        // F
  backward,       // B: the input's gradient only
  weight,         // W: the weights' gradients, any time after that B
  full_backward,  // B and W as one pass, whose gradient is sent after both
};

struct Pass {
  PassKind kind = PassKind::forward;
  int stage = 0;  // counted along the model; a rank may hold several
  int microbatch = 0;

  bool operator==(const Pass&) const = default;
};

// As in messages: "W of stage 3, microbatch 0".
std::string describe(const Pass& pass);

// What each pipeline rank does in one step, in order.
struct Schedule {
  int microbatches = 0;
  std::vector<int> rank_of_stage;
  std::vector<std::vector<Pass>> passes;  // by rank

  int ranks() const { return static_cast<int>(passes.size()); }
  int stages() const { return static_cast<int>(rank_of_stage.size()); }
  bool operator==(const Schedule&) const = default;
};

// One microbatch in one stage, in any units of time and memory.
struct StageCosts {
  double forward = 1;
  double backward = 1;
  double weight = 1;
  // What is held from F to B, and from B to W. Either may be the larger.
  double held_for_backward = 1;
  double held_for_weight = 1;
};

struct Costs {
  std::vector<StageCosts> stages;  // one for each; empty: the defaults
  double link = 0;                 // the latency between two ranks
};

}  // namespace vitpar::schedule
