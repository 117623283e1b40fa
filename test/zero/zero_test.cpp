#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <map>

#include "data/token_files.h"
#include "support/check.h"
#include "support/models.h"
#include "support/promise.h"
#include "support/scratch.h"
#include "vitpar/config/command.h"
#include "vitpar/nn/sharded.h"
#include "vitpar/train/verify.h"

namespace vitpar::test {
namespace {

// It knows nothing of vitpar.
struct PlainBlock : torch::nn::Module {
  PlainBlock(int index, int rank)
      : weight(register_parameter("weight", noise(concat("weight", index, rank), {20, 20}) / 4)),
        gain(register_parameter("gain", noise(concat("gain", index, rank), {20}))),
        frozen(register_parameter("frozen", noise(concat("frozen", index, rank), {20}), false)) {}

  at::Tensor forward(const at::Tensor& x, double mix) const {
    return mix * x + (at::linear(x, weight) * gain + frozen).tanh();
  }

  at::Tensor weight, gain, frozen;
};

struct PlainStack : torch::nn::Module {
  explicit PlainStack(const nn::Scope& scope)
      : outside(register_parameter("outside", noise("outside", {20}))) {
    for (int i = 0; i < 4; ++i) {
      blocks.push_back(register_module(
          std::to_string(i),
          std::make_shared<nn::Sharded<PlainBlock>>(scope, i, scope.mesh.world().rank())));
    }
  }

  int whole_blocks() const {
    return static_cast<int>(std::ranges::count_if(
        blocks, [](const auto& block) { return block->weight.is_contiguous(); }));
  }

  std::vector<std::shared_ptr<nn::Sharded<PlainBlock>>> blocks;
  at::Tensor outside;
  int most_whole = 0;

  // Not in the order of their registration, and one of them twice.
  at::Tensor loss_sum(at::Tensor x) {
    for (const int i : {0, 1, 3, 2, 1}) {
      x = blocks[i]->forward(x, 0.5);
      x.register_hook([this](const at::Tensor& /*gradient*/) {
        most_whole = std::max(most_whole, whole_blocks());
      });
    }
    return (x * outside).square().sum();
  }
};

std::map<std::string, int> llama_operations(const std::string& flags) {
  return count_operations(kLlama + " --train-iters 3 --num-layers 4 --micro-batch-size 2 " + flags,
                          2);
}

}  // namespace

TEST_CASE("every ZeRO stage gives the same run, in every precision", "[zero][device]") {
  const Model model = GENERATE(kModels[0], kModels[3]);
  const std::string precision = GENERATE("--fp64", "", "--bf16", "--fp16");
  for (int stage = 0; stage <= 3; ++stage) {
    const auto zero = concat("--zero-stage ", stage);
    check_promise(model.program, model.flags, precision, 2, zero + " --micro-batch-size 2");
    check_promise(model.program, model.flags, precision, 3, zero + " --ddp-bucket-size 3000");
    check_promise(model.program, model.flags, precision, 4, zero);
    if (stage > 0) {
      check_promise(model.program, model.flags, precision, 4, zero + " --mics-shard-size 2");
    }
  }
}

TEST_CASE("Muon gives the same run in every precision", "[zero][device]") {
  const Model model = GENERATE(kModels[1], kModels[3]);
  const std::string precision = GENERATE("--fp64", "", "--bf16", "--fp16");
  const std::string muon = model.flags + " --optimizer muon --muon-extra-scale-factor 0.2";
  check_promise(model.program, muon, precision, 3, "--zero-stage 2 --ddp-bucket-size 3000");
  check_promise(model.program, muon, precision, 4, "--tensor-model-parallel-size 2");
}

TEST_CASE("ZeRO 2 and 3 work under every schedule, with a tied table", "[zero]") {
  const auto kind = GENERATE(from_range(schedule::all_kinds));
  const int turn = static_cast<int>(kind) % 2;
  const auto layout = concat(
      "--pipeline-model-parallel-size 2 --micro-batch-size 2 --pipeline-schedule ", name_of(kind));
  check_promise(Program::gpt, kGpt2, "--fp64", 4, concat(layout, " --zero-stage ", 2 + turn));
  check_promise(Program::gpt, kGpt2, "--fp64", 4,
                concat(layout, " --enable-vocab-parallel --zero-stage ", 3 - turn));
}

TEST_CASE("under ZeRO 3 a schedule's timing changes no bit", "[zero]") {
  const auto weights = [](const char* kind) {
    return record_run(
               Program::gpt,
               words(kGpt2 +
                     " --train-iters 3 --deterministic-mode --micro-batch-size 1 --zero-stage 3"
                     " --pipeline-model-parallel-size 2 --pipeline-schedule " +
                     kind),
               4)
        .final;
  };
  const auto expected = weights("v-min");
  for (const auto& [name, weight] : weights("zb-v")) {
    CAPTURE(name);
    CHECK(at::equal(weight, expected.at(name)));
  }
}

TEST_CASE("under ZeRO 3 evaluation takes ranks that run out of samples", "[zero]") {
  check_promise(Program::vit, kVit + " --img-h 2 --img-w 6 --eval-iters -1", "--fp64",
                3,  // 256 samples
                "--zero-stage 3 --micro-batch-size 1", 3);
}

TEST_CASE("stages 0 and 1 reduce once in a step, and 2 and 3 after each microbatch", "[zero]") {
  CHECK(llama_operations("")["gradient all_reduce"] == 1);
  auto counts = llama_operations("--zero-stage 1");
  CHECK((counts["shard reduce_scatter"] == 1 && counts["shard all_gather"] == 1));
  counts = llama_operations("--zero-stage 2");
  CHECK((counts["shard reduce_scatter"] == 3 && counts["shard all_gather"] == 1));
  // 3 microbatches, 4 blocks, 2 tables, and the final norm, which stays whole.
  counts = llama_operations("--zero-stage 3");
  CHECK(counts["shard reduce_scatter"] == 3 * (4 + 2 + 1));
  CHECK(counts["weight shard all_gather"] == 3 * (2 * 4 + 2));
  CHECK(counts["shard all_gather"] == 1);
  CHECK(llama_operations("--zero-stage 3 --recompute-granularity full") == counts);
}

TEST_CASE("ZeRO 3 takes a plain module with a line per block", "[zero][device]") {
  const auto train = [](const dist::World& world) {
    PlainStack model({.mesh = dist::Mesh(world), .dtype = at::kDouble, .shard_weights = true});
    const int at_start = model.whole_blocks();
    optim::AdamW optimizer(model.named_parameters(), dist::Mesh(world),
                           {.lr = 0.01, .clip = 1, .zero_stage = 3});
    for (int step = 0; step < 4; ++step) {
      optimizer.zero_grad(2);
      for (const auto& part :
           noise(concat("x", step), {12, 20}).chunk(world.size())[world.rank()].chunk(2)) {
        model.loss_sum(part).backward();
      }
      optimizer.step();
    }
    bool unreadable = false;
    try {
      model.blocks[0]->weight.sum();
    } catch (const c10::Error& error) {
      unreadable =
          std::string_view(error.what()).find("outside its block") != std::string_view::npos;
    }
    Tensors weights;
    {
      const dist::WholeWeights whole(model.parameters());
      for (const auto& parameter : model.parameters()) {
        weights.push_back(parameter.detach());  // and they stay readable
      }
    }
    return std::tuple(weights, at_start, model.most_whole, unreadable);
  };
  const Tensors expected = std::get<0>(train(alone()));
  for (const auto& [weights, at_start, most_whole, unreadable] : on_ranks(3, train)) {
    check_close(weights, expected, 1e-12);
    CHECK(at_start == 0);
    CHECK(most_whole < 4);
    CHECK(unreadable);
  }
}

TEST_CASE("sharded weights take loads and writes, and reading them costs no precision",
          "[zero][device]") {
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  const auto train = [&](const dist::World& world) {
    const dist::Mesh mesh(world);
    PlainStack model({.mesh = mesh, .dtype = type, .shard_weights = true});
    optim::AdamW optimizer(model.named_parameters(), mesh,
                           {.lr = 1e-3, .weight_decay = 0, .zero_stage = 3});
    const auto& first = *model.blocks[0];
    const auto step = [&] {
      optimizer.zero_grad();
      model.blocks[0]
          ->forward(at::ones({1, 20}, first.weight.options()) / 1000, 0)
          .sum()
          .backward();
      optimizer.step();
    };
    step();
    first.weight.set_data(at::ones({20, 20}, first.weight.options()));  // as torch::load does
    {
      const dist::WholeWeights whole(model.parameters());
      first.gain.detach().fill_(3);
      first.frozen.fill_(0);
    }
    for (int i = 0; i < 100; ++i) {  // each too small for bf16
      step();
      const dist::WholeWeights reading(model.parameters());
    }
    const dist::WholeWeights whole(model.parameters());
    return Tensors{first.weight.detach(), first.gain.detach(), first.frozen + 1};
  };
  const Tensors expected = train(alone());
  CHECK_THAT(expected[0].mean().item<double>(), WithinAbs(0.9, 0.02));
  for (const Tensors& weights : on_ranks(2, train)) {
    check_close(weights, expected, 0.01);
  }
}

TEST_CASE("a sharded block may return a view of a weight, and keeps its integer buffers",
          "[zero]") {
  struct Table : torch::nn::Module {
    at::Tensor rows = register_parameter("rows", at::ones({4, 3}));
    at::Tensor indices = register_buffer("indices", at::tensor({1001, 1002}, at::kLong));
    at::Tensor forward() const { return rows.narrow(0, 0, 2); }
  };
  for (const Tensors& results : on_ranks(2, [](const dist::World& world) {
         nn::Sharded<Table> table(
             {.mesh = dist::Mesh(world), .dtype = at::kBFloat16, .shard_weights = true});
         return Tensors{table.forward(), table.indices};
       })) {
    check_close(results, {at::ones({2, 3}), at::tensor({1001, 1002})}, 0);
  }
}

TEST_CASE("weights and optimizer must agree on sharding", "[zero]") {
  const auto check = [](bool shard, int stage, const char* message) {
    CHECK_THROWS_WITH(run_ranks(2,
                                [&](const dist::World& world) {
                                  const dist::Mesh mesh(world);
                                  const nn::Sharded<torch::nn::LinearImpl> layer(
                                      {.mesh = mesh, .shard_weights = shard}, 3, 3);
                                  const optim::AdamW optimizer(layer.named_parameters(), mesh,
                                                               {.zero_stage = stage});
                                }),
                      ContainsSubstring(message));
  };
  check(true, 2, "only an Optimizer with zero_stage 3");
  check(false, 3, "needs sharded weights");
  check(false, 4, "no ZeRO stage 4");
}

TEST_CASE("an infinity on one rank makes all skip the step, at every stage", "[zero][device]") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto train = [&](const dist::World& world, bool plant) {
    const dist::Mesh mesh(world);
    PlainStack model({.mesh = mesh, .dtype = at::kHalf, .shard_weights = stage == 3});
    optim::AdamW optimizer(model.named_parameters(), mesh,
                           {.zero_stage = stage,
                            .loss_scale = optim::LossScaleOptions{.initial = 4, .hysteresis = 1}});
    std::vector<bool> skipped;
    for (int step = 0; step < (plant ? 3 : 2); ++step) {
      optimizer.zero_grad();
      const bool bad = plant && step == 1 && world.rank() == 1;
      const auto x = noise(concat("x", world.rank()), {2, 20}, at::kHalf);
      (model.loss_sum(x) * optimizer.loss_scale() * (bad ? INFINITY : 1)).backward();
      skipped.push_back(optimizer.step().skipped);
    }
    Tensors weights;
    for (const auto& part : optimizer.parts()) {
      weights.push_back(part.weights);
    }
    return std::tuple(skipped, optimizer.loss_scale(), at::cat(weights));
  };
  const auto clean = on_ranks(3, [&](const dist::World& world) { return train(world, false); });
  const auto planted = on_ranks(3, [&](const dist::World& world) { return train(world, true); });
  for (int rank = 0; rank < 3; ++rank) {
    const auto& [skipped, scale, weights] = planted[rank];
    CHECK(skipped == std::vector{false, true, false});
    CHECK(scale == 2);
    CHECK(error(weights, std::get<2>(clean[rank])) < 1e-6);  // a step moves them by 1e-3
  }
}

TEST_CASE("a skipped step leaves nothing for a foreign optimizer to apply", "[zero]") {
  const auto weight = leaf(at::ones({2}));
  optim::Gradients gradients({{"weight", weight}}, dist::Mesh(),
                             {.loss_scale = optim::LossScaleOptions{}});
  torch::optim::SGD sgd({weight}, 1.0);
  for (const double slope : {double{INFINITY}, 0.25}) {
    gradients.clear();
    (weight.sum() * slope * gradients.loss_scale()).backward();
    CHECK(gradients.finish().skipped == std::isinf(slope));
    sgd.step();
  }
  CHECK(at::equal(weight, at::full({2}, 0.75)));
}

TEST_CASE("the loss scale follows Megatron-LM's rules", "[zero]") {
  optim::LossScale scale({.initial = 8, .minimum = 2, .window = 2});
  std::vector<double> values;
  for (const int overflowed : {1, 0, 1, 0, 0, 1, 1, 1}) {
    scale.update(overflowed == 1);
    values.push_back(scale.value());
  }
  CHECK(values == std::vector<double>{8, 8, 4, 4, 8, 8, 4, 2});
  CHECK_THROWS_WITH(scale.update(true), ContainsSubstring("least loss scale, 2"));

  optim::LossScale fixed({.initial = 0.5, .dynamic = false, .window = 1, .hysteresis = 1});
  fixed.update(true);
  fixed.update(false);
  CHECK(fixed.value() == 0.5);
}

TEST_CASE("the trainer skips until the scale fits, and its learning rate waits", "[zero]") {
  const auto settings =
      config::parse(
          Program::gpt,
          words(kGpt2 + " --train-iters 30 --fp16 --initial-loss-scale 1e9 --zero-stage 2"))
          .settings;
  for (const auto& steps : on_ranks(2, [&](const dist::World& world) {
         BuiltInTrainer trainer(settings, world);
         std::vector<train::StepRecord> records(30);
         std::ranges::generate(records, [&] { return trainer.step(); });
         return records;
       })) {
    const auto first = std::ranges::find(steps, false, &train::StepRecord::skipped);
    REQUIRE((first - steps.begin() > 2 && first + 1 < steps.end()));
    CHECK(first->loss_scale == std::ldexp(1e9, 1 - static_cast<int>(first - steps.begin())));
    CHECK((first->lr == 0 && first[1].lr > 0 && std::isfinite(first->grad_norm)));
  }
}

TEST_CASE("--verify-layout passes a sound layout, and names where an unsound one differs",
          "[zero]") {
  const auto verify = [](const std::string& flags, const std::string& on_last_rank = "") {
    return on_ranks(4, [&](const dist::World& world) {
      const auto all = concat(kGpt2, " --train-iters 50 --verify-layout 3 --bf16 ", flags, " ",
                              world.rank() == 3 ? on_last_rank : "");
      return train::verify_layout(tasks::gpt_recipe("GPT"),
                                  config::parse(Program::gpt, words(all)).settings, world);
    });
  };
  for (const char* layout :
       {"--zero-stage 3 --tensor-model-parallel-size 2",
        "--pipeline-model-parallel-size 2 --context-parallel-size 2 --zero-stage 1"}) {
    const auto verdicts = verify(layout);
    CHECK((verdicts[0].kept && verdicts[3].kept));
    CHECK_THAT(verdicts[0].report,
               ContainsSubstring("over 3 iterations") && !ContainsSubstring("BEYOND"));
  }
  // The last rank's tokens are too many to hash, and differ where the fingerprint does not look.
  const Scratch scratch;
  constexpr int64_t kProbeDistance = 33'000;
  std::string ids(1024 * kProbeDistance, 'a');
  const auto write_tokens = [&](const std::string& name) {
    scratch.write(name + ".idx", data::checks::index_bytes({std::ssize(ids)}, 1, 1));
    return " --data-path " + scratch.write(name + ".bin", ids).string();
  };
  const std::string same = write_tokens("same");
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = i % kProbeDistance < 256 ? 'a' : 'b';
  }
  const auto verdicts =
      verify("--pipeline-model-parallel-size 4 --mock-data=false --vocab-size 256 --split 1" + same,
             write_tokens("other"));
  CHECK((!verdicts[0].kept && !verdicts[3].kept));
  CHECK_THAT(verdicts[0].report, ContainsSubstring("(BEYOND 1e-09) in "));
  CHECK_THROWS_WITH(verify("--hidden-size 65536 --num-layers 1000"),
                    ContainsSubstring("--num-layers, --hidden-size"));
}

}  // namespace vitpar::test
