// The bytes of model state on the fullest of four ranks at each ZeRO stage, beside the formula of
// docs/zero.md. Run it with no arguments; it starts its own ranks, and fails beyond 10%.

#include <cstdio>

#include "counted_rank.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

constexpr int kRanks = 4;
constexpr int64_t kLayers = 24, kWidth = 256, kVocabulary = 1024, kTokens = 4;
constexpr int64_t kPerLayer = 12 * kWidth * kWidth + 13 * kWidth;
constexpr int64_t kParameters = kLayers * kPerLayer + (kVocabulary + kTokens + 2) * kWidth;

// The sequence is so short that activations do not show.
bool measure(const dist::World& world, bool bf16, int stage, int shards) {
  const int64_t before = CountingAllocator::peak = CountingAllocator::live.load();
  train::Trainer trainer(
      tasks::gpt_recipe("GPT"),
      bench::gpt_settings(concat("--mock-data --num-attention-heads 4 --micro-batch-size 1 "
                                 "--global-batch-size 16 --lr 1e-4"
                                 " --train-iters 2 --num-layers ",
                                 kLayers, " --hidden-size ", kWidth, " --vocab-size ", kVocabulary,
                                 " --seq-length ", kTokens, " --ddp-bucket-size ", kPerLayer / 2,
                                 " --zero-stage ", stage, " --mics-shard-size ", shards,
                                 bf16 ? " --bf16" : "")),
      world);
  trainer.step();
  const int64_t live = CountingAllocator::live;
  const double peak = std::ranges::max(bench::gather_peaks(world, before));
  CountingAllocator::peak = live;
  const double held = std::ranges::max(bench::gather_peaks(world, before));

  const double weight = bf16 ? 2 : 4;
  const auto shared_from = [&](int first, double bytes) {
    return stage >= first ? bytes / shards : bytes;
  };
  const double formula =
      (shared_from(3, weight) + shared_from(2, 4) + shared_from(1, bf16 ? 12 : 8)) * kParameters /
      0x1p20;
  const double buffers = 2 * (weight + 4) * kPerLayer / 0x1p20;
  if (world.rank() == 0) {
    std::printf("| %s | %d%s | %.1f | %.1f | **%.3f** | %.1f | **%.3f** |\n",
                bf16 ? "bf16" : "fp32", stage, shards < kRanks ? ", MiCS 2" : "", formula, held,
                held / formula, peak, (peak - buffers) / formula);
    std::fflush(stdout);
  }
  return std::abs(held / formula - 1) <= 0.1 && (peak - buffers) / formula <= 1.1;
}

bool measure_all(const dist::World& world) {
  bool close = true;
  for (const bool bf16 : {false, true}) {
    for (int stage = 0; stage <= 3; ++stage) {
      close &= measure(world, bf16, stage, kRanks);
    }
    close &= measure(world, bf16, 3, 2);
  }
  return close;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return bench::run_on_ranks(
      argc,
      "| type | stage | formula, MiB | between steps | ratio | peak | ratio, less two layers |\n"
      "| --- | --- | ---: | ---: | ---: | ---: | ---: |\n",
      {kRanks}, measure_all);
}
