#pragma once

#include <utility>
#include <vector>

#include "log_file.h"
#include "vitpar/train/report.h"

namespace vitpar::train {

// A new file of TensorBoard's events, with Megatron-LM's tags.
class EventFile {
 public:
  // TensorBoard then hides what earlier files of the folder have after that iteration.
  EventFile(const std::filesystem::path& path, int64_t iteration);

  void write(const StepRecord& record);
  void write(const EvalRecord& record);

 private:
  void write_scalars(int64_t step, const std::vector<std::pair<std::string, double>>& values);
  void write_event(int64_t step, const std::string& content);

  LogFile file_;
};

}  // namespace vitpar::train
