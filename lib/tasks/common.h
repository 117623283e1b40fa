#pragma once

// What the two built-in recipes share: their data are named by --data-path.

#include <fmt/format.h>

#include <charconv>

#include "io/files.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

inline constexpr std::string_view kNothingToEvaluate = "--skip-train has nothing to evaluate: ";

inline std::string fingerprint_text(uint64_t fingerprint) {
  return fmt::format("{:016x}", fingerprint);
}

// Returns whether an evaluation reads the data that its checkpoint's run trained on, or held out.
inline bool scores_own_data(const train::Start& start) {
  const config::Settings& s = start.settings;
  return s.skip_train && start.checkpoint && start.checkpoint->info().optimizer &&
         !s.data_path.empty() &&
         std::ranges::equal(s.data_path, start.stored.data_path, {}, train::place_of,
                            train::place_of);
}

// Returns whether the run only evaluates, and so needs held-out targets.
inline bool only_evaluates(const config::Settings& s) {
  if (!s.skip_train || s.sample_tokens > 0 || s.predictions_file) {
    return false;
  }
  require(s.eval_iters != 0, kNothingToEvaluate, "--eval-iters is 0; -1 takes a whole split");
  return true;
}

// For a dry run: returns why the data cannot be checked, or nothing if they are here.
inline std::string absent_data(const config::Settings& s) {
  bool is_named = s.mock_data || s.shapes_data;
  for (const auto& words : {s.data_path, s.train_data_path, s.valid_data_path, s.test_data_path}) {
    for (const std::string& word : words) {
      double weight = 0;
      const char* end = word.data() + word.size();
      if (std::from_chars(word.data(), end, weight).ptr != end && !io::names_data(word)) {
        return fmt::format("the data, since {} is not here", word);
      }
      is_named = true;
    }
  }
  return is_named ? "" : "the data, since none is named";
}

// The usual value of a size that the data decide.
struct UsualSize {
  const char* flag;
  std::optional<int64_t>* size;
  int64_t value;
};

// Fills in the sizes that are unset, and says so in `unchecked`.
inline void assume_sizes(const std::vector<UsualSize>& sizes, std::vector<std::string>& unchecked) {
  std::string flags;
  for (const auto& [flag, size, value] : sizes) {
    flags += *size ? "" : fmt::format(" --{} {}", flag, value);
    *size = size->value_or(value);
  }
  if (!flags.empty()) {
    unchecked.push_back("the sizes that the data decide; the figures assume" + flags);
  }
}

}  // namespace vitpar::tasks
