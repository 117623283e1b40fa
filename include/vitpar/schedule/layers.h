#pragma once

// Divides a model's layers among the pipeline stages.

#include <cstdint>
#include <optional>
#include <vector>

namespace vitpar::schedule {

// What `distribute_layers` must allow for at the two ends of the pipeline.
struct LayerBalance {
  // What the first and the last stage do besides their layers, in layers' worth of work.
  double first_extra = 0;
  double last_extra = 0;
  std::optional<int64_t> last_layers;  // if set, the last stage gets exactly this many layers
};

// Returns how many layers each stage gets, so that the ranks' work is as even as it can be.
// Leftover layers go to the second-to-last stage first, and then to earlier stages. Only the first
// and the last stage may get no layers.
std::vector<int64_t> distribute_layers(int64_t layers, const std::vector<int>& rank_of_stage,
                                       const LayerBalance& balance = {});

}  // namespace vitpar::schedule
