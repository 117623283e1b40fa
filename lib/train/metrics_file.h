#pragma once

#include "log_file.h"
#include "vitpar/train/report.h"

namespace vitpar::train {

// JSON Lines: a row for each update and evaluation, flushed as it is written.
class MetricsFile {
 public:
  // Never overwrites: an earlier run's rows are moved aside, and any other file is refused.
  // A run that resumes keeps its own rows up to that iteration.
  MetricsFile(const std::filesystem::path& path, std::optional<int64_t> resumed_iteration,
              bool branches_off);

  // Where the earlier run's rows are now; empty if there were none.
  const std::filesystem::path& earlier_run() const { return earlier_run_; }

  void write(const StepRecord& record);
  void write(const EvalRecord& record);

 private:
  std::filesystem::path earlier_run_;
  LogFile file_;
};

}  // namespace vitpar::train
