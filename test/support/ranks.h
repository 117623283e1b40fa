#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/replay.h"
#include "vitpar/dist/world.h"

namespace vitpar::test {

// The device under test: VITPAR_TEST_DEVICE, or the CPU.
at::Device device();

struct RankOptions {
  std::chrono::milliseconds timeout = std::chrono::minutes(2);
  dist::Transport transport = dist::Transport::gloo;
  Trace* trace = nullptr;  // where to leave what the ranks issued
};

// Runs `body` on `size` threads that are the ranks of one job on `device()`, and rethrows the first
// failure. It also throws unless what they issued passes `replay`. Catch2's assertions are not for
// threads: return what is to be checked.
void run_ranks(int size, const std::function<void(const dist::World&)>& body,
               const RankOptions& options = {});

// What each rank returned.
template <typename Body>
auto on_ranks(int size, const Body& body, const RankOptions& options = {}) {
  using Result = std::invoke_result_t<Body, const dist::World&>;
  std::vector<std::optional<Result>> slots(size);
  run_ranks(
      size, [&](const dist::World& world) { slots[world.rank()].emplace(body(world)); }, options);
  std::vector<Result> results;
  for (auto& slot : slots) {
    if (slot) {
      results.push_back(std::move(*slot));
    }
  }
  return results;
}

// One rank on `device()`, with no back end.
inline dist::World alone() { return dist::World({}, {.device = device()}); }

}  // namespace vitpar::test
