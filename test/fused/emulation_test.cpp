// The check on the emulated CUDA kernels, and whether the emulation would notice a fault.

#include "support/check.h"
#include "support/emulated_gpu.h"
#include "vitpar/fused/check.h"

namespace vitpar::test {

TEST_CASE("the CUDA kernels pass the check, whose shapes reach their branches", "[fused]") {
  const auto type = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const EmulatedGpu gpu({.runs_backwards = GENERATE(false, true)});
  const auto checks = fused::check_kernels(at::kCPU, type);
  CHECK(checks.size() == 9);
  for (const auto& check : checks) {
    CAPTURE(type, check.name, check.error, check.problem);
    CHECK(check.passed());
  }
  const auto some_launch_has = [&](int64_t emulation::Geometry::* field, int64_t value) {
    return std::ranges::count(gpu.launches(), value, field) > 0;
  };
  for (const int64_t threads : {32, 64, 512}) {
    CHECK(some_launch_has(&emulation::Geometry::threads, threads));
  }
  CHECK(some_launch_has(&emulation::Geometry::tiles, 2));
  CHECK(some_launch_has(&emulation::Geometry::shared_bytes, (44 << 10) - 4));
}

TEST_CASE("the emulation refuses what a GPU would not run", "[fused]") {
  using emulation::thread_index;
  std::vector<float> shared((emulation::kSharedBytes + emulation::kGuardBytes) / sizeof(float));
  const auto fault_of = [&](emulation::Geometry geometry, const std::function<void()>& kernel) {
    const char* fault = emulation::run_grid(geometry, shared.data(), kernel);
    return std::string(fault != nullptr ? fault : "");
  };
  const auto only_below = [](unsigned thread, const std::function<void()>& call) {
    return [=] { thread_index.x < thread ? call() : void(); };
  };
  CHECK_THAT(fault_of({1, 64}, only_below(32, emulation::synchronize_threads)),
             ContainsSubstring("barrier"));
  CHECK_THAT(fault_of({1, 64}, only_below(40, [] { emulation::shuffle_xor(0, 1); })),
             ContainsSubstring("shuffle"));
  CHECK_THAT(fault_of({1, 32, 124}, [&] { shared[thread_index.x] = 0; }),
             ContainsSubstring("beyond its shared memory"));
  CHECK_THAT(fault_of({1, 2048}, [] {}), ContainsSubstring("limits"));
  CHECK_THAT(fault_of({1, 32, 49 << 10}, [] {}), ContainsSubstring("limits"));

  // One thread writes and all read. With no barrier, one of the two orders must show the race.
  const bool waits = GENERATE(false, true);
  const unsigned writer = GENERATE(0, 63);
  bool all_saw_it = true;
  const auto broadcast = [&] {
    if (thread_index.x == writer) {
      shared[0] = 1;
    }
    if (waits) {
      emulation::synchronize_threads();
    }
    all_saw_it = all_saw_it && shared[0] == 1;
  };
  for (const bool backwards : {true, false}) {
    emulation::device.runs_backwards = backwards;
    CHECK(fault_of({2, 64, 4}, broadcast).empty());
  }
  CHECK(all_saw_it == waits);
}

}  // namespace vitpar::test
