#pragma once

// Hooks for observing a group's communication, as the profiler and the watchdog do.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace vitpar::dist {

// One rank's view of an operation that it issues on a group of several.
struct Operation {
  struct Message {
    int peer = 0;  // a rank of the group
    int64_t bytes = 0;
  };

  std::string name;        // such as "all_reduce"
  std::string group;       // such as "tensor"
  std::vector<int> ranks;  // the group's members, as ranks of the world
  // For a collective with the same sizes on all ranks: the size of its tensor, or of the larger of
  // its two tensors.
  int64_t bytes = 0;
  // The messages of `all_to_all` and `exchange`.
  std::vector<Message> sends, receives;
  // The bytes that leave this rank, assuming ring algorithms for the collectives.
  int64_t sent_bytes = 0;
  // An observer may add hooks here. Each is called with false when the caller starts to wait for
  // the operation, and with true when the operation has succeeded.
  std::vector<std::function<void(bool ends)>> on_wait;
  // Whether the operation is queued on the GPU, as over NCCL, so that it may still be running after
  // the host's wait. Only then are the `on_done` hooks called, on any thread, soon after the GPU
  // has finished it.
  bool is_queued = false;
  std::vector<std::function<void()>> on_done;
};

// A callback that runs before each operation, on the thread that issues it.
using Observer = std::function<void(Operation&)>;

}  // namespace vitpar::dist
