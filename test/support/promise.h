#pragma once

#include <string>

#include "support/run.h"

namespace vitpar::test {

// Checks that the flags `model` give the same run on `ranks` ranks under the flags `layout` as on
// one rank with one microbatch, within the tolerances of docs/architecture.md. `precision` is
// "--fp64", "--bf16", "--fp16" or empty.
void check_promise(config::Program program, const std::string& model, const std::string& precision,
                   int ranks, const std::string& layout, int steps = 10);

}  // namespace vitpar::test
