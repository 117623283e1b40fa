#pragma once

// Searches for the layouts that fit in memory and are predicted to be fastest.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/estimate/step_time.h"

namespace vitpar::train {

// The share of a device's memory that a layout's tensors may take. The rest is for the process, the
// allocator, NCCL and the estimate's own error.
inline constexpr double kUsableMemoryShare = 0.85;

// Options and their values, as one would type them.
using Flags = std::vector<std::pair<std::string, std::string>>;

// Returns such as "--tensor-model-parallel-size 2 --sequence-parallel".
std::string command_line(const Flags& flags);

// Returns the settings with the flags filled in, and their layout chosen.
config::Settings with_layout(config::Settings settings, const Flags& flags);

struct Candidate {
  Flags flags;  // that turn the search's settings into this layout
  Layout layout;
  StepTime time;
  Memory memory;  // of the fullest rank
};

// The search covers the degrees, sequence parallelism, the microbatch size, recomputation, ZeRO,
// the schedule and vocabulary parallelism. It never changes the global batch, and so never the run.
class LayoutSearch {
 public:
  // `resolved` has the run's batches. `model` returns the model's inventory under a recomputation.
  // The options' rule must outlive the search.
  LayoutSearch(const config::Settings& settings, const config::Resolved& resolved,
               const std::function<nn::Inventory(nn::Recompute)>& model, const Hardware& hardware,
               const EstimateOptions& options = {});
  ~LayoutSearch();
  LayoutSearch(const LayoutSearch&) = delete;
  LayoutSearch& operator=(const LayoutSearch&) = delete;

  // These three keep the layout's options that the user has given.

  // Returns the fastest layouts that fit, in order, and of those with the same degrees only one.
  // Throws an InputError if no layout of that many ranks is valid, whatever the memory.
  std::vector<Candidate> best(int ranks, int count) const;
  // Returns the fastest layout that fits on a rounder number of ranks below `ranks`, if there is
  // one.
  std::optional<Candidate> best_of_fewer(int ranks) const;
  // Returns the fewest ranks above `ranks`, in whole nodes, for which a layout fits.
  std::optional<int> fewest_ranks(int ranks) const;

  // Returns the layout that fits and differs from the settings' own in the fewest choices.
  std::optional<Candidate> nearest(int ranks) const;

  struct Subject;  // internal

 private:
  std::unique_ptr<Subject> subject_;
};

}  // namespace vitpar::train
