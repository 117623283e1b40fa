#pragma once

// One search over the layouts of a number of ranks.

#include "step_model.h"
#include "vitpar/estimate/search.h"

namespace vitpar::train {

// What stays the same in all searches for one run.
struct LayoutSearch::Subject {
  config::Settings settings;
  config::Resolved resolved;
  RunOptions run;
  Hardware hardware;
  EstimateOptions options;
  std::map<nn::Recompute, nn::Inventory> models;
  std::map<nn::Recompute, ModelParts> parts;  // of those
  MatrixWork matrices;  // of the whole model, where each matrix has a rank to itself
  mutable Simulator simulator;

  double usable_bytes() const { return kUsableMemoryShare * hardware.device_bytes; }
};

struct SearchGoal {
  int ranks = 1;
  size_t count = 1;
  double most_bytes = INFINITY;
  bool is_near = false;    // whether fewer changes to the user's layout come before speed
  bool takes_any = false;  // whether the first layout that fits will do
};

// Returns the best layouts, in order.
std::vector<Candidate> search_for(const LayoutSearch::Subject& subject, const SearchGoal& goal);

}  // namespace vitpar::train
