#pragma once

// The subcommands of `vitpar`. Each prints its result, or throws.

#include "vitpar/config/settings.h"
#include "vitpar/selftest/selftest.h"

namespace vitpar::train {

void preprocess_command(const config::Settings& settings);
void inspect_command(config::Settings settings);
void convert_command(const config::Settings& settings);
void generate_command(const config::Settings& settings);
// This one runs as a job, prints its own error, and returns the exit status.
int predict_main(const std::vector<std::string>& args);

// Every rank calls it. Rank 0 prints the notes and the report, and writes the file. Returns what
// has failed, as an error's message; empty if nothing has.
std::string selftest_command(const config::Settings& settings, SelfTest& test, const dist::Job& job,
                             const std::vector<std::string>& notes);

}  // namespace vitpar::train
