#pragma once

// A run that is set up with no ranks, as a dry run is.

#include "support/commands.h"
#include "vitpar/config/command.h"
#include "vitpar/estimate/search.h"

namespace vitpar::test {

inline const train::EstimateOptions kOverNccl{.backend = "nccl"};

struct PlannedRun {
  PlannedRun(const std::string& flags, int ranks, config::Program program = config::Program::gpt)
      : setup(set_up(config::parse(program, words("--mock-data --lr 1e-4 --train-iters 9 " + flags))
                         .settings,
                     ranks)),
        recipe(recipe_for(setup.settings)),
        model(train::inventory_of(recipe, setup)),
        options(train::run_options(setup.settings, setup.start.resolved)) {}

  train::StepTime time(const train::Hardware& hardware) const {
    return predict_step(model, options, hardware, kOverNccl);
  }
  train::Estimate needs() const { return estimate(model, options, kOverNccl); }
  double bytes() const { return needs().most_memory().total(); }

  train::LayoutSearch search(const train::Hardware& hardware) const {
    return {setup.start.settings, setup.start.resolved,
            [&](nn::Recompute recompute) { return train::inventory_of(recipe, setup, recompute); },
            hardware, kOverNccl};
  }

  train::Setup setup;
  train::Recipe recipe;
  nn::Inventory model;
  train::RunOptions options;
};

// Returns the rest of the line that follows `start`.
inline std::string line_after(const std::string& text, const std::string& start) {
  CAPTURE(text, start);
  const size_t found = text.find(start);
  REQUIRE(found != std::string::npos);
  const size_t begin = found + start.size();
  return text.substr(begin, text.find('\n', begin) - begin);
}

}  // namespace vitpar::test
