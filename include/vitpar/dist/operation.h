#pragma once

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
  // Of a collective whose tensor has one size on all ranks: that size, or the larger of its two.
  int64_t bytes = 0;
  // Of `all_to_all` and `exchange`.
  std::vector<Message> sends, receives;
  // What leaves this rank, taking the collectives to be rings.
  int64_t sent_bytes = 0;
  // An observer may add to these. They are called when the caller starts to wait for the operation,
  // with false, and when it has succeeded, with true.
  std::vector<std::function<void(bool ends)>> on_wait;
  // Whether it is queued on the GPU, as over NCCL, so that the host's wait for it proves nothing.
  // Only then are these called, on any thread, soon after the GPU has finished it.
  bool is_queued = false;
  std::vector<std::function<void()>> on_done;
};

// Called before each operation, on the thread that issues it.
using Observer = std::function<void(Operation&)>;

}  // namespace vitpar::dist
