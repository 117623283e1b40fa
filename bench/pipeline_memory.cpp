// Each pipeline rank's peak of activation memory in a step of the trainer, beside the simulator's.
// Run it with no arguments; it starts its own ranks.

#include <ATen/ATen.h>

#include <cstdio>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <sstream>

#include "counted_rank.h"
#include "vitpar/config/command.h"
#include "vitpar/train/launcher.h"
#include "vitpar/train/trainer.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

constexpr int kRanks = 2;
constexpr int kMicrobatchSize = 2;

void measure(const dist::World& world, const std::string& schedule, const std::string& more = "") {
  std::istringstream flags(concat(
      "--mock-data --num-layers 8 --hidden-size 256 --num-attention-heads 4 --seq-length 256"
      " --vocab-size 256 --hidden-dropout 0 --attention-dropout 0 --lr 1e-4 --train-iters 2"
      " --untie-embeddings-and-output-weights --micro-batch-size ",
      kMicrobatchSize, " --global-batch-size ", 4 * kMicrobatchSize,
      " --pipeline-model-parallel-size ", kRanks, " --pipeline-schedule ", schedule, " ", more));
  const std::vector<std::string> words(std::istream_iterator<std::string>(flags), {});
  train::Trainer trainer(config::parse(config::Program::gpt, words).settings, world);
  const int64_t before = CountingAllocator::peak = CountingAllocator::live.load();
  trainer.step();
  const auto own = at::tensor(CountingAllocator::peak - before, at::kLong);
  const auto peaks = at::empty({kRanks}, at::kLong);
  world.all().all_gather(peaks, own).wait();
  if (world.rank() > 0) {
    return;
  }
  const auto& plan = trainer.plan();
  const auto simulated = simulate(plan.schedule(), plan.request().costs).peak_memory;
  std::printf("| `%s%s%s` |", schedule.c_str(), more.empty() ? "" : " ", more.c_str());
  for (int rank = 0; rank < kRanks; ++rank) {
    const double measured = peaks[rank].item<double>();
    const double expected = kMicrobatchSize * simulated[rank];
    std::printf(" %.1f | %.1f | **%.2f** |", measured / 0x1p20, expected / 0x1p20,
                measured / expected);
  }
  std::printf("\n");
}

}  // namespace

int main(int argc, char** /*argv*/) try {
  if (argc == 1) {
    return train::launch_local(kRanks, {std::filesystem::read_symlink("/proc/self/exe"), "rank"});
  }
  const auto world = bench::join_counted();
  if (world.rank() == 0) {
    std::printf(
        "| schedule | rank 0, MiB | simulated | ratio | rank 1, MiB | simulated | ratio |\n"
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: |\n");
  }
  for (const auto kind : schedule::all_kinds) {
    measure(world, std::string(name_of(kind)));
  }
  measure(world, "zb-v", "--swiglu --position-embedding-type rope --hidden-dropout 0.1");
  measure(world, "zb-v", "--recompute-granularity selective");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
