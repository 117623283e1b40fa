#pragma once

// Renders a pipeline schedule as text, SVG or CSV.

#include <string>
#include <string_view>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// Returns the simulated timeline as a row of text for each rank, and a legend. No line is longer
// than `width`, which must be at least 40.
std::string to_text(const Schedule& schedule, const Costs& costs = {}, int width = 100);

// Returns the simulated timeline as an SVG image with an opaque background.
std::string to_svg(const Schedule& schedule, const Costs& costs = {}, std::string_view title = "");

// Returns the schedule in the compute-only format of torch.distributed.pipelining: a row for each
// rank, with cells such as 3F0 (stage, pass, microbatch). That format writes I for our B, and B for
// a full backward.
std::string to_csv(const Schedule& schedule);

}  // namespace vitpar::schedule
