#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "log_line.h"
#include "vitpar/config/command.h"
#include "vitpar/train/report.h"

namespace vitpar::train {

// The last line of a terminal, which is drawn again and again and erased in the end.
class StatusLine {
 public:
  explicit StatusLine(std::ostream& out) : out_(out) {}
  ~StatusLine() { draw(""); }
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  // True a few times a second.
  bool is_due();
  void draw(std::string_view text);

 private:
  std::ostream& out_;
  bool is_blank_ = true;
  std::chrono::steady_clock::time_point next_draw_;
};

// How far a job has come that reads `total` bytes, or an unknown number if that is 0.
std::string work_line(int64_t done, int64_t total, double seconds, const std::string& count,
                      int width);

// A bar on the last line of a terminal, with permanent lines above it.
class ProgressBar {
 public:
  explicit ProgressBar(ReporterOptions options);

  // The bar goes away at the last iteration.
  void update(const StepRecord& step);
  void print_above(std::string_view text);

 private:
  std::string render() const;

  ReporterOptions options_;
  std::optional<StepRecord> shown_;  // the latest step, with a smoothed time and rates
  double weight_ = 0;                // of the steps in that average
  StatusLine line_;
};

// The permanent lines of a terminal: shorter than Megatron-LM's, to fit 80 columns.
std::string terminal_line(const LogInterval& interval, const ReporterOptions& options);
std::string terminal_line(const EvalRecord& record, const ReporterOptions& options);

}  // namespace vitpar::train
