#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace vitpar::schedule {

struct LayerBalance {
  // What the first and the last stage do besides their layers, in layers' worth of work.
  double first_extra = 0;
  double last_extra = 0;
  std::optional<int64_t> last_layers;  // fixes the last stage's count
};

// How many layers each stage gets, so that the ranks' work is as even as it can be. Spare layers go
// to the last stage but one, and from there to the front. Only the two end stages may get none.
std::vector<int64_t> distribute_layers(int64_t layers, const std::vector<int>& rank_of_stage,
                                       const LayerBalance& balance = {});

}  // namespace vitpar::schedule
