#pragma once

// Plans of a run, which allocate no model and meet no other rank.

#include "job.h"

namespace vitpar::train {

// Does --dry-run, --search-layouts or --print-config.
void dry_run(const Recipe& recipe, const config::Settings& settings);

// Does `JobProgram::find_room` for a trainer whose layout is that of `settings`.
std::string describe_room(const Recipe& recipe, config::Settings settings,
                          const Shortage& shortage);

}  // namespace vitpar::train
