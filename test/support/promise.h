#pragma once

#include <string>
#include <vector>

#include "support/run.h"

namespace vitpar::test {

// Checks that the flags `model` give the same run on `ranks` ranks under the flags `layout` as on
// one rank with one microbatch, within the tolerances of docs/architecture.md. `precision` is
// "--fp64", "--bf16", "--fp16" or empty.
void check_promise(config::Program program, const std::string& model, const std::string& precision,
                   int ranks, const std::string& layout, int steps = 10);

struct Layout {
  int ranks = 1;
  std::string flags;
};

// The programs show neither the initial weights nor the gradients, so those are not compared.
enum class Interface { library, programs };

// The same for a run in several jobs, whose flags have each stop and the next resume. Returns
// the run.
Run check_promise(config::Program program, const std::string& model, const std::string& precision,
                  const std::vector<Layout>& jobs, int steps,
                  Interface interface = Interface::library);

}  // namespace vitpar::test
