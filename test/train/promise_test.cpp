#include "support/promise.h"

#include "support/check.h"
#include "support/models.h"

namespace vitpar::test {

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
