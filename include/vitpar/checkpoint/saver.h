#pragma once

// Saving checkpoints from all ranks, in the background.

#include <filesystem>
#include <optional>

#include "vitpar/checkpoint/contents.h"

namespace vitpar::checkpoint {

struct SaverOptions {
  std::filesystem::path folder;  // on a file system that all ranks share
  // The checkpoint that this run goes on from. If the folder has any, this must be its latest.
  std::optional<std::filesystem::path> resumed;
  std::optional<int64_t> keep_last;  // of those not by the clock; default: all
  std::chrono::milliseconds timeout = dist::kDefaultTimeout;  // for the other ranks' files
  std::vector<int64_t> spared;  // iterations that `keep_last` neither counts nor removes
};

// Writes a run's checkpoints while it trains, and keeps other jobs out of their folder. Each
// appears whole, by one rename. Every rank makes the same calls.
//
// Once a checkpoint is in place, older ones may go: those that `Info::by_clock` marks, if the new
// one has that mark too or `keep_last` is set, and those beyond `keep_last`, if it has not.
// Imported weights stay, and so does every file that no manifest lists.
class Saver {
 public:
  // Throws an InputError if the folder cannot be written, is another run's or is in use.
  Saver(const SaverOptions& options, const dist::Group& world);
  // A save that was not waited for is finished or dropped, never left in part.
  ~Saver();
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;

  // Waits for the last save, copies the slices to the host and starts to write them. Between them
  // the ranks give each element once.
  void save(const std::vector<Slice>& slices, const Info& info);
  // Saves a module's weights and buffers with its optimizer's state. The buffers are those of the
  // first replica.
  void save(const torch::nn::Module& module, optim::Optimizer& optimizer, const Info& info);
  // Saves the weights and buffers of a module that has no optimizer.
  void save(const torch::nn::Module& module, const dist::Mesh& mesh, const Info& info);
  // Saves an optimizer's state, all the weights that it was given, and `more`.
  void save(optim::Optimizer& optimizer, Info info, const std::vector<Slice>& more = {});

  // Later saves write a CPU's tensors from where they are, and return only after that. It spares
  // the memory of the copies where no step could run beside the writing, as at the end of a job.
  void stop_copying();
  // Later saves remove nothing, as befits a run that may have gone wrong some time ago.
  void stop_pruning();

  // Throws what went wrong in writing, if anything has. On rank 0 it returns the checkpoints that
  // have appeared since the last call.
  std::vector<std::filesystem::path> poll();
  // Waits until the last save has appeared, and then does what `poll` does.
  std::vector<std::filesystem::path> wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Throws if the folder holds checkpoints that the run does not go on from, or is a URL, as a
// `Saver` would.
void refuse_another_run(const SaverOptions& options);

}  // namespace vitpar::checkpoint
