#include "emulation/grid.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <memory>
#include <span>

namespace vitpar::test::emulation {
namespace {

constexpr int64_t kWarp = 32;
// For the kernels' own __shared__ arrays, which count against the same limit.
constexpr int64_t kStaticSharedBytes = 1 << 10;

enum class State : uint8_t { at_shuffle, at_barrier, done };

// A fiber is entered once by setcontext. From then on it switches by longjmp, which unlike
// swapcontext makes no system call.
struct Fiber {
  State state = State::done;
  bool has_started = false;
  float given = 0, received = 0;
  int distance = 0;
  jmp_buf place;
  std::array<char, 64 << 10> stack;
};

using Fibers = std::span<const std::unique_ptr<Fiber>>;

std::vector<std::unique_ptr<Fiber>> pool;
Fiber* running = nullptr;
const std::function<void()>* body = nullptr;
jmp_buf scheduler;

__attribute__((noinline)) void pause(State state) {
  running->state = state;
  if (_setjmp(running->place) == 0) {
    _longjmp(scheduler, 1);
  }
}

void serve() {
  while (true) {
    (*body)();
    pause(State::done);
  }
}

__attribute__((noinline)) void enter() {
  running->has_started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = running->stack.data(), .ss_size = running->stack.size()};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

__attribute__((noinline)) void resume(int64_t thread) {
  running = pool[thread].get();
  thread_index.x = thread;
  if (_setjmp(scheduler) == 0) {
    running->has_started ? _longjmp(running->place, 1) : enter();
  }
}

int64_t in_order(int64_t i, int64_t count) { return device.runs_backwards ? count - 1 - i : i; }

int64_t count_in(Fibers fibers, State state) {
  return std::ranges::count(fibers, state, &Fiber::state);
}

// Up to the next barrier, or the end.
const char* run_warp(int64_t first) {
  const Fibers warp = Fibers(pool).subspan(first, kWarp);
  while (true) {
    for (int64_t i = 0; i < kWarp; ++i) {
      resume(first + in_order(i, kWarp));
    }
    if (const int64_t shuffling = count_in(warp, State::at_shuffle); shuffling < kWarp) {
      return shuffling == 0 ? nullptr : "only some threads of a warp reached a shuffle";
    }
    for (int64_t i = 0; i < kWarp; ++i) {
      warp[i]->received = warp[i ^ warp[i]->distance]->given;
    }
  }
}

const char* run_block(int64_t threads) {
  while (true) {
    for (int64_t i = 0; i < threads / kWarp; ++i) {
      if (const char* fault = run_warp(in_order(i, threads / kWarp) * kWarp)) {
        return fault;
      }
    }
    if (const int64_t done = count_in(Fibers(pool).first(threads), State::done); done > 0) {
      return done == threads ? nullptr : "only some threads of a block reached a barrier";
    }
  }
}

}  // namespace

const char* run_grid(const Geometry& geometry, void* shared, const std::function<void()>& kernel) {
  const auto [blocks, threads, shared_bytes, tiles] = geometry;
  if (tiles < 1 || tiles > UINT16_MAX || blocks < 1 || blocks > INT32_MAX || threads < 1 ||
      threads > 1024 || threads % kWarp != 0 || shared_bytes > kSharedBytes - kStaticSharedBytes) {
    return "the launch is beyond a GPU's limits, or has a part of a warp";
  }
  while (std::ssize(pool) < threads) {
    pool.push_back(std::make_unique_for_overwrite<Fiber>());
  }
  body = &kernel;
  block_size.x = threads;
  grid_size.y = tiles;
  const std::span guard(static_cast<const uint8_t*>(shared) + shared_bytes, kGuardBytes);
  for (int64_t i = 0; i < blocks * tiles; ++i) {
    block_index.x = in_order(i % blocks, blocks);
    block_index.y = in_order(i / blocks, tiles);
    std::memset(shared, 0xFF, shared_bytes + kGuardBytes);
    if (const char* fault = run_block(threads)) {
      pool.clear();  // some are still inside the kernel
      return fault;
    }
    if (std::ranges::count(guard, 0xFF) != kGuardBytes) {
      return "a block wrote beyond its shared memory";
    }
  }
  return nullptr;
}

void synchronize_threads() { pause(State::at_barrier); }

float shuffle_xor(float value, int distance) {
  running->given = value;
  running->distance = distance;
  pause(State::at_shuffle);
  return running->received;
}

}  // namespace vitpar::test::emulation
