#pragma once

// Chooses the layout of a recipe's run, and finds the hardware for that.

#include "vitpar/estimate/search.h"
#include "vitpar/train/recipe.h"

namespace vitpar::train {

// Returns --hardware, or else a typical machine of the kind, as the settings change it.
// `ranks_per_node` is the launcher's, or 0.
Hardware hardware_for(const config::Settings& settings, bool is_cpu, int64_t ranks,
                      int64_t ranks_per_node);

// Returns the hardware with the memory that the settings give, if they do.
Hardware with_given_memory(Hardware hardware, const config::Settings& settings);

// The search for the layouts of a run that has been set up.
class RecipeSearch {
 public:
  RecipeSearch(const Recipe& recipe, const Setup& setup, const Hardware& hardware,
               const std::string& backend);

  // Throws an InputError if no layout fits, which says how many ranks would do.
  std::vector<Candidate> best(int count) const;
  // Returns a sentence on a smaller job that beats this one's best layout, or an empty text.
  std::string describe_fewer(const Candidate& first) const;
  // Returns a sentence on the layout nearest to the run's own that fits, or an empty text.
  std::string describe_nearest() const;
  // Returns a sentence on how many ranks would do, for when no layout fits.
  std::string describe_shortage() const;

 private:
  int ranks_;
  double device_bytes_;
  std::shared_ptr<const optim::UpdateRule> rule_;
  LayoutSearch search_;
};

std::string describe_choice(const Flags& flags);
void set_layout(Setup& setup, const Flags& flags);

// Does --auto-layout on every rank of a job, if the settings await it. Returns the chosen flags.
std::optional<Flags> choose_layout(const Recipe& recipe, Setup& setup, const dist::World& world,
                                   int ranks_per_node);

}  // namespace vitpar::train
