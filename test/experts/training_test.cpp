#include "layouts/planned_run.h"
#include "support/models.h"
#include "support/promise.h"
#include "support/scratch.h"

namespace vitpar::test {
namespace {

const std::string kMixture = " --num-experts 4 --moe-ffn-hidden-size 16 --moe-z-loss-coeff 0.01";
const std::string kBiased =
    " --moe-router-score-function sigmoid --moe-router-enable-expert-bias"
    " --moe-router-bias-update-rate 0.05";

std::string spread_over(int ranks) { return concat(" --expert-model-parallel-size ", ranks); }

}  // namespace

TEST_CASE("experts give one rank's run beside each other kind of parallelism",
          "[experts][device]") {
  const auto [ranks, layout] = GENERATE(table<int, std::string>(
      {{4, "--tensor-model-parallel-size 2 --sequence-parallel --zero-stage 2"},
       {4, "--ring-size 2 --ulysses-size 2 --zero-stage 3 --recompute-granularity full"},
       {4,
        "--pipeline-model-parallel-size 2 --pipeline-schedule zb-v --enable-vocab-parallel"
        " --zero-stage 3 --recompute-granularity selective"},
       {8, "--ulysses-size 2 --zero-stage 1 --mics-shard-size 4 --optimizer muon"},
       {6, "--zero-stage 3 --mics-shard-size 3"}}));
  const std::string rule = layout.ends_with("muon") ? " --optimizer muon" : "";
  check_promise(Program::gpt,
                kGpt2 + kMixture + kBiased + " --moe-shared-expert-intermediate-size 9" + rule,
                "--fp64", ranks, layout + spread_over(2) + " --micro-batch-size 1", 4);
}

TEST_CASE("all tokens on one expert, and experts with none, give one rank's run",
          "[experts][device]") {
  const auto [flags, least, most] = GENERATE(table<std::string, double, double>(
      {{kBiased + " --num-experts 2 --moe-router-bias-update-rate 5", 0, 2},
       {" --num-experts 96 --moe-router-pre-softmax --moe-ffn-hidden-size 4", 0, 0}}));
  const std::string model = kGpt2 + " --moe-router-topk 1" + flags;
  const auto metrics =
      record_run(Program::gpt, words(model + " --train-iters 3"), 1).steps[1].metrics;
  CHECK(metrics.at("expert_load_min") == least);
  CHECK(metrics.at("expert_load_max") >= most);
  for (const char* layout : {"--zero-stage 0", "--zero-stage 3 --recompute-granularity full"}) {
    check_promise(Program::gpt, model, "--fp64", 4, layout + spread_over(2), 4);
  }
}

TEST_CASE("a run with experts resumes under another degree", "[experts][device]") {
  const Scratch scratch;
  const auto folder =
      concat(" --save ", scratch.path().string(), " --load ", scratch.path().string());
  check_promise(Program::gpt, kLlama + kMixture + kBiased + " --optimizer muon --ema-decay 0.5",
                "--fp64",
                {{4, spread_over(4) + " --zero-stage 2 --exit-interval 2" + folder},
                 {4, spread_over(2) + " --tensor-model-parallel-size 2 --exit-interval 4" + folder},
                 {2, "--pipeline-model-parallel-size 2" + folder}},
                6);
}

// With every expert chosen, rounding cannot send a token elsewhere.
TEST_CASE("experts keep the promise in each precision", "[experts][device]") {
  const std::string precision = GENERATE("", "--bf16", "--fp16");
  check_promise(Program::gpt, kLlama + kMixture + " --moe-router-topk 4", precision, 4,
                "--tensor-model-parallel-size 2 --micro-batch-size 2" + spread_over(2), 5);
}

TEST_CASE("the logged loss is the task's own, and each expert's load is beside it",
          "[experts][device]") {
  const auto first_step = [](const std::string& flags) {
    return record_run(Program::gpt, words(kGpt2 + kMixture + " --train-iters 3 " + flags), 1)
        .steps[0];
  };
  const auto balanced = first_step("--moe-aux-loss-coeff 10 --moe-per-layer-logging");
  const auto plain = first_step("--moe-router-load-balancing-type none");
  CHECK(balanced.loss == plain.loss);
  CHECK(balanced.grad_norm > plain.grad_norm);
  CHECK(!plain.metrics.contains("seq_load_balancing_loss"));
  CHECK(balanced.metrics.at("z_loss") == plain.metrics.at("z_loss"));
  double total = 0;
  for (const char* expert : {"1.0", "1.1", "1.2", "1.3"}) {
    total += balanced.metrics.at(concat("expert_load/", expert));
  }
  CHECK_THAT(total, WithinRel(4, 1e-12));
}

TEST_CASE("fine-tuning and evaluation take the routers' biases", "[experts][device]") {
  const auto [program, model] =
      GENERATE(table<Program, std::string>({{Program::gpt, kGpt2}, {Program::vit, kVit}}));
  const Scratch scratch;
  const std::string folder = scratch.path().string();
  record_run(program,
             words(model + kMixture + kBiased + " --bf16 --train-iters 3 --save " + folder), 1);
  const auto stored = checkpoint::Checkpoint(folder).read("transformer.layers.1.mlp.router.bias");
  CHECK(stored.scalar_type() == at::kFloat);
  CHECK(stored.any().item<bool>());

  for (const char* use :
       {"--skip-train", "--finetune --lr 1e-3 --train-iters 1 --global-batch-size 2"}) {
    BuiltInTrainer trainer(
        config::parse(program, words(concat("--mock-data --bf16 --load ", folder, " ", use)))
            .settings,
        alone());
    CHECK(trainer.task().buffers().back().cpu().equal(stored));
  }
}

TEST_CASE("the estimates count the chosen experts' work, and each rank's share of them",
          "[experts]") {
  const std::string shape =
      "--num-layers 4 --hidden-size 512 --num-attention-heads 8 --seq-length 128 --vocab-size 1024 "
      "--disable-bias-linear --bf16 --global-batch-size 8 --micro-batch-size 1 --ffn-hidden-size "
      "2048 ";
  const auto dense = PlannedRun(shape, 8).needs();
  const std::string sparse = shape + "--num-experts 16 --moe-ffn-hidden-size 1024";
  const auto whole = PlannedRun(sparse, 8).needs();
  const double routers = 4.0 * 16 * 512;
  const double experts = 4.0 * 16 * 2 * 512 * 1024;
  CHECK(whole.active_parameters == dense.parameters + routers);
  CHECK(whole.parameters == whole.active_parameters + experts * 14 / 16);
  CHECK(whole.flops == dense.flops + 6 * routers * 8 * 128);

  // A parameter has 2 bytes of weight, 4 of gradient and 12 of state.
  const PlannedRun spread(sparse + spread_over(4), 8);
  const double one_stack = 2.0 * 16 * 512 * 1024;  // of gradients, on their way to the sum
  CHECK(whole.most_memory().total() - spread.bytes() == (18 * experts + one_stack) * 3 / 4);
  const auto sharded = PlannedRun(sparse + spread_over(4) + " --zero-stage 1", 8).needs();
  CHECK(sharded.most_memory().optimizer == 12 * whole.parameters / 8);

  const auto hardware = train::find_hardware("h100");
  CHECK(spread.time(hardware)[train::Activity::expert_traffic] > 0);
  CHECK(PlannedRun(sparse, 8).time(hardware)[train::Activity::expert_traffic] == 0);
}

TEST_CASE("the search spreads experts, and no degree beats its choice", "[experts]") {
  const std::string model = "--preset mixtral-8x7b --bf16 --global-batch-size 256 ";
  const auto hardware = train::find_hardware("h100");
  const auto first = PlannedRun(model + "--auto-layout --pipeline-model-parallel-size 4", 64)
                         .search(hardware)
                         .best(64, 1)
                         .at(0);
  const std::string flags = train::command_line(first.flags);
  CAPTURE(flags);
  CHECK(first.layout.mesh.expert > 1);
  CHECK_THAT(PlannedRun(model + flags, 64).time(hardware).total(),
             WithinRel(first.time.total(), 1e-9));
  for (const int degree : {1, 2, 4, 8}) {
    const PlannedRun other(model + flags + spread_over(degree), 64);
    CHECK((other.bytes() > train::kUsableMemoryShare * hardware.device_bytes ||
           other.time(hardware).total() >= 0.99 * first.time.total()));
  }
}

}  // namespace vitpar::test
