#pragma once

#include "log_file.h"
#include "vitpar/train/report.h"

namespace vitpar::train {

// JSON Lines: a row for each update and evaluation, flushed as it is written.
class MetricsFile {
 public:
  // Never overwrites: another run's rows are moved aside, and any other file is refused. A run
  // that resumes drops only rows of its own, which it is about to make again.
  explicit MetricsFile(const ReporterOptions& options);

  // Where the earlier run's rows are now; empty if there were none.
  const std::filesystem::path& earlier_run() const { return earlier_run_; }

  void write(const StepRecord& record);
  void write(const EvalRecord& record);

 private:
  void make_room(const ReporterOptions& options);

  std::string run_;
  std::filesystem::path earlier_run_;
  LogFile file_;
};

}  // namespace vitpar::train
