// The bytes that experts take on each of two expert ranks, as a share of those on one rank. Run it
// with no arguments; it starts its own ranks, and fails above 0.55.

#include <cstdio>

#include "counted_rank.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

// Returns the most MiB of tensors that any rank has held during two steps.
double peak_of(const dist::World& world, const std::string& flags) {
  const int64_t before = CountingAllocator::peak = CountingAllocator::live.load();
  train::Trainer trainer(
      tasks::gpt_recipe("GPT"),
      bench::gpt_settings(
          "--mock-data --num-layers 4 --hidden-size 256 --num-attention-heads 4 --swiglu "
          "--disable-bias-linear --vocab-size 1024 --seq-length 128 --micro-batch-size 1 "
          "--global-batch-size 4 --lr 1e-4 --train-iters 2 " +
          flags),
      world);
  trainer.step();
  trainer.step();
  return std::ranges::max(bench::gather_peaks(world, before));
}

// The experts' memory is what the model needs beyond one whose MLPs have a width of 1. That counts
// their weights, gradients and state, their activations and the buffers of the exchange.
bool measure(const dist::World& world) {
  bool holds = true;
  for (const std::string precision : {"", " --bf16"}) {
    const double rest = peak_of(world, "--ffn-hidden-size 1" + precision);
    for (const auto& [experts, top_k, width] : {std::array{8, 2, 1024}, {64, 8, 128}}) {
      const std::string flags = concat("--num-experts ", experts, " --moe-router-topk ", top_k,
                                       " --moe-ffn-hidden-size ", width, precision);
      const double whole = peak_of(world, flags) - rest;
      const double spread = peak_of(world, flags + " --expert-model-parallel-size 2") - rest;
      if (world.rank() == 0) {
        std::printf("| %d of %d | %s | %.1f | %.1f | **%.3f** |\n", top_k, experts,
                    precision.empty() ? "fp32" : "bf16", whole, spread, spread / whole);
      }
      holds = holds && spread <= 0.55 * whole;
    }
  }
  return holds;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return bench::run_on_ranks(
      argc,
      "| experts | type | all on a rank, MiB | on two expert ranks | share |\n"
      "| --- | --- | ---: | ---: | ---: |\n",
      {2}, measure);
}
