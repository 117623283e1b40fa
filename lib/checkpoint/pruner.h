#pragma once

// Removes old checkpoints by the rules that `Saver` states.

#include <filesystem>
#include <map>
#include <vector>

#include "vitpar/checkpoint/saver.h"

namespace vitpar::checkpoint {

class Pruner {
 public:
  // `newest` has just been saved. `hidden` is this job's scratch folder beside the checkpoints.
  void prune(const SaverOptions& options, const Info& newest, const std::filesystem::path& hidden);

 private:
  struct Removable {
    bool by_clock = false;
    std::vector<std::filesystem::path> files;  // within its folder, with the manifest first
  };

  // Returns nullopt unless the folder's manifest shows that a run saved it under this name.
  static std::optional<Removable> examine(const std::filesystem::path& folder);
  static void erase(std::filesystem::path folder, const Removable& checkpoint,
                    const std::filesystem::path& hidden);

  // A manifest may be large, so each is read once.
  std::map<std::filesystem::path, std::optional<Removable>> known_;
};

}  // namespace vitpar::checkpoint
