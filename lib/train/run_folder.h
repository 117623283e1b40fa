#pragma once

// The two files that stand beside the checkpoints in --save: `finished` and `settings.yaml`.

#include <filesystem>
#include <string>

#include "vitpar/config/settings.h"

namespace vitpar::train {

// Each file is replaced only if vitpar wrote it.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  bool is_finished() const;
  // Throws an InputError if `finished` is somebody's own file, which would mislead a job script.
  void refuse_foreign_marker() const;

  // Removes `finished` and writes the settings. Returns a note if they had to take another name.
  std::string begin(config::Settings settings) const;
  void finish(int64_t iteration) const;

 private:
  std::filesystem::path marker() const { return folder_ / "finished"; }

  std::filesystem::path folder_;
};

}  // namespace vitpar::train
