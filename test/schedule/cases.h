#pragma once

#include <algorithm>
#include <vector>

#include "support/check.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"
#include "vitpar/schedule/generate.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::schedule {

using test::ContainsSubstring;
using test::WithinAbs;

// Every rank costs `whole`, shared evenly among its stages.
inline Request even_request(Kind kind, int ranks, int microbatches, const StageCosts& whole = {},
                            double link = 0, int chunks = 2) {
  const size_t stages = placement(kind, ranks, chunks).size();
  const double share = ranks / static_cast<double>(stages);
  const StageCosts stage{whole.forward * share, whole.backward * share, whole.weight * share,
                         whole.held_for_backward * share, whole.held_for_weight * share};
  return {ranks, microbatches, chunks, {std::vector(stages, stage), link}};
}

// Uneven costs with zeros among them. Every other request has whole numbers, which make ties.
inline Request random_request(Kind kind, int ranks, int microbatches) {
  const Random random(2024, name_of(kind));
  uint64_t index = 0;
  const auto draw = [&] { return random.uniform(ranks * 1000 + microbatches, index++); };
  const bool is_whole = draw() < 0.5;
  const auto cost = [&] { return is_whole ? std::floor(4 * draw()) : 4 * draw(); };

  Request request{ranks, microbatches, 1 + static_cast<int>(3 * draw())};
  request.costs.stages.resize(placement(kind, ranks, request.chunks).size());
  double one_microbatch = 0;
  for (StageCosts& stage : request.costs.stages) {
    stage = draw() < 0.1 ? StageCosts{0, 0, 0, 0, 0}
                         : StageCosts{cost(), cost(), cost(), cost(), cost()};
    one_microbatch = std::max({one_microbatch, stage.held_for_backward, stage.held_for_weight});
  }
  request.costs.link = draw() < 0.5 ? 0 : cost();
  if (is_planned(kind)) {
    request.memory_limit = draw() < 0.5 ? default_memory_limit(kind, request)
                                        : one_microbatch * (2 + 2 * ranks * draw());
  }
  request.costs.vocabulary = {cost(), cost(), cost(), cost(), cost(), cost()};
  // Large plans get a short search, to keep the test short.
  request.effort = ranks * microbatches <= 32 ? 1 : 1e-4;
  return request;
}

inline Timeline timeline_of(Kind kind, const Request& request) {
  return simulate(generate(kind, request), request.costs);
}

inline double peak_of(const Timeline& timeline) { return std::ranges::max(timeline.peak_memory); }

// The message of the InputError that `work` throws.
template <typename Work>
std::string complaint(const Work& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no complaint";
}

}  // namespace vitpar::schedule
