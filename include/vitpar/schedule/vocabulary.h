#pragma once

#include <cstdint>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// How the embedding and the head are spread over the pipeline's ranks.
enum class Vocabulary : uint8_t {
  none,
  two_barriers,  // Algorithm 1: S, the statistics, T, the sum of the input gradient
  one_barrier,   // Algorithm 2: S has the input gradient's product too, so T can come at any time
  interlaced,    // Algorithm 1 with T right after S, so that all ranks wait for each other there
};

// E waits for the first stage's F of this many microbatches before, so no rank holds more
// embeddings.
inline constexpr int kEmbeddingsAhead = 2;

// By how many microbatches the transformation below puts off a stage's backward passes. The stage
// holds that many more.
int vocabulary_delay(Vocabulary variant, int ranks, int stages, int stage);

// An ordinary schedule, or one of forwards alone, with vocabulary passes. Each B and W moves into
// the place of a later one, which leaves an interval for each barrier. The vocabulary passes then
// go where a simulation finds them ready, such that a rank holds one softmax and two embeddings at
// most.
Schedule with_vocabulary(const Schedule& schedule, Vocabulary variant, const Costs& costs = {});

}  // namespace vitpar::schedule
