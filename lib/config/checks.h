#pragma once

#include <string>
#include <vector>

#include "vitpar/config/resolve.h"

namespace vitpar::config {

// What is wrong with settings that are each within their range: a line for each broken rule, with
// the values and a fix. A derived number is 0 where the settings that it needs are missing.
std::vector<std::string> broken_rules(const Settings& settings, const Resolved& resolved);

// A line for each setting that the user gave and that has no effect in this run.
std::vector<std::string> idle_settings(const Settings& settings, const Resolved& resolved);

}  // namespace vitpar::config
