#include <c10/util/ScopeExit.h>
#include <catch2/generators/catch_generators_range.hpp>

#include "support/commands.h"
#include "support/models.h"
#include "support/promise.h"
#include "vitpar/config/command.h"
#include "vitpar/train/trainer.h"

namespace vitpar::test {
namespace {

// Six samples in an epoch and a half of text, so that every few steps cross an epoch's end.
std::string on_text(const Scratch& scratch) {
  std::string text;
  for (int i = 0; i < 500; ++i) {
    text += concat(i * i);
  }
  return concat(kRecipe,
                " --mock-data=false --seq-length 16 --split 1,1 --lr-warmup-iters 8 --data-path ",
                scratch.write("a.txt", text.substr(0, 1400)).string(),
                " --train-iters 10 --deterministic-mode ");
}

std::string folder_flags(const Scratch& scratch) {
  return concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string(),
                " ");
}

std::string start_refusal(Program program, const std::string& flags) {
  try {
    const BuiltInTrainer trainer(config::parse(program, words(flags)).settings, alone());
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

void check_same_weights(const TensorMap& actual, const TensorMap& expected) {
  REQUIRE(actual.size() == expected.size());
  for (const auto& [name, weight] : expected) {
    CAPTURE(name);
    CHECK(at::equal(actual.at(name), weight));
  }
}

}  // namespace

TEST_CASE("ten steps are five, a restart and five more, bit for bit", "[checkpoint][device]") {
  const Scratch scratch;
  // The loss scale grows until it overflows, on both sides of the restart.
  const std::string precision =
      GENERATE("", "--fp64", "--bf16", "--fp16 --loss-scale-window 2 --initial-loss-scale 131072");
  const auto [stage, optimizer] = GENERATE(
      table<int, std::string>({{0, "adam"}, {1, "adam"}, {2, "adam"}, {3, "adam"}, {2, "muon"}}));
  CAPTURE(precision, stage, optimizer);
  const auto flags = concat(on_text(scratch), precision, " --micro-batch-size 3 --zero-stage ",
                            stage, " --optimizer ", optimizer);
  // The programs set this switch for --deterministic-mode, and a `Trainer` leaves it to its caller.
  at::globalContext().setDeterministicAlgorithms(device().is_cuda(), /*warn_only=*/false);
  const auto restore = c10::make_scope_exit(
      [] { at::globalContext().setDeterministicAlgorithms(false, /*warn_only=*/false); });
  const Run whole = record_run(Program::gpt, words(flags), 2);
  const Run first =
      record_run(Program::gpt, words(flags + folder_flags(scratch) + "--exit-interval 5"), 2);
  const Run second = record_run(Program::gpt, words(flags + folder_flags(scratch)), 2);
  REQUIRE(first.steps.size() == 5);
  REQUIRE(second.steps.size() == 5);
  for (const auto& step : second.steps) {
    const auto& expected = whole.steps.at(step.iteration - 1);
    CHECK(std::tuple(step.loss, step.lr, step.loss_scale, step.skipped, step.consumed_samples) ==
          std::tuple(expected.loss, expected.lr, expected.loss_scale, expected.skipped,
                     expected.consumed_samples));
  }
  check_same_weights(second.final, whole.final);
  CHECK(second.evaluation.loss == whole.evaluation.loss);
}

TEST_CASE("a setting that conflicts with the checkpoint shows both values", "[checkpoint]") {
  const Scratch scratch;
  const std::string flags = on_text(scratch) + folder_flags(scratch);
  record_run(Program::gpt, words(flags + "--exit-interval 2"), 1);
  const auto refusal = [&](const std::string& more) {
    return start_refusal(Program::gpt, flags + more);
  };
  CHECK_THAT(refusal("--hidden-size 64 --seed 7"),
             ContainsSubstring("--hidden-size is 64 here and 32 there") &&
                 ContainsSubstring("--seed is 7 here and 1234 there"));
  CHECK_THAT(refusal("--swiglu"), ContainsSubstring("--swiglu is true here and false there"));
  CHECK_THAT(refusal("--lr 1e-3"), ContainsSubstring("--lr is 0.001 here and 0.003 there"));
  CHECK_THAT(refusal("--train-iters 20"), ContainsSubstring("is 240 here and 120 there") &&
                                              ContainsSubstring("--override-opt-param-scheduler"));
  CHECK_THAT(refusal("--split 2,1"),
             ContainsSubstring("--split 2,1") && ContainsSubstring("--split 1,1"));
  CHECK_THAT(refusal("--data-path " + scratch.write("b.txt", std::string(1400, 'b')).string()),
             ContainsSubstring("b.txt") && ContainsSubstring("a.txt"));
  CHECK_THAT(refusal("--finetune"), ContainsSubstring("already holds iter_0000002"));
  CHECK_THAT(refusal("--load " + (scratch / "absent").string()),
             ContainsSubstring("no checkpoint"));
  CHECK_THAT(start_refusal(Program::vit, kVit + folder_flags(scratch)),
             ContainsSubstring("holds a GPT"));
  std::filesystem::rename(scratch / "a.txt", scratch / "moved.txt");
  CHECK(refusal("--bf16 --hidden-dropout 0 --data-path " + (scratch / "moved.txt").string()) ==
        "accepted");
}

TEST_CASE("a resumed run takes its model and batch from the checkpoint, and may be lengthened",
          "[checkpoint]") {
  const Scratch scratch;
  const Run whole = record_run(Program::gpt, words(on_text(scratch) + "--fp64"), 1);
  record_run(Program::gpt,
             words(on_text(scratch) + folder_flags(scratch) + "--fp64 --exit-interval 4"), 1);
  const std::string rest = concat(" --data-path ", (scratch / "a.txt").string(),
                                  " --split 1,1 --fp64 --deterministic-mode --hidden-dropout 0.2 "
                                  "--attention-dropout 0.2 --clip-grad 0.5 --lr 1 --load ",
                                  (scratch / "run").string());
  const Run longer = record_run(
      Program::gpt,
      words(rest + " --train-iters 30 --micro-batch-size 2 --use-checkpoint-opt_param-scheduler"),
      3);
  REQUIRE(longer.steps.size() == 26);
  CHECK_THAT(longer.steps[5].loss, WithinRel(whole.steps[9].loss, 1e-10));
  CHECK(longer.steps.back().lr == 0);

  const Run wider = record_run(
      Program::gpt,
      words(rest + " --train-samples 100 --global-batch-size 20 --lr 0.01 "
                   "--lr-decay-style constant --lr-warmup-iters 0 --override-opt_param-scheduler"),
      1);
  REQUIRE(wider.steps.size() == 2);
  CHECK(std::tuple(wider.steps[1].iteration, wider.steps[1].consumed_samples, wider.steps[1].lr) ==
        std::tuple(6, 88, 0.01));
}

TEST_CASE("fine-tuning takes the weights alone, and may give a ViT a new head",
          "[checkpoint][device]") {
  const Scratch scratch;
  const Run trained =
      record_run(Program::vit, words(kVit + " --bf16 --train-iters 3" + folder_flags(scratch)), 1);
  const std::string recipe =
      " --mock-data --bf16 --lr 0 --train-iters 1 --global-batch-size 2 --seed 5 --eval-iters 0 ";
  const Run same = record_run(Program::vit,
                              words(recipe + "--num-classes 7 --zero-stage 3 --finetune --load " +
                                    (scratch / "run").string()),
                              2);
  CHECK(same.steps.at(0).iteration == 1);
  check_same_weights(same.final, trained.final);

  const Scratch next;
  const std::string flags =
      concat(recipe, "--num-classes 3 --train-iters 2 --pretrained-checkpoint ",
             (scratch / "run").string(), folder_flags(next));
  const Run other = record_run(Program::vit, words(flags + "--exit-interval 1"), 1);
  CHECK(other.final.at("head.weight").size(0) == 3);
  CHECK(at::equal(other.final.at("patches.weight"), trained.final.at("patches.weight")));
  CHECK(record_run(Program::vit, words(flags), 1).steps.at(0).iteration == 2);
}

TEST_CASE("a checkpoint of format 1 opens and resumes", "[checkpoint]") {
  // Iteration 3 of this run, from two ranks under --zero-stage 1.
  const std::string flags =
      "--mock-data --num-layers 1 --hidden-size 4 --num-attention-heads 2 --seq-length 4 "
      "--vocab-size 5 --global-batch-size 2 --train-iters 6 --lr 0.01 --fp64 --eval-iters 0";
  const std::string fixture = VITPAR_SOURCE_DIR "/test/checkpoint/format-1";
  const Run whole = record_run(Program::gpt, words(flags), 1);
  const Run resumed = record_run(Program::gpt, words(flags + " --load " + fixture), 1);
  REQUIRE(resumed.steps.size() == 3);
  CHECK_THAT(resumed.steps[2].loss, WithinRel(whole.steps[5].loss, 1e-9));
  CHECK_THAT(checkpoint::Checkpoint(fixture).verify(), ContainsSubstring("parameters  288\n"));
}

}  // namespace vitpar::test
