#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "log_line.h"
#include "vitpar/train/report.h"

namespace vitpar::train {

// A bar on the last line of a terminal, with permanent lines above it.
class ProgressBar {
 public:
  explicit ProgressBar(ReporterOptions options);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // The bar goes away at the last iteration.
  void update(const StepRecord& step);
  void print_above(std::string_view text);

 private:
  std::string render() const;

  ReporterOptions options_;
  std::optional<StepRecord> shown_;  // the latest step, with a smoothed time and rates
  double weight_ = 0;                // of the steps in that average
  std::chrono::steady_clock::time_point next_draw_;
};

// The permanent lines of a terminal: shorter than Megatron-LM's, to fit 80 columns.
std::string terminal_line(const LogInterval& interval, const ReporterOptions& options);
std::string terminal_line(const EvalRecord& record, const ReporterOptions& options);

}  // namespace vitpar::train
