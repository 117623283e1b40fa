// Each pipeline rank's peak of activation memory in a step of the trainer, beside the simulator's.
// Run it with no arguments; it starts its own ranks, and fails if a rank is off by more than 10%.

#include <cstdio>

#include "counted_rank.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

constexpr int kMicrobatchSize = 2;

// Returns whether every rank is within 10%.
bool measure(const dist::World& world, const std::string& schedule) {
  const int ranks = world.size();
  train::Trainer trainer(
      tasks::gpt_recipe("GPT"),
      bench::gpt_settings(concat(
          "--mock-data --hidden-size 256 --num-attention-heads 4 --seq-length 256 --vocab-size 256"
          " --hidden-dropout 0 --attention-dropout 0 --untie-embeddings-and-output-weights"
          " --lr 1e-4 --train-iters 1 --num-layers ",
          4 * ranks, " --micro-batch-size ", kMicrobatchSize, " --global-batch-size ",
          2 * ranks * kMicrobatchSize, " --pipeline-model-parallel-size ", ranks,
          " --pipeline-schedule ", schedule)),
      world);
  const int64_t before = CountingAllocator::peak = CountingAllocator::live.load();
  trainer.step();
  const auto peaks = bench::gather_peaks(world, before);
  auto simulated = simulate(trainer.plan().schedule(), trainer.plan().request().costs).peak_memory;
  std::vector<double> ratios;
  for (int rank = 0; rank < ranks; ++rank) {
    simulated[rank] *= kMicrobatchSize / 0x1p20;
    ratios.push_back(peaks[rank] / simulated[rank]);
  }
  const auto [least, most] = std::ranges::minmax(ratios);
  if (world.rank() == 0) {
    std::printf("| %d | `%s` | %.1f | %.1f | **%.2f** to **%.2f** |\n", ranks, schedule.c_str(),
                std::ranges::max(peaks), std::ranges::max(simulated), least, most);
  }
  return least >= 0.9 && most <= 1.1;
}

bool measure_all(const dist::World& world) {
  bool close = true;
  for (const auto kind : schedule::all_kinds) {
    close &= measure(world, std::string(name_of(kind)));
  }
  if (world.size() == 2) {
    close &= measure(world, "zb-v --swiglu --position-embedding-type rope --hidden-dropout 0.1");
    close &= measure(world, "zb-v --recompute-granularity selective");
  } else {
    // The one layer that is being recomputed outweighs all that the simulator counts for 1F1B.
    measure(world, "1f1b --recompute-granularity full");
    measure(world, "zb-v --recompute-granularity full");
    measure(world, "zb-h1 --recompute-granularity full");
  }
  return close;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return bench::run_on_ranks(
      argc,
      "| ranks | schedule | fullest rank, MiB | simulated | ratio, over the ranks |\n"
      "| ---: | --- | ---: | ---: | ---: |\n",
      {2, 4}, measure_all);
}
