#pragma once

// A GPU's grid of threads, as fibers on the calling thread. One grid runs at a time.
//
// Blocks run one after the other. Within a block, each warp runs until its next barrier before
// another starts, and each of its threads until its next shuffle. So a read and a write that no
// barrier separates happen in the wrong order in one of the two directions.

#include <cstdint>
#include <functional>
#include <vector>

namespace vitpar::test::emulation {

struct Geometry {
  int64_t blocks = 1, threads = 32, shared_bytes = 0;
  int64_t tiles = 1;  // the grid's second dimension
};

struct Device {
  bool runs_backwards = false;  // the order of blocks, warps and threads
  bool has_code = true;         // false: it refuses every launch
  std::vector<Geometry> launches;
  const char* last_error = nullptr;  // CUDA keeps it until somebody asks
};
inline Device device;

// Of the fiber that is running.
struct Index {
  unsigned x = 0, y = 0;
};
inline Index thread_index, block_index, block_size, grid_size;

// What a kernel may have without asking for more, with room for a guard behind it.
inline constexpr int64_t kSharedBytes = 48 << 10, kGuardBytes = 1 << 10;

// Runs `kernel` for each thread. `shared` has kSharedBytes + kGuardBytes, and is NaN when a block
// starts. Returns what the kernel did that a GPU does not allow, or null.
const char* run_grid(const Geometry& geometry, void* shared, const std::function<void()>& kernel);

void synchronize_threads();
// Among all 32 threads of the warp.
float shuffle_xor(float value, int distance);

}  // namespace vitpar::test::emulation
