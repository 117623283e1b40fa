// Runs whose global batch changes, and runs that count in epochs.

#include <set>

#include "support/commands.h"
#include "support/models.h"
#include "support/promise.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

// The batches are 4, 4, 8, and then 12.
const std::string kRamp = " --rampup-batch-size 4 4 16 ";

std::string in_folder(const Scratch& scratch) {
  return concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string(),
                " ");
}

// A model without a batch size, on a text of 10 samples.
std::string on_ten_samples(const Scratch& scratch) {
  std::string text;
  for (int i = 0; text.size() < 81; ++i) {
    text += concat(i * i);
  }
  return concat(
      " --num-layers 1 --hidden-size 8 --num-attention-heads 2 --seq-length 8 --lr 0.01 --fp64 "
      "--split 1 --data-path ",
      scratch.write("a.txt", text.substr(0, 81)).string(), " ");
}

std::vector<train::StepRecord> steps_of(const std::string& flags, int ranks = 1) {
  return record_run(Program::gpt, words(flags), ranks).steps;
}

void check_same_steps(const std::vector<train::StepRecord>& steps,
                      const std::vector<train::StepRecord>& whole) {
  REQUIRE(!steps.empty());
  for (const auto& step : steps) {
    const auto& expected = whole.at(step.iteration - 1);
    CHECK(std::tuple(step.lr, step.consumed_samples, step.global_batch_size) ==
          std::tuple(expected.lr, expected.consumed_samples, expected.global_batch_size));
    CHECK(std::abs(step.loss - expected.loss) <= 1e-10 * expected.loss);
  }
}

}  // namespace

TEST_CASE("a ramp gives one rank's run under every schedule and ZeRO stage", "[train]") {
  int stage = 0;
  for (const schedule::Kind kind : schedule::all_kinds) {
    // The pipeline is planned again from steps of two sizes.
    check_promise(Program::gpt, kGpt2 + kRamp + "--num-layers 4", "--fp64", 4,
                  concat("--pipeline-model-parallel-size 2 --micro-batch-size 2 "
                         "--num-layers-per-virtual-pipeline-stage 1 --pipeline-schedule ",
                         schedule::name_of(kind), " --zero-stage ", stage % 4,
                         stage % 3 == 0 ? " --enable-vocab-parallel" : "",
                         " --zero-bubble-pipeline-timers-start-iter 1 "
                         "--zero-bubble-pipeline-timers-end-iter 3"),
                  4);
    ++stage;
  }
}

TEST_CASE("a ramp resumes under layouts that its earlier batches do not suit", "[train]") {
  const Scratch scratch;
  check_promise(Program::gpt, kLlama + kRamp + "--lr-decay-style WSD --lr-wsd-decay-iters 3",
                "--fp64",
                {{2, in_folder(scratch) + "--zero-stage 2 --exit-interval 1"},
                 {2, in_folder(scratch) + "--ring-size 2 --micro-batch-size 1 --exit-interval 3"},
                 {3, in_folder(scratch) + "--zero-stage 3 --micro-batch-size 2"}},
                5);
}

TEST_CASE("a batch schedule is the run of jobs with a constant batch each", "[train]") {
  const Scratch scratch;
  const std::string flags = on_ten_samples(scratch) + "--train-samples 26 --iterations-to-skip 2 ";
  const auto whole = steps_of(flags + "--step-batch-size-schedule 0:2 24:6 80:4", 2);
  REQUIRE(whole.size() == 7);
  CHECK(whole[1].skipped);
  const std::string job = flags + in_folder(scratch) + "--global-batch-size ";
  steps_of(job + "2 --exit-interval 2");
  check_same_steps(steps_of(job + "6 --exit-interval 3"), whole);
  check_same_steps(steps_of(job + "4"), whole);
}

TEST_CASE("logs, metrics and inspect know each iteration's batch", "[train]") {
  const Scratch scratch;
  const std::string flags = on_ten_samples(scratch) + "--step-batch-size-schedule 0:2,32:4,64:6 ";
  const auto metrics = scratch / "metrics.jsonl";
  const std::string log = output_of(concat("pretrain_gpt", flags, in_folder(scratch),
                                           "--train-epochs 2 --exit-interval 4 --log-interval 1 "
                                           "--metrics-file ",
                                           metrics.string()));
  CHECK_THAT(log, ContainsSubstring("global batch size:     4 |") &&
                      ContainsSubstring("the global batch is 6 from iteration 4 on"));
  std::vector<int64_t> sizes;
  for (const auto& row : read_rows(metrics)) {
    sizes.push_back(row["global_batch_size"]);
    CHECK(std::llround(row["samples_per_second"].get<double>() *
                       row["step_seconds"].get<double>()) == sizes.back());
  }
  CHECK(sizes == std::vector<int64_t>{2, 2, 4, 6});

  const std::string run = "vitpar inspect " + (scratch / "run").string();
  const std::string third = output_of(run + " --iteration 3");
  CHECK_THAT(third, ContainsSubstring("sample 4:") && ContainsSubstring("sample 7:") &&
                        !ContainsSubstring("sample 3:") && !ContainsSubstring("sample 8:"));
  CHECK(output_of("vitpar inspect" + flags + "--train-epochs 2 --iteration 3") == third);
  CHECK_THAT(error_of(run + " --iteration 6"), ContainsSubstring("beyond the run's 5"));
}

TEST_CASE("each epoch has every sample of a text once", "[train]") {
  const Scratch scratch;
  const auto setup =
      set_up(config::parse(Program::gpt, words(on_ten_samples(scratch) +
                                               "--global-batch-size 16 --train-epochs 3"))
                 .settings);
  CHECK(setup.start.resolved.train_iters == 2);
  CHECK_THAT(c10::Join("\n", setup.start.resolved.notes),
             ContainsSubstring("an epoch has only 10 samples"));
  const auto& tokens = dynamic_cast<const tasks::TokenDataset&>(*setup.dataset).tokens();
  std::set<std::vector<std::string>> orders;
  for (int64_t epoch = 0; epoch < 3; ++epoch) {
    std::vector<std::string> samples(10);
    for (int64_t i = 0; i < 10; ++i) {
      samples[i] = concat(tokens.read(data::Split::train, 10 * epoch + i, 1));
    }
    CHECK(std::set(samples.begin(), samples.end()).size() == 10);
    orders.insert(samples);
  }
  CHECK(orders.size() == 3);
}

TEST_CASE("a run by epochs resumes, and grows until WSD's decay begins", "[train]") {
  const Scratch scratch;
  const std::string flags = on_ten_samples(scratch) +
                            "--global-batch-size 4 --lr-warmup-iters 1 --lr-decay-style WSD "
                            "--lr-wsd-decay-fraction 0.4 ";
  const auto whole = steps_of(flags + "--train-epochs 3.5");
  REQUIRE(whole.size() == 9);
  CHECK(whole.back().lr < 0.003);
  steps_of(flags + in_folder(scratch) + "--train-epochs 2 --exit-interval 3");
  check_same_steps(steps_of(in_folder(scratch) + "--train-epochs 3.5 --exit-interval 7", 2), whole);
  const auto refusal = [&](const std::string& more) {
    return set_up(config::parse(Program::gpt, words(in_folder(scratch) + more)).settings);
  };
  CHECK_THROWS_WITH(refusal("--train-epochs 5"), ContainsSubstring("is 50 here and 35 there"));
  CHECK_THROWS_WITH(refusal("--train-epochs 1 --override-opt_param-scheduler"),
                    ContainsSubstring("is to have 1 epochs, but its checkpoint has 2.8"));
  check_same_steps(steps_of(in_folder(scratch)), whole);
  CHECK(steps_of(in_folder(scratch)).empty());
  CHECK(steps_of(in_folder(scratch) + "--train-epochs 5 --override-opt_param-scheduler").size() ==
        4);
}

TEST_CASE("a dry run counts epochs if it has the data, and GPT-3's ramp in updates", "[train]") {
  const Scratch scratch;
  const std::string dry = "pretrain_gpt --dry-run --preset gpt-tiny --global-batch-size 4 ";
  CHECK_THAT(output_of(dry + on_ten_samples(scratch) + "--train-epochs 2"),
             ContainsSubstring("5 iterations of 4 samples"));
  CHECK_THAT(output_of(dry + "--data-path absent --train-epochs 2"),
             ContainsSubstring("not checked: the run's length"));
  CHECK_THAT(output_of(dry + "--global-batch-size 1536 --rampup-batch-size 16 16 5859375 "
                             "--train-iters 500000"),
             ContainsSubstring("500000 iterations of 16 to 1536 samples"));
}

}  // namespace vitpar::test
