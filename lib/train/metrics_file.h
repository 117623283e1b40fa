#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "vitpar/train/report.h"

namespace vitpar::train {

// JSON Lines: a row for each update and evaluation, flushed as it is written.
class MetricsFile {
 public:
  // Never overwrites: an earlier run's rows are moved aside, and any other file is refused.
  // A run that resumes keeps its own rows up to that iteration.
  MetricsFile(std::filesystem::path path, std::optional<int64_t> resumed_iteration);

  // Where the earlier run's rows are now; empty if there were none.
  const std::filesystem::path& earlier_run() const { return earlier_run_; }

  void write(const StepRecord& record);
  void write(const EvalRecord& record);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void write_line(const std::string& row);

  std::filesystem::path path_;
  std::filesystem::path earlier_run_;
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace vitpar::train
