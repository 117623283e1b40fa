#pragma once

// Writes a new TensorBoard event file, with Megatron-LM's tags.

#include <utility>
#include <vector>

#include "log_file.h"
#include "vitpar/log/records.h"

namespace vitpar::train {

class EventFile {
 public:
  // TensorBoard will hide what the folder's earlier files have after `iteration`.
  EventFile(const std::filesystem::path& path, int64_t iteration, std::string loss_name);

  void write(const StepRecord& record);
  void write(const EvalRecord& record);
  void write(int64_t iteration, const PictureRecord& record);

 private:
  void write_scalars(int64_t step, const std::vector<std::pair<std::string, double>>& values);
  void write_event(int64_t step, const std::string& content);

  LogFile file_;
  std::string loss_name_;
};

}  // namespace vitpar::train
