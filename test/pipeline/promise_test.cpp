#include "support/promise.h"

#include "support/check.h"
#include "support/models.h"
#include "vitpar/config/command.h"
#include "vitpar/models/generate.h"

namespace vitpar::test {
namespace {

// No stage count below divides it. The schedule is made again in the middle of each run.
const std::string kSevenLayers = " --num-layers 7 --hidden-size 16";

std::string pipeline_flags(schedule::Kind kind, int ranks) {
  return concat("--pipeline-model-parallel-size ", ranks, " --pipeline-schedule ", name_of(kind),
                " --zero-bubble-pipeline-timers-start-iter 2"
                " --zero-bubble-pipeline-timers-end-iter 4 ");
}

}  // namespace

TEST_CASE("every schedule gives the same run at 2, 3 and 4 pipeline ranks", "[pipeline][device]") {
  const auto kind = GENERATE(from_range(schedule::all_kinds));
  for (const auto& [ranks, microbatch] : {std::pair{2, 4}, {3, 3}, {4, 4}}) {
    const auto layout = concat(pipeline_flags(kind, ranks), "--micro-batch-size ", microbatch);
    check_promise(Program::gpt, kGpt2 + kSevenLayers, "--fp64", ranks, layout);
    check_promise(Program::vit, kVit + kSevenLayers, "--fp64", ranks, layout);
  }
}

TEST_CASE("every schedule gives the same run beside the other axes", "[pipeline]") {
  const auto kind = GENERATE(from_range(schedule::all_kinds));
  const auto turn = static_cast<size_t>(kind);
  const std::vector<std::string> recomputation{"", " --recompute-granularity full",
                                               " --recompute-granularity selective"};
  const std::vector<std::pair<int, std::string>> layouts{
      {8, "--tensor-model-parallel-size 2 --ddp-bucket-size 1"},  // and 2 data
      {8, "--ulysses-size 2 --ring-size 2"},
      {4, "--tensor-model-parallel-size 2 --sequence-parallel"}};
  // Each kind meets each layout with both programs; the models and the recomputation take turns.
  for (size_t i = 0; i < layouts.size(); ++i) {
    const auto& [ranks, axes] = layouts[i];
    const auto layout = concat(pipeline_flags(kind, 2), axes, " --micro-batch-size ",
                               i == 0 ? 2 : 4, recomputation[(turn + i) % 3]);
    for (const Model& model : {kModels[(turn / 3 + i) % 3], kModels[3 + (turn + i) % 2]}) {
      check_promise(model.program, model.flags + " --num-layers 3", "--fp64", ranks, layout);
    }
  }
}

TEST_CASE("a pipeline keeps the promise in fp32 and bf16", "[pipeline][device]") {
  const auto& [program, model] = GENERATE(from_range(kModels));
  const std::string precision = GENERATE("", "--bf16");
  check_promise(program, model, precision, 4,
                pipeline_flags(schedule::Kind::zb_v, 2) + "--micro-batch-size 2");
  check_promise(program, model, precision, 3,
                pipeline_flags(schedule::Kind::one_f_one_b, 3) + "--micro-batch-size 3");
}

TEST_CASE("all five axes together, on 32 ranks, give the same run", "[pipeline]") {
  const Model model = GENERATE(kModels[0], kModels[3]);
  check_promise(model.program, model.flags, "--fp64", 32,
                pipeline_flags(schedule::Kind::zb_v, 2) +
                    "--tensor-model-parallel-size 2 --sequence-parallel --ulysses-size 2"
                    " --ring-size 2 --micro-batch-size 3");
}

TEST_CASE("vocabulary parallelism gives the same run under 1F1B, by each algorithm",
          "[pipeline][device]") {
  const std::string variant =
      GENERATE("", " --disable-backward-fusion", " --use-interlaced-schedule");
  const auto layout = [&](int ranks) {
    return concat(pipeline_flags(schedule::Kind::one_f_one_b, ranks),
                  "--enable-vocab-parallel --micro-batch-size 2", variant);
  };
  for (const auto& model : {kGpt2, kLlama}) {  // tied and untied
    for (const int ranks : {2, 3, 4}) {
      check_promise(Program::gpt, model, "--fp64", ranks, layout(ranks));
    }
    check_promise(Program::gpt, model, "", 4, layout(2));
    check_promise(Program::gpt, model, "--bf16", 3, layout(3));
    check_promise(Program::gpt, model, "--fp64", 4,
                  layout(2) + " --tensor-model-parallel-size 2 --sequence-parallel");
  }
}

TEST_CASE("vocabulary parallelism gives the same run under every schedule", "[pipeline][device]") {
  const auto kind = GENERATE(from_range(schedule::all_kinds));
  const auto layout = [&](int ranks) {
    return pipeline_flags(kind, ranks) + "--enable-vocab-parallel --micro-batch-size 3";
  };
  check_promise(Program::gpt, kGpt2 + kSevenLayers, "--fp64", 3, layout(3));
  check_promise(Program::gpt, kLlama, "--fp64", 2, layout(2));
  check_promise(Program::gpt, kPacked, "--fp64", 2,
                layout(2) + (static_cast<int>(kind) % 2 == 0 ? " --disable-backward-fusion"
                                                             : " --use-interlaced-schedule"));
}

TEST_CASE("vocabulary parallelism gives the same run beside the other axes", "[pipeline]") {
  using schedule::Kind;
  const auto [model, kind, ranks, axes] = GENERATE(table<std::string, Kind, int, std::string>({
      {kGpt2, Kind::zb_v, 8, "--tensor-model-parallel-size 2 --ddp-bucket-size 1"},
      {kLlama, Kind::zb_1p, 8, "--tensor-model-parallel-size 2 --ddp-bucket-size 1"},
      {kGpt2, Kind::interleaved, 6, "--ulysses-size 3 --recompute-granularity full"},
      {kLlama, Kind::v_half, 4, "--ring-size 2 --recompute-granularity selective"},
      // Five of the eight shards have no row.
      {kPacked + " --vocab-size 3", Kind::zb_h1, 8,
       "--tensor-model-parallel-size 4 --sequence-parallel"},
      {kGpt2, Kind::one_f_one_b, 32,
       "--tensor-model-parallel-size 2 --sequence-parallel --ulysses-size 2 --ring-size 2"},
  }));
  check_promise(
      Program::gpt, model, "--fp64", ranks,
      concat(pipeline_flags(kind, 2), "--enable-vocab-parallel --micro-batch-size 3 ", axes));
}

TEST_CASE("vocabulary parallelism has a group of its own, and sums no tied table", "[pipeline]") {
  auto counts = count_operations(kGpt2 +
                                     " --train-iters 3 --micro-batch-size 4 "
                                     "--enable-vocab-parallel --pipeline-model-parallel-size 2",
                                 2);
  // For each of 3 microbatches.
  CHECK(counts["pipeline up exchange"] == 3);
  CHECK(counts["pipeline down exchange"] == 3);
  CHECK(counts["pipeline exchange"] == 0);
  CHECK(counts["vocabulary all_reduce"] == 3 * 2);
  CHECK(counts["vocabulary broadcast"] == 3 * 2);
  CHECK(counts["vocabulary all_gather"] == 3);
}

TEST_CASE("uneven cuts and the published flags give the same run", "[pipeline]") {
  const std::string flags = GENERATE(
      "--enable-layer-redistribution", "--enable-layer-redistribution --final-stage-num-layers 0",
      "--enable-layer-redistribution --final-stage-num-layers 6",
      "--num-layers-per-virtual-pipeline-stage 1",
      "--enable-zero-bubble --zero-bubble-max-pending-backward 1 --recompute-granularity full",
      "--zero-bubble-v-schedule --zero-bubble-v-schedule-mem-setup half");
  check_promise(Program::gpt, kGpt2 + kSevenLayers, "--fp64", 3,
                "--pipeline-model-parallel-size 3 --micro-batch-size 3 " + flags);
}

TEST_CASE("schedules and their timing change no bit", "[pipeline]") {
  // The tied table's two uses are on one rank, and each kind interleaves them in its own way.
  const std::string vocabulary = GENERATE("", "--enable-vocab-parallel");
  const auto weights = [&](schedule::Kind kind) {
    const auto flags = concat(kGpt2, " --train-iters 6 --deterministic-mode --micro-batch-size 2 ",
                              pipeline_flags(kind, 2), vocabulary);
    return record_run(Program::gpt, words(flags), 2).final;
  };
  const auto expected = weights(schedule::Kind::v_min);
  for (const auto kind : {schedule::Kind::zb_v, schedule::Kind::v_half}) {
    for (const auto& [name, weight] : weights(kind)) {
      CAPTURE(name);
      CHECK(at::equal(weight, expected.at(name)));
    }
  }
}

TEST_CASE("a model in stages infers what the whole one does", "[pipeline][device]") {
  const nn::TransformerOptions shape{.layers = 5, .hidden = 8, .heads = 2, .init_std = 0.5};
  const auto infer = [&](const dist::Mesh& mesh, const nn::Stages& stages) {
    const at::NoGradGuard no_grad;
    const nn::Scope scope{.mesh = mesh, .dtype = at::kDouble};
    const models::Gpt gpt({.transformer = shape, .vocab_size = 13, .max_positions = 6}, scope,
                          stages);
    const models::Vit vit({.transformer = shape, .patches = 4, .patch_elements = 3, .classes = 5},
                          scope, {stages.ranks});
    return std::pair(models::generate(gpt, {1, 2}, {.tokens = 12, .context = 6}),
                     vit.forward(noise("patches", {2, 4, 3}), {vit.layout()}));
  };
  const auto [text, logits] = infer(dist::Mesh(alone()), {});
  const auto kind = GENERATE(schedule::Kind::gpipe, schedule::Kind::zb_v);
  const bool spread = GENERATE(false, true);
  for (const auto& result : on_ranks(6, [&](const dist::World& world) {
         return infer(dist::Mesh(world, {.pipeline = 3, .tensor = 2}),
                      {.ranks = placement(kind, 3), .vocabulary_parallel = spread});
       })) {
    CHECK(result.first == text);
    CHECK(error(result.second, logits) < 1e-12);
  }
}

}  // namespace vitpar::test
