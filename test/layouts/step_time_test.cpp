#include "layouts/planned_run.h"
#include "support/layouts.h"

namespace vitpar::test {
namespace {

using train::Activity;

constexpr double kIdealRate = 1e14, kIdealLink = 1e11;

// Only FLOPs take time on it.
train::Hardware ideal_hardware() {
  train::Hardware ideal{.memory_bytes_per_second = 1e30, .overlap_cost = 1};
  const train::Rate flat{{{1, kIdealRate}}};
  ideal.speeds[at::kBFloat16] = ideal.speeds[at::kFloat] = {flat, flat, flat, 1e30};
  ideal.within_node.links.fill({0, 1e30});
  ideal.between_nodes = ideal.within_node;
  return ideal;
}

train::Hardware with_slow_links() {
  train::Hardware hardware = ideal_hardware();
  hardware.within_node.links.fill({0, kIdealLink});
  hardware.between_nodes.links.fill({0, kIdealLink / 10});
  return hardware;
}

// Its embedding and head are next to nothing.
const std::string kDeepGpt =
    "--num-layers 16 --hidden-size 4096 --num-attention-heads 32 --seq-length 2048 --vocab-size 8 "
    "--make-vocab-size-divisible-by 1 --untie-embeddings-and-output-weights --bf16 "
    "--position-embedding-type rope --micro-batch-size 1 ";
constexpr double kDeepLayers = 16, kDeepHiddenBytes = 2.0 * 4096 * 2048;

}  // namespace

TEST_CASE("where only FLOPs take time, a step is its FLOPs over the ranks' rate", "[layouts]") {
  const std::string layout = GENERATE(
      "", "--zero-stage 3", "--tensor-model-parallel-size 8", "--ring-size 4 --ulysses-size 2",
      "--tensor-model-parallel-size 2 --sequence-parallel --ulysses-size 2 --zero-stage 2");
  const PlannedRun run(kDeepGpt + "--global-batch-size 64 " + layout, 16);
  const double least = run.needs().flops / 16 / kIdealRate;
  CHECK_THAT(run.time(ideal_hardware()).total(), WithinRel(least, 1e-6));
  const PlannedRun again(kDeepGpt + "--global-batch-size 64 --recompute-granularity full " + layout,
                         16);
  CHECK_THAT(again.time(ideal_hardware()).total(), WithinRel(least * 4 / 3, 1e-3));
}

TEST_CASE("a pipeline's bubble is that of Narayanan et al., also in a long step", "[layouts]") {
  const int microbatches = GENERATE(4, 32, 1000);
  const auto [schedule, stages] = GENERATE(table<std::string, int>(
      {{"gpipe", 1}, {"1f1b", 1}, {"interleaved --num-layers-per-virtual-pipeline-stage 1", 4}}));
  CAPTURE(microbatches, schedule);
  const train::StepTime time =
      PlannedRun(concat(kDeepGpt, "--pipeline-model-parallel-size 4 --global-batch-size ",
                        microbatches, " --pipeline-schedule ", schedule),
                 4)
          .time(ideal_hardware());
  const double work = time.total() - time[Activity::pipeline];
  constexpr double kHeadShare = 8 / (4 * 12 * 4096.0);  // of the last rank's work
  const double bubble = 3.0 / stages / microbatches;
  CHECK_THAT(time[Activity::pipeline] / work, WithinRel(bubble + 0.75 * kHeadShare, 0.01));
}

TEST_CASE("traffic is that of a ring, over the links that its group spans", "[layouts]") {
  const train::Hardware hardware = with_slow_links();
  const auto ring = [](double bytes, double ranks) { return 2 * bytes * (1 - 1 / ranks); };
  // Megatron-LM's four all-reduces in each layer, and one each for the embedding and the head.
  const PlannedRun tensor(kDeepGpt + "--global-batch-size 1 --tensor-model-parallel-size 8", 8);
  CHECK_THAT(tensor.time(hardware)[Activity::tensor_traffic],
             WithinRel((4 * kDeepLayers + 2) * ring(kDeepHiddenBytes, 8) / kIdealLink, 1e-3));

  const PlannedRun node(kDeepGpt + "--global-batch-size 32", 8);
  const double gradients = 4 * node.needs().parameters;
  const double within = ring(gradients, 8) / kIdealLink;
  CHECK_THAT(node.time(hardware)[Activity::replica_traffic], WithinRel(within, 1e-3));
  CHECK_THAT(
      PlannedRun(kDeepGpt + "--global-batch-size 32", 32).time(hardware)[Activity::replica_traffic],
      WithinRel(within + ring(gradients / 8, 4) / (kIdealLink / 10), 1e-3));
}

TEST_CASE("a step's parts are never negative, and better hardware is never slower", "[layouts]") {
  const Drawn drawn = draw_case(GENERATE(range(0, 60)));
  CAPTURE(drawn.model, drawn.layout);
  const PlannedRun run(drawn.model + " " + drawn.layout, drawn.ranks, drawn.program);
  const train::Hardware hardware = train::find_hardware("a100").with_ranks_per_node(4);
  const train::StepTime time = run.time(hardware);
  CHECK(std::ranges::min(time.seconds) >= -1e-12);
  CHECK(time.total() >= run.needs().flops / drawn.ranks / hardware.peak_flops);
  train::Hardware better = hardware;
  better.operation_seconds /= 2;
  better.between_nodes = better.within_node;
  CHECK(run.time(better).total() < time.total());
}

TEST_CASE("a dry run prints its prediction, and appends it to the results", "[layouts]") {
  const Scratch scratch;
  const std::string dry = concat("pretrain_gpt --preset opt-1.3b --dry-run --world-size 16 ",
                                 "--results-file ", (scratch / "rows.jsonl").string());
  CHECK_THAT(output_of(dry), !ContainsSubstring("predicted"));
  for (const std::string name : {"a100", "h100", "H200"}) {
    CHECK_THAT(output_of(concat(dry, " --hardware ", name)),
               ContainsSubstring("tokens per second, MFU") && ContainsSubstring(" days") &&
                   ContainsSubstring("where the time goes: matmuls"));
  }
  const auto rows = read_rows(scratch / "rows.jsonl");
  REQUIRE(rows.size() == 3);
  CHECK(rows[0]["step_seconds"] > rows[1]["step_seconds"]);
  CHECK(rows[1]["step_seconds"] > rows[2]["step_seconds"]);
  double sum = 0;
  for (const auto& seconds : rows[0]["seconds_by_activity"]) {
    sum += seconds.get<double>();
  }
  CHECK_THAT(rows[0]["step_seconds"].get<double>(), WithinRel(sum, 1e-9));
  CHECK(rows[0]["predicted"] == true);
}

}  // namespace vitpar::test
