#pragma once

// Finding checkpoints, and loading one under any layout.

#include <filesystem>
#include <map>
#include <optional>

#include "vitpar/checkpoint/contents.h"

namespace vitpar::checkpoint {

// Returns the checkpoints in a run's folder, oldest first; none if it is absent. Another trainer's
// are refused with an InputError.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

// Returns `path` if it is a checkpoint, or else the latest in it.
std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& path);

// One checkpoint, to be read under any layout. Damage throws an InputError that names the file.
//
// If its run kept an average of the weights, that average is what the weights' names stand for. The
// trained weights are then part of the optimizer's state, and only a resumed run takes them.
class Checkpoint {
 public:
  struct Entry {
    std::vector<int64_t> shape;
    at::ScalarType type = at::kFloat;
  };

  // `path` is as for `find_checkpoint`. It opens the files at once, so that they can still be read
  // after a live run has pruned them.
  explicit Checkpoint(const std::filesystem::path& path);
  // Closes the files, for all copies, so that pruning frees their space. Later reads open them
  // anew.
  void close_files() const;

  const std::filesystem::path& path() const;
  const Info& info() const;
  const std::map<std::string, Entry>& tensors() const;

  // Fills the slices, in their own type and on their own device. It reads and verifies only the
  // stored blocks that they need, and checks that those cover every element.
  void read(const std::vector<Slice>& slices) const;
  at::Tensor read(const std::string& name) const;

  // Gives the optimizer the stored state, and its model the stored weights, frozen ones included.
  // Every rank calls this and the next three.
  void restore(optim::Optimizer& optimizer) const;
  // Restores the module's buffers too. This undoes `Saver::save(module, optimizer, info)`.
  void restore(const torch::nn::Module& module, optim::Optimizer& optimizer) const;
  // Restores the weights and buffers of a module that has no optimizer.
  void restore(const torch::nn::Module& module) const;
  // Restores the weights alone.
  void restore_weights(optim::Optimizer& optimizer) const;

  // Reads and verifies the whole checkpoint, and returns a description of it.
  std::string verify() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace vitpar::checkpoint
