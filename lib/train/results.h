#pragma once

// A job's speed as a whole, for --benchmark and --results-file.

#include <chrono>

#include "log/log_file.h"
#include "vitpar/estimate/search.h"
#include "vitpar/train/report.h"

namespace vitpar::train {

// Appends a predicted row to --results-file, if that is given.
void write_prediction(const config::Settings& settings, const config::Resolved& resolved,
                      const nn::Inventory& model, const Hardware& hardware,
                      const Candidate& layout);

// Covers the updates since the global batch last changed. The first of them only starts the clock,
// unless it is the only one.
class Results {
 public:
  Results(const config::Settings& settings, const config::Resolved& resolved, const Estimate& needs,
          at::Device device);

  void add(const StepRecord& record);
  // Appends the row, and returns what a benchmark prints.
  std::string finish(bool is_language_model);

 private:
  const config::Settings& settings_;
  const config::Resolved& resolved_;
  const Estimate& needs_;
  at::Device device_;
  std::optional<LogFile> file_;
  std::vector<double> seconds_;  // of each update
  std::chrono::steady_clock::time_point first_end_, last_end_;
  StepRecord last_;
};

}  // namespace vitpar::train
