// Runs that are drawn across all features, each resumed under a second layout, against one rank.

#include "draws.h"

namespace vitpar::test {
namespace {

constexpr int kUsualDraws = 40;
constexpr int kMostThreads = 16;
constexpr int kMostProcesses = 6;

// The promise excepts steps near fp16's overflow, so a run takes a quarter of a scale that works.
std::string safe_loss_scale(const SweptRun& run) {
  const auto flags_for = [](int scale) { return concat(" --initial-loss-scale ", scale); };
  const auto overflows = [&](int scale) {
    const auto flags =
        concat(run.model, " --fp16 --train-iters ", SweptRun::kSteps, flags_for(scale));
    return std::ranges::any_of(record_run(run.program, words(flags), 1).steps,
                               &train::StepRecord::skipped);
  };
  int scale = 1024;
  while (scale > 1 && overflows(4 * scale)) {
    scale /= 4;
  }
  return flags_for(scale);
}

// Evaluates the finished run's checkpoint under the layout that began the run, or in 16 bits under
// the one that ended it.
void check_evaluation(const SweptRun& run, double loss) {
  const Layout& job = run.precision.ends_with("16") ? run.jobs.back() : run.jobs.front();
  const auto flags = concat(run.model, " ", run.precision, " ", job.flags, " --skip-train");
  CAPTURE(flags, job.ranks);
  const auto settings = config::parse(run.program, words(flags)).settings;
  const auto losses = on_ranks(job.ranks, [&](const dist::World& world) {
    BuiltInTrainer trainer(settings, world);
    require(trainer.optimizer().parts().empty(), "an evaluation has gradients and state");
    return trainer.evaluate(data::Split::valid).loss;
  });
  CHECK_THAT(losses[0], WithinRel(loss, run.precision == "--fp64" ? 1e-10 : 1e-4));
}

void check_draw(int seed, int most_ranks, Interface interface) {
  const Scratch scratch;
  SweptRun run = draw_run(seed, scratch, most_ranks);
  run.precision = number_from("VITPAR_SWEEP_FP64", 0) > 0 ? "--fp64" : run.precision;
  run.model += run.precision == "--fp16" ? safe_loss_scale(run) : "";
  const Run done =
      check_promise(run.program, run.model, run.precision, run.jobs, SweptRun::kSteps, interface);
  if (interface == Interface::library && done.evaluation.targets > 0) {
    check_evaluation(run, done.evaluation.loss);
  }
}

void check_draws(int usual_count, int most_ranks, Interface interface) {
  const int first = number_from("VITPAR_SWEEP_FIRST", 0);
  const int seed =
      GENERATE_COPY(range(first, first + number_from("VITPAR_SWEEP_COUNT", usual_count)));
  CAPTURE(seed);
  REQUIRE_NOTHROW(check_draw(seed, most_ranks, interface));  // so that an error names its seed
}

}  // namespace

TEST_CASE("the usual draws have every task, and every random choice", "[sweep]") {
  std::string all;
  for (int seed = 0; seed < kUsualDraws; ++seed) {
    const SweptRun run = draw_run(seed, Scratch(), kMostThreads);
    all += concat(run.model, " ", run.precision);
  }
  for (const std::string flag : {"task classify",
                                 "task multilabel",
                                 "task regress",
                                 "task dense",
                                 "task segment",
                                 "task mae",
                                 "img-d",
                                 "type sincos",
                                 "type rope",
                                 "cls-mean",
                                 "drop-path-rate",
                                 "layer-scale",
                                 "mixup-alpha",
                                 "cutmix-alpha",
                                 "rand-augment",
                                 "ema-decay",
                                 "layer-decay",
                                 "lead-time",
                                 "latitude-weights ",
                                 "held-out",
                                 "augment crop-flip",
                                 "norm-pix-loss",
                                 "optimizer muon",
                                 "num-experts",
                                 "shared-expert",
                                 "enable-expert-bias",
                                 "optimizer sgd",
                                 "--sft",
                                 "text.txt",
                                 "rampup",
                                 "--bf16",
                                 "--fp16"}) {
    CAPTURE(flag);
    CHECK(all.find(flag) != std::string::npos);
  }
}

TEST_CASE("drawn runs of the library give one rank's run", "[sweep][of-library]") {
  check_draws(kUsualDraws, kMostThreads, Interface::library);
}

TEST_CASE("drawn runs of the programs give one rank's run", "[sweep][of-programs]") {
  check_draws(4, kMostProcesses, Interface::programs);
}

}  // namespace vitpar::test
