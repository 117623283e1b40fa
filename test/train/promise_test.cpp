#include "support/promise.h"

#include "support/check.h"

namespace vitpar::test {
namespace {

using config::Program;

// Dropout is on and the clip is active.
const std::string kRecipe =
    " --mock-data --num-layers 2 --hidden-size 32 --num-attention-heads 4 --init-method-std 0.1"
    " --hidden-dropout 0.2 --attention-dropout 0.2 --global-batch-size 12 --lr 3e-3"
    " --lr-warmup-iters 2 --clip-grad 0.5 --eval-iters 2";

const std::string kNoDropout = " --hidden-dropout 0 --attention-dropout 0";

// A ninth of its targets are masked, so microbatches differ in their counts.
const std::string kGpt2 =
    "--seq-length 16 --vocab-size 9 --eod-mask-loss --eod-id 3 --label-smoothing 0.1" + kRecipe;
const std::string kLlama =
    "--seq-length 15 --vocab-size 67 --normalization RMSNorm --swiglu --ffn-hidden-size 41"
    " --disable-bias-linear --position-embedding-type rope --num-query-groups 2"
    " --untie-embeddings-and-output-weights" +
    kRecipe;
const std::string kPacked =
    "--seq-length 21 --vocab-size 7 --eod-id 0 --reset-attention-mask --reset-position-ids"
    " --parallel-residual --position-embedding-type rope --rotary-percent 0.5" +
    kRecipe;
// 17 tokens with its class token.
const std::string kVit =
    "--img-h 8 --img-w 8 --patch-dim 2 --num-channels 3 --num-classes 7" + kRecipe;
const std::string kVolumeVit =
    "--img-d 6 --img-h 6 --img-w 4 --patch-dim 2 --num-channels 1 --num-classes 7 --pooling mean"
    " --head-type tanh --position-embedding-type sinusoidal" +
    kRecipe;

struct Model {
  Program program;
  std::string flags;
};

const std::vector<Model> kModels{{Program::gpt, kGpt2},
                                 {Program::gpt, kLlama},
                                 {Program::gpt, kPacked},
                                 {Program::vit, kVit},
                                 {Program::vit, kVolumeVit}};

}  // namespace

TEST_CASE("any rank count and microbatch size give the same run", "[train][device]") {
  const auto& [program, model] = GENERATE(from_range(kModels));
  const std::string precision = GENERATE("--fp64", "", "--bf16");
  check_promise(program, model, precision, 1, "--micro-batch-size 4");
  check_promise(program, model, precision, 2, "--micro-batch-size 3 --ddp-bucket-size 1");
  check_promise(program, model, precision, 3, "--micro-batch-size 4");
  check_promise(program, model, precision, 4, "--micro-batch-size 1 --ddp-bucket-size 5000");
}

TEST_CASE("tensor and sequence parallelism give the same run", "[train][device]") {
  const auto& [program, model] = GENERATE(from_range(kModels));
  const auto [ranks, layout] = GENERATE(table<int, std::string>({
      {2, "--tensor-model-parallel-size 2"},
      {2, "--tensor-model-parallel-size 2 --sequence-parallel --micro-batch-size 6"},
      {3, "--ulysses-size 3"},
      {3, "--context-parallel-size 3"},
      {4, "--ulysses-size 2 --ring-size 2 --ddp-bucket-size 1"},
  }));
  check_promise(program, model, "--fp64", ranks, layout);
  check_promise(program, model, "--fp64", ranks, layout + " --recompute-granularity full");
  check_promise(program, model + kNoDropout, "--fp64", ranks,
                layout + " --recompute-granularity selective");
  check_promise(program, model + kNoDropout, "", ranks, layout);
  check_promise(program, model, "--bf16", ranks, layout);
}

TEST_CASE("all four axes together, on 16 ranks, give the same run", "[train]") {
  const auto& [program, model] = GENERATE(from_range(kModels));
  const std::string layout = "--tensor-model-parallel-size 2 --ulysses-size 2 --ring-size 2 ";
  check_promise(program, model, "--fp64", 16, layout + "--ddp-bucket-size 2000");
  check_promise(program, model, "--fp64", 16,
                layout + "--sequence-parallel --recompute-granularity full");
  check_promise(program, model + kNoDropout, "", 16, layout + "--recompute-granularity selective");
  check_promise(program, model + kNoDropout, "--bf16", 16, layout + "--sequence-parallel");
}

TEST_CASE("a rank may hold the class token alone, and evaluation counts each sample once",
          "[train]") {
  const std::string model =
      kVit + " --img-h 2 --img-w 6 --eval-iters -1";  // 256 samples on 3 ranks
  check_promise(Program::vit, model, "--fp64", 12,
                "--ring-size 2 --tensor-model-parallel-size 2 --sequence-parallel");
}

TEST_CASE("a run repeats bit for bit, and its seed matters", "[train]") {
  const auto final_loss = [](const std::string& seed) {
    const auto flags = words(kGpt2 + " --train-iters 4 --deterministic-mode --seed " + seed);
    return record_run(Program::gpt, flags, 3).steps.back().loss;
  };
  CHECK(final_loss("1") == final_loss("1"));
  CHECK(final_loss("1") != final_loss("2"));
}

TEST_CASE("a schedule in samples is the schedule in iterations", "[train]") {
  const std::string model =
      "--mock-data --num-layers 1 --hidden-size 8 --num-attention-heads 1 --seq-length 4 --lr 1e-2"
      " --global-batch-size 4 --eval-iters 0 ";
  for (const char* schedule : {"--train-iters 6 --lr-warmup-iters 2 --lr-decay-iters 4",
                               "--train-samples 25 --lr-warmup-samples 8 --lr-decay-samples 16"}) {
    std::vector<double> rates;
    for (const auto& step : record_run(Program::gpt, words(model + schedule), 1).steps) {
      rates.push_back(step.lr);
    }
    CHECK(rates == std::vector<double>{0, 0.005, 0.01, 0.005, 0, 0});
  }
}

}  // namespace vitpar::test
