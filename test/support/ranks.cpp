#include "support/ranks.h"

#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

namespace vitpar::test {

at::Device device() {
  const char* name = std::getenv("VITPAR_TEST_DEVICE");
  const at::Device named(name != nullptr ? name : "cpu");
  return named.is_cpu() || named.has_index() ? named : at::Device(named.type(), 0);
}

void run_ranks(int size, const std::function<void(const dist::World&)>& body,
               const RankOptions& options) {
  // LibTorch's flight recorder is one for the process, and updates a map outside its lock.
  setenv("TORCH_FR_BUFFER_SIZE", "0", /*replace=*/0);
  at::set_num_threads(1);
  const auto store = c10::make_intrusive<c10d::HashStore>();
  Trace trace(size);
  std::mutex mutex;
  std::exception_ptr failure;
  const auto run = [&](int rank) {
    at::init_num_threads();
    // A GPU has one backward thread for all its ranks, where one rank's collective would wait for
    // another rank that is queued behind it.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    std::optional<dist::World> world;  // stays connected until a failure has been noted
    try {
      world.emplace(
          dist::Job{rank, size, store, 0, size, options.timeout},
          dist::WorldOptions{device(), options.transport, [&trace, rank](const auto& operation) {
                               trace[rank].push_back(operation);
                             }});
      body(*world);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = failure ? failure : std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back(run, rank);
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
  const auto stuck = replay(trace);
  require(stuck.empty(), "this would deadlock over NCCL: ", stuck);
  if (options.trace != nullptr) {
    *options.trace = std::move(trace);
  }
}

}  // namespace vitpar::test
