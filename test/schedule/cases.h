#pragma once

#include <algorithm>
#include <vector>

#include "support/check.h"
#include "vitpar/core/error.h"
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
