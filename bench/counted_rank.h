#pragma once

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <sstream>

#include "vitpar/config/command.h"
#include "vitpar/dist/world.h"
#include "vitpar/process/launcher.h"

namespace vitpar::bench {

// Counts the bytes of live CPU tensors.
struct CountingAllocator : c10::Allocator {
  static inline std::atomic<int64_t> live = 0;
  static inline std::atomic<int64_t> peak = 0;

  static void release(void* data) {
    live -= static_cast<int64_t>(malloc_usable_size(data));
    std::free(data);
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = std::aligned_alloc(64, round_up(static_cast<int64_t>(bytes) + 1, 64));
    require(data != nullptr, "out of memory");
    peak = std::max<int64_t>(peak, live += static_cast<int64_t>(malloc_usable_size(data)));
    return {data, data, release, at::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

// Joins the job as a CPU rank with one thread, whose tensors are counted.
inline dist::World join_counted() {
  static CountingAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
  mallopt(M_MMAP_MAX, 0);  // as the programs do
  mallopt(M_TRIM_THRESHOLD, -1);
  at::set_num_threads(1);
  return dist::join({.device = at::kCPU});
}

// A benchmark's main function. With no arguments it starts this program again as a job of each
// size in turn. There `measure` gets the world, and returns whether the figures are as they must
// be.
template <typename Measure>
int run_on_ranks(int argc, std::string_view heading, std::initializer_list<int> sizes,
                 const Measure& measure) try {
  if (argc > 1) {
    const auto world = join_counted();
    const bool holds = measure(world);
    std::fflush(stdout);
    world.all().barrier();
    return holds ? 0 : 1;
  }
  std::cout << heading << std::flush;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  int status = 0;
  for (const int size : sizes) {
    status = std::max(status, train::launch_local(size, {self, "rank"}));
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

inline config::Settings gpt_settings(const std::string& flags) {
  std::istringstream words(flags);
  return config::parse(config::Program::gpt, {std::istream_iterator<std::string>(words), {}})
      .settings;
}

// Each rank's peak since it was last set, less `base`, in MiB.
inline std::vector<double> gather_peaks(const dist::World& world, int64_t base) {
  std::vector<double> peaks(world.size());
  const auto own =
      at::tensor(static_cast<double>(CountingAllocator::peak - base) / 0x1p20, at::kDouble);
  world.all().all_gather(at::from_blob(peaks.data(), {world.size()}, at::kDouble), own).wait();
  return peaks;
}

}  // namespace vitpar::bench
