#pragma once

// Vocabulary parallelism: adds the passes of a sharded embedding and output layer to a schedule.

#include <cstdint>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// How the embedding and the output layer (the head) are sharded over the pipeline's ranks.
enum class Vocabulary : uint8_t {
  none,
  two_barriers,  // Algorithm 1: S, the statistics, T, the sum of the input gradient
  one_barrier,   // Algorithm 2: S also does the input gradient's matmul, so T can run any time
  interlaced,    // Algorithm 1 with T right after S, so that all ranks wait for each other there
};

// The embedding pass (E) of microbatch i waits for the first stage's forward of microbatch i -
// kEmbeddingsAhead, so no rank holds more embeddings than this.
inline constexpr int kEmbeddingsAhead = 2;

// Returns by how many microbatches `with_vocabulary` delays a stage's backward passes. The stage
// holds the activations of that many more microbatches.
int vocabulary_delay(Vocabulary variant, int ranks, int stages, int stage);

// Returns an ordinary or forward-only schedule with vocabulary passes added. Each B and W moves
// into the place of a later microbatch's, which leaves an interval for each barrier. The vocabulary
// passes then go where a simulation finds them ready, such that a rank holds at most one softmax
// and two embeddings. A draft tries one policy for that instead of five.
Schedule with_vocabulary(const Schedule& schedule, Vocabulary variant, const Costs& costs = {},
                         bool is_draft = false);

}  // namespace vitpar::schedule
