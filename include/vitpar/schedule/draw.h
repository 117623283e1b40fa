#pragma once

#include <string>
#include <string_view>

#include "vitpar/schedule/schedule.h"

namespace vitpar::schedule {

// The simulated time line as a row of text for each rank, and a legend. No line is longer than
// `width`, which must be at least 40.
std::string to_text(const Schedule& schedule, const Costs& costs = {}, int width = 100);

// The same as an SVG image, on a background of its own.
std::string to_svg(const Schedule& schedule, const Costs& costs = {}, std::string_view title = "");

// The compute-only format of torch.distributed.pipelining: a row for each rank, with cells such as
// 3F0 (stage, pass, microbatch). It writes I for our B, and B for a full backward.
std::string to_csv(const Schedule& schedule);

}  // namespace vitpar::schedule
