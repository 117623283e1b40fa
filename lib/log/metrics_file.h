#pragma once

// Writes --metrics-file: a row of JSON for each update and evaluation, flushed as it is written.

#include "log_file.h"
#include "vitpar/log/records.h"

namespace vitpar::train {

class MetricsFile {
 public:
  // Never overwrites: another run's rows are moved aside, and any other file is refused. A run that
  // resumes drops only its own rows that it is about to write again.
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
