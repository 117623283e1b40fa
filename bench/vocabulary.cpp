// A step of the trainer on two pipeline ranks with one thread each, as the vocabulary grows: the
// plain pipeline, redistributed layers and the three kinds of vocabulary parallelism. Run it with
// no arguments; it starts its own ranks.

#include <cstdio>

#include "counted_rank.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

void measure(const dist::World& world, int thousands) {
  double plain = 0;
  for (const auto& [name, flags] :
       {std::pair{"plain", ""},
        {"redistributed", "--enable-layer-redistribution"},
        {"Algorithm 1", "--enable-vocab-parallel --disable-backward-fusion"},
        {"Algorithm 2", "--enable-vocab-parallel"},
        {"interlaced", "--enable-vocab-parallel --use-interlaced-schedule"}}) {
    CountingAllocator::peak = CountingAllocator::live.load();
    train::Trainer trainer(
        tasks::gpt_recipe("GPT"),
        bench::gpt_settings(concat(
            "--mock-data --num-layers 8 --hidden-size 512 --num-attention-heads 8 --seq-length 512"
            " --hidden-dropout 0 --attention-dropout 0 --untie-embeddings-and-output-weights"
            " --micro-batch-size 1 --global-batch-size 8 --lr 1e-4 --train-iters 1"
            " --pipeline-model-parallel-size 2 --vocab-size ",
            1024 * thousands, " ", flags)),
        world);
    world.all().barrier();
    const auto record = trainer.step();
    const auto seconds = at::tensor(record.step_seconds, at::kDouble);
    world.all().all_reduce(seconds, dist::Reduce::max).wait();
    const auto peaks = bench::gather_peaks(world, 0);
    const bool first = plain == 0;
    plain = first ? seconds.item<double>() : plain;
    if (world.rank() == 0) {
      std::printf("| %s | %s | %.1f | **%.2fx** | %.0f%% | %.0f | %.0f | %.4f |\n",
                  first ? concat(thousands, "k").c_str() : "", name, seconds.item<double>(),
                  plain / seconds.item<double>(), 100 * record.idle_share.value_or(0), peaks[0],
                  peaks[1], record.loss);
      std::fflush(stdout);
    }
  }
}

bool measure_all(const dist::World& world) {
  for (const int thousands : {32, 64, 128, 256}) {
    measure(world, thousands);
  }
  return true;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return bench::run_on_ranks(
      argc,
      "| vocabulary | method | step, s | speed | idle | rank 0, MiB | rank 1, MiB | loss |\n"
      "| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |\n",
      {2}, measure_all);
}
