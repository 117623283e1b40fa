#pragma once

// A pipeline schedule as plain data: the passes that each rank runs, and what they cost.

#include <cstdint>
#include <string>
#include <vector>

namespace vitpar::schedule {

// The kinds of work that a pipeline rank does on a microbatch.
enum class PassKind : uint8_t {
  forward,        // F
  backward,       // B: the input's gradient only
  weight,         // W: the weights' gradients, any time after that B
  full_backward,  // B and W as one pass, whose gradient is sent after both
  // With vocabulary parallelism, each rank runs the following passes on its shard of the embedding
  // and of the output layer (the head).
  embed,           // E: looks up the tokens
  softmax,         // S: the logits, and their statistics
  combine,         // C, in Algorithm 2: scales the head's input gradient by all statistics
  table,           // T: the head's weight gradient; without C, its input gradient too
  embed_backward,  // G: the embedding's gradient
};

constexpr bool is_vocabulary(PassKind kind) { return kind >= PassKind::embed; }

// One unit of work: a kind of pass, in one stage, on one microbatch.
struct Pass {
  PassKind kind = PassKind::forward;
  // Counted along the model; a rank may hold several stages. For a vocabulary pass, the rank.
  int stage = 0;
  int microbatch = 0;

  bool operator==(const Pass&) const = default;
};

// Returns the pass as error messages name it: "W of stage 3, microbatch 0".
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

// The costs of one microbatch in one stage, in any units of time and memory.
struct StageCosts {
  double forward = 1;
  double backward = 1;
  double weight = 1;
  // The memory held from F to B, and from B to W. Either may be the larger.
  double held_for_backward = 1;
  double held_for_weight = 1;
};

// The costs of one microbatch in one rank's vocabulary passes.
struct VocabularyCosts {
  double embed = 0;
  double softmax = 1;
  double combine = 0;
  double table = 1;
  double embed_backward = 0;
  double held = 0;  // memory, from S to T
};

// The times and memory sizes from which a schedule is planned and simulated.
struct Costs {
  std::vector<StageCosts> stages;  // one for each stage; empty for the defaults
  double link = 0;                 // the latency between two ranks, or of a collective
  VocabularyCosts vocabulary;

  // Returns the field that holds a pass's time. For a full backward this is `backward`, although
  // the pass takes `backward` + `weight`.
  double& time_of(PassKind kind, int stage);
};

}  // namespace vitpar::schedule
