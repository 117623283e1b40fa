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
  // With vocabulary parallelism, each rank runs these on its own rows of the two tables.
  embed,           // E: looks up the tokens
  softmax,         // S: the logits, and their statistics
  combine,         // C: scales the head's input gradient, once all statistics are in; Algorithm 2
  table,           // T: the head's weight gradient; without C, its input gradient too
  embed_backward,  // G: the embedding's gradient
};

constexpr bool is_vocabulary(PassKind kind) { return kind >= PassKind::embed; }

struct Pass {
  PassKind kind = PassKind::forward;
  int stage =
      0;  // counted along the model; a rank may hold several. Of a vocabulary pass: its rank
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
  bool has(PassKind kind) const;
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

// One microbatch in one rank's vocabulary passes.
struct VocabularyCosts {
  double embed = 0;
  double softmax = 1;
  double combine = 0;
  double table = 1;
  double embed_backward = 0;
  double held = 0;  // from S to T
};

struct Costs {
  std::vector<StageCosts> stages;  // one for each; empty: the defaults
  double link = 0;                 // the latency between two ranks, or of a collective
  VocabularyCosts vocabulary;

  // Where a pass's time stands. That of a full backward is `backward`, with `weight` added to it.
  double& time_of(PassKind kind, int stage);
};

}  // namespace vitpar::schedule
