// The memory that --dry-run predicts beside the measured peak of live tensors, on four ranks. Run
// it with no arguments; it starts its own ranks, and fails beyond 10%.

#include "vitpar/estimate/estimate.h"

#include <cstdio>

#include "counted_rank.h"
#include "vitpar/tasks/image_classifier.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

namespace {

using namespace vitpar;
using bench::CountingAllocator;

bool measure(const dist::World& world, const std::string& flags) {
  const bool is_vit = flags.starts_with("--img-h");
  const std::string common =
      "--device cpu --mock-data --num-layers 4 --hidden-size 192 --num-attention-heads 4 "
      "--micro-batch-size 2 "
      "--gradient-accumulation-steps 2 --lr 1e-4 --train-iters 2 --num-workers 0 ";
  std::istringstream words(common + (is_vit ? "" : "--seq-length 256 --vocab-size 4000 ") + flags);
  const auto settings = config::parse(is_vit ? config::Program::vit : config::Program::gpt,
                                      {std::istream_iterator<std::string>(words), {}})
                            .settings;
  const int64_t before = CountingAllocator::peak = CountingAllocator::live.load();
  train::Trainer trainer(settings.program == config::Program::vit ? tasks::vit_recipe("ViT")
                                                                  : tasks::gpt_recipe("GPT"),
                         settings, world);
  trainer.step();
  trainer.step();
  const double peak = std::ranges::max(bench::gather_peaks(world, before));
  const double predicted = trainer.estimate().most_memory().total() / 0x1p20;
  if (world.rank() == 0) {
    std::printf("| %s | `%s` | %.1f | %.1f | **%.2f** |\n", is_vit ? "ViT" : "GPT", flags.c_str(),
                predicted, peak, predicted / peak);
    std::fflush(stdout);
  }
  return std::abs(predicted / peak - 1) <= 0.1;
}

bool measure_all(const dist::World& world) {
  bool close = true;
  for (const char* flags :
       {"--zero-stage 0",
        "--bf16",
        "--zero-stage 1",
        "--zero-stage 2",
        "--zero-stage 3 --bf16",
        "--recompute-granularity full",
        "--recompute-granularity selective",
        "--swiglu --normalization RMSNorm --position-embedding-type rope --num-query-groups 2",
        "--tensor-model-parallel-size 2",
        "--tensor-model-parallel-size 4 --sequence-parallel",
        "--ring-size 2 --ulysses-size 2",
        "--pipeline-model-parallel-size 4",
        "--pipeline-model-parallel-size 2 --pipeline-schedule zb-v",
        "--pipeline-model-parallel-size 4 --enable-vocab-parallel",
        "--optimizer muon",
        "--optimizer muon --zero-stage 1",
        "--zero-stage 1 --seq-length 16",
        "--optimizer muon --zero-stage 1 --seq-length 16",
        "--num-experts 8",
        "--num-experts 8 --expert-model-parallel-size 4 --swiglu --bf16",
        "--num-experts 8 --expert-model-parallel-size 2 --zero-stage 3",
        "--num-experts 8 --expert-model-parallel-size 2 --tensor-model-parallel-size 2",
        "--num-experts 16 --expert-model-parallel-size 4 --moe-router-topk 8 --zero-stage 2",
        "--img-h 224",
        "--img-h 224 --zero-stage 3 --recompute-granularity full",
        "--img-h 224 --ulysses-size 4"}) {
    close &= measure(world, flags);
  }
  return close;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  return bench::run_on_ranks(argc,
                             "| model | flags | estimate, MiB | measured | ratio |\n"
                             "| --- | --- | ---: | ---: | ---: |\n",
                             {4}, measure_all);
}
