#pragma once

// Helpers that the validation rules and the derivation of settings share.

#include <string>
#include <vector>

#include "vitpar/config/resolve.h"

namespace vitpar::config {

// The product of all the parallel degrees except the data-parallel degree.
int64_t ranks_per_replica(const Settings& s, const Resolved& r);
// The greatest common divisor of the global batch and the sizes that are still to come.
int64_t common_batch(const Resolved& r);
// The schedule's name, if --pipeline-schedule does not give it.
std::string implied_schedule(const Settings& s);
// --zero-bubble-max-pending-backward, if it is a count.
std::optional<int64_t> pending_backward(const Settings& s);

// A line for each setting that the user gave and that has no effect in this run.
std::vector<std::string> idle_settings(const Settings& settings, const Resolved& resolved);

}  // namespace vitpar::config
