// How long it takes to plan 32 ranks x 256 microbatches, and to place the transfers.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "vitpar/schedule/generate.h"
#include "vitpar/schedule/simulate.h"
#include "vitpar/schedule/transfers.h"

namespace {

template <typename Work>
double best_seconds(const Work& work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < 3; ++round) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace

int main() {
  using namespace vitpar::schedule;
  std::puts("32 ranks x 256 microbatches, best of 3");
  std::puts("kind          plan (s)  transfers (s)  idle share");
  for (const Kind kind : all_kinds) {
    Request request{.ranks = 32, .microbatches = 256};
    const size_t stages = placement(kind, request.ranks).size();
    // The zero-bubble paper's 28B model: milliseconds per rank, and memory relative to F's.
    const double share = request.ranks / static_cast<double>(stages);
    const StageCosts stage{10.402 * share, 10.248 * share, 7.698 * share, share, 0.432 * share};
    request.costs = {std::vector(stages, stage), 0.46};

    Schedule schedule;
    const double planning = best_seconds([&] { schedule = generate(kind, request); });
    const double placing = best_seconds([&] { place_transfers(schedule, request.costs); });
    std::printf("%-12s %9.3f %14.3f %11.4f\n", std::string(name_of(kind)).c_str(), planning,
                placing, simulate(schedule, request.costs).idle_share);
  }
}
