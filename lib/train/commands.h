#pragma once

// The subcommands of `vitpar`. Each prints its result, or throws.

#include "vitpar/config/settings.h"

namespace vitpar::train {

void dry_run_command(const config::Settings& settings);  // of the trainers; also --print-config
void preprocess_command(const config::Settings& settings);
void inspect_command(config::Settings settings);
void convert_command(const config::Settings& settings);
void generate_command(const config::Settings& settings);

}  // namespace vitpar::train
