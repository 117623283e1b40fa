#pragma once

// What a run, real or dry, prints as it starts.

#include "vitpar/train/estimate.h"
#include "vitpar/train/start.h"

namespace vitpar::train {

std::string in_bytes(double bytes);  // such as "1.50 GiB"

// `samples` are those of an epoch, 0 if unknown, and `machine` is what follows the ranks.
std::string describe_run(const config::Settings& settings, const config::Resolved& resolved,
                         const Estimate& needs, int64_t samples, const std::string& machine = "");
std::string describe_pipeline(const config::Resolved& resolved, const Estimate& needs,
                              double idle_share);
std::string describe_memory(const Memory& memory);
// The table of --log-flops.
std::string describe_modules(const config::Settings& settings, const config::Resolved& resolved,
                             const Estimate& needs);

}  // namespace vitpar::train
