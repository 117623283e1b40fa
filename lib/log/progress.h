#pragma once

// Progress bars and short log lines for a terminal.

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "log_line.h"
#include "vitpar/config/command.h"
#include "vitpar/log/records.h"

namespace vitpar::train {

// The last line of a terminal, which is redrawn in place and erased at the end.
class StatusLine {
 public:
  explicit StatusLine(std::ostream& out) : out_(out) {}
  ~StatusLine() { draw(""); }
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;

  // Whether it is time to redraw, which is a few times a second.
  bool is_due();
  void draw(std::string_view text);

 private:
  std::ostream& out_;
  bool is_blank_ = true;
  std::chrono::steady_clock::time_point next_draw_;
};

// Formats the progress of a job that reads `total` bytes, or an unknown number if `total` is 0.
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
  double weight_ = 0;                // the total weight of the steps in the smoothed values
  StatusLine line_;
};

// The permanent lines of a terminal: shorter than Megatron-LM's, to fit 80 columns.
std::string terminal_line(const LogInterval& interval, const ReporterOptions& options);
std::string terminal_line(const EvalRecord& record, const ReporterOptions& options);

}  // namespace vitpar::train
