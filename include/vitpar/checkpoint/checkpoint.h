#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "vitpar/checkpoint/contents.h"

namespace vitpar::checkpoint {

// The checkpoints in a run's folder, oldest first; none if it is absent. Another trainer's are
// refused with an InputError.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

// `path` if it is a checkpoint, or else the latest in it.
std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& path);

// One checkpoint, to be read under any layout. Damage throws an InputError that names the file.
class Checkpoint {
 public:
  struct Entry {
    std::vector<int64_t> shape;
    at::ScalarType type = at::kFloat;
  };

  // `path` is as for `find_checkpoint`. It opens the files at once, so that they can still be read
  // after a live run has pruned them.
  explicit Checkpoint(const std::filesystem::path& path);
  // Lets go of them, for all copies, so that pruning frees their space. Later reads open them anew.
  void close_files() const;

  const std::filesystem::path& path() const;
  const Info& info() const;
  const std::map<std::string, Entry>& tensors() const;

  // Fills the slices, in their own type and on their own device. It reads and verifies only the
  // stored blocks that they need, and checks that those cover every element.
  void read(const std::vector<Slice>& slices) const;
  at::Tensor read(const std::string& name) const;

  // Gives the optimizer, and so its model, the stored weights and state. Every rank calls it.
  void restore(optim::AdamW& optimizer) const;
  // The weights alone, but for those whose names start with `skipped`, if that is not empty.
  void restore_weights(optim::AdamW& optimizer, const std::string& skipped = "") const;
  // A ViT's weights, for other classes. `head_rows[i]` is the stored classifier's row for class i,
  // or -1 if the class keeps its initial row. With no rows at all, the whole head stays as it is.
  void restore_for_classes(optim::AdamW& optimizer, const std::vector<int64_t>& head_rows) const;

  // Reads all of it, and says what it holds.
  std::string verify() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace vitpar::checkpoint
