#include "support/check.h"
#include "vitpar/models/generate.h"
#include "vitpar/models/patchify.h"
#include "vitpar/models/vit.h"
#include "vitpar/nn/costs.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/schedule/generate.h"
#include "vitpar/schedule/simulate.h"

namespace vitpar::test {
namespace {

const nn::TransformerOptions kSmall{.layers = 2, .hidden = 16, .heads = 2, .init_std = 0.2};

nn::Scope fp64_scope() { return {dist::Mesh(alone()), 1, at::kDouble}; }

at::Tensor tokens_of(const std::vector<int64_t>& ids) {
  return at::tensor(ids).unsqueeze(0).to(device());
}

}  // namespace

namespace {

nn::Costs costs_of(const models::GptOptions& options, int64_t tokens) {
  return nn::Costs(nn::inventory_of(
      [&](const nn::Scope& scope) { return models::Gpt(options, scope).layout(tokens); }));
}

}  // namespace

TEST_CASE("a GPT's token sees only those before it", "[models][device]") {
  auto options = kSmall;
  options.positions =
      GENERATE(nn::Positions::learned, nn::Positions::sinusoidal, nn::Positions::rotary);
  options.layers = 1;  // a second could tell the order from the mask alone
  const models::Gpt gpt({options, 11, 8}, fp64_scope());
  const auto logits = [&](const std::vector<int64_t>& ids) {
    return gpt.forward(tokens_of(ids), {gpt.layout(4)})[0];
  };
  const auto base = logits({1, 2, 3, 4});
  CHECK(base.size(1) == 11);
  CHECK(error(logits({1, 2, 3, 9}).slice(0, 0, 3), base.slice(0, 0, 3)) < 1e-14);
  CHECK(error(logits({2, 1, 3, 4})[3], base[3]) > 1e-3);
}

TEST_CASE("padding the vocabulary changes no loss, and evaluation drops nothing",
          "[models][device]") {
  auto options = kSmall;
  const auto loss = [&](int64_t multiple, bool training) {
    models::Gpt gpt({options, 11, 4, true, multiple}, fp64_scope());
    gpt.train(training);
    return gpt.loss_sum(tokens_of({1, 2, 3, 4}), tokens_of({2, 3, 4, 10}), {gpt.layout(4), 1, 0})
        .item<double>();
  };
  const double plain = loss(1, true);
  CHECK_THAT(loss(128, true), WithinRel(plain, 1e-14));
  options.*GENERATE(&nn::TransformerOptions::embedding_dropout,
                    &nn::TransformerOptions::hidden_dropout,
                    &nn::TransformerOptions::attention_dropout) = 0.5;
  CHECK(loss(1, false) == plain);
  CHECK(std::abs(loss(1, true) - plain) > 1e-3);
}

TEST_CASE("initial weights have Megatron-LM's deviations", "[models]") {
  const models::Gpt gpt({{.layers = 8, .hidden = 128, .heads = 2}, 300, 8, false});
  for (const auto& item : gpt.named_parameters()) {
    for (const auto& piece : dist::pieces(item.key(), item.value())) {
      const auto& name = piece.record.name;
      const auto values = piece.of(item.value());
      CAPTURE(name);
      if (values.dim() == 1) {
        CHECK(values.eq(name.ends_with("norm.weight") ? 1 : 0).all().item<bool>());
      } else {
        const bool is_output = name.ends_with("output.weight") || name.ends_with("down.weight");
        CHECK_THAT(values.std().item<double>(), WithinRel(is_output ? 0.005 : 0.02, 0.08));
      }
    }
  }
}

TEST_CASE("a GPT that has learnt a cycle generates it, beyond its context", "[models][device]") {
  const auto shape = GENERATE(dist::MeshShape{},
                              dist::MeshShape{.ring = 2, .tensor = 2, .sequence_parallel = true});
  const auto samples = on_ranks(shape.ring * shape.tensor, [&](const dist::World& world) {
    const dist::Mesh mesh(world, shape);
    models::Gpt gpt({kSmall, 5, 6}, {mesh, 1, at::kDouble});
    optim::AdamW optimizer(gpt.named_parameters(), mesh, {.lr = 0.02});
    const auto layout = gpt.layout(6);
    const auto text = (at::arange(7) + at::arange(5).unsqueeze(1)).remainder(5).to(device());
    for (int step = 0; step < 60; ++step) {
      optimizer.zero_grad();
      gpt.loss_sum(layout.shard(text.slice(1, 0, 6)), layout.shard(text.slice(1, 1)), {layout})
          .backward();
      optimizer.step();
    }
    gpt.eval();
    return models::generate(gpt, {3}, {.tokens = 9, .context = 6, .temperature = 0.3});
  });
  CHECK(samples == std::vector(samples.size(), std::vector<int64_t>{4, 0, 1, 2, 3, 4, 0, 1, 2}));
}

TEST_CASE("packed documents are as good as separate ones", "[models][device]") {
  auto options = kSmall;
  options.positions =
      GENERATE(nn::Positions::learned, nn::Positions::sinusoidal, nn::Positions::rotary);
  const auto text = tokens_of({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 3, 1, 4, 1, 5, 9});
  const models::Gpt gpt({options, 11, 16}, fp64_scope());
  const auto apart = at::cat({gpt.forward(text.slice(1, 0, 5), {gpt.layout(5)}),
                              gpt.forward(text.slice(1, 5), {gpt.layout(11)})},
                             1);

  const auto logits = on_ranks(8, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.ring = 2, .ulysses = 2, .tensor = 2, .sequence_parallel = true});
    const models::Gpt spread({options, 11, 16}, {mesh, 1, at::kDouble});
    const auto layout = spread.layout(16);
    const auto run = [&](bool isolate, bool reset) {
      return layout.gather(spread.forward(
          layout.shard(text), {.layout = layout,
                               .documents = at::arange(16).ge(5).to(at::kLong).unsqueeze(0),
                               .isolate_documents = isolate,
                               .reset_positions = reset}));
    };
    return Tensors{run(true, true), run(false, true), run(false, false)};
  })[7];
  CHECK(error(logits[0], apart) < 1e-12);
  CHECK(error(logits[1], apart) > 1e-3);
  CHECK(error(logits[1], logits[2]) > 1e-3);
  CHECK(error(logits[2], gpt.forward(text, {gpt.layout(16)})) < 1e-12);
}

TEST_CASE("a padded ViT sample is as good as a shorter one", "[models][device]") {
  models::VitOptions options{kSmall, 4, 3, 5,
                             GENERATE(models::Pooling::class_token, models::Pooling::mean)};
  options.transformer.positions = nn::Positions::sinusoidal;
  const auto patches = noise("patches", {2, 9, 3});
  const models::Vit shorter(options, fp64_scope());
  const auto expected = shorter.forward(patches.slice(1, 0, 4), {shorter.layout()});

  options.patches = 9;
  const auto logits = on_ranks(4, [&](const dist::World& world) {
    const models::Vit vit(options, {dist::Mesh(world, {.ring = 2, .ulysses = 2}), 1, at::kDouble});
    const auto lengths = at::tensor({options.tokens(), shorter.layout().tokens()});
    return vit.forward(vit.shard(patches), {.layout = vit.layout(), .lengths = lengths});
  });
  CHECK(error(logits[3][1], expected[1]) < 1e-12);
  CHECK(error(logits[3][0], expected[0]) > 1e-3);
}

TEST_CASE("patches are row-major and channel-last", "[models]") {
  const auto volume = at::arange(2 * 4 * 2 * 6).view({1, 2, 4, 2, 6});
  const auto patches = models::patchify(volume, 2);
  REQUIRE(patches.sizes() == at::IntArrayRef{1, 6, 16});
  // Patch 4 is the second along the depth and the second along the width.
  const auto box = volume[0].slice(1, 2, 4).slice(3, 2, 4);
  CHECK(at::equal(patches[0][4], box.permute({1, 2, 3, 0}).flatten()));
  CHECK(models::patchify(volume.select(2, 0), 2).sizes() == at::IntArrayRef{1, 3, 8});
  CHECK_THROWS_WITH(models::patchify(volume, {2, 2}), ContainsSubstring("have 3 axes"));
}

TEST_CASE("FLOP counts match the published ones", "[models]") {
  // GPT-2 124M: 6 for each of its 123.5 million matrix weights, and 57 million for attention.
  const models::GptOptions gpt2{{.layers = 12, .hidden = 768, .heads = 12}, 50257, 1024};
  CHECK_THAT(costs_of(gpt2, 1024).training_flops() / 1024, WithinRel(797.8e6, 1e-3));
  // ViT-B/16 at 224 pixels: 17.56 billion multiply-adds forward, 116 million of them for patches.
  const models::VitOptions vit{gpt2.transformer, 196, 768, 1000};
  CHECK_THAT(nn::Costs(nn::inventory_of([&](const nn::Scope& scope) {
               return models::Vit(vit, scope).layout();
             })).training_flops(),
             WithinRel(6 * 17.56e9 - 2 * 116e6, 1e-3));
}

TEST_CASE("shapes that cannot work are refused with their values", "[models]") {
  auto options = kSmall;
  options.heads = 3;
  CHECK_THROWS_WITH(models::Gpt({options, 11, 4}), ContainsSubstring("3 heads do not divide"));
  const models::Gpt gpt({kSmall, 11, 4});
  CHECK_THROWS_WITH(gpt.forward(at::zeros({1, 5}, at::kLong), {gpt.layout(5)}),
                    ContainsSubstring("longer than the 4 learned positions"));
}

// The shape of Table 5 in arXiv 2411.05288.
TEST_CASE("by FLOP counts, only vocabulary parallelism keeps a pipeline's efficiency", "[models]") {
  const auto efficiency = [](int64_t vocabulary, schedule::Vocabulary variant) {
    const models::GptOptions gpt{.transformer = {.layers = 32, .hidden = 3072, .heads = 24},
                                 .vocab_size = vocabulary};
    const auto costs = costs_of(gpt, 2048).by_stage({{0, 1, 2, 3, 4, 5, 6, 7}}, variant);
    const schedule::Request request{
        .ranks = 8, .microbatches = 128, .costs = costs, .vocabulary = variant};
    const double makespan =
        simulate(generate(schedule::Kind::one_f_one_b, request), costs).makespan;
    return 128 * costs_of(gpt, 2048).training_flops() / 8 / makespan;
  };
  using enum schedule::Vocabulary;
  CHECK(efficiency(262'144, none) <= 0.6 * efficiency(32'768, none));
  for (const int64_t vocabulary : {65'536, 131'072, 262'144}) {
    CHECK_THAT(efficiency(vocabulary, one_barrier),
               WithinRel(efficiency(32'768, one_barrier), 0.03));
  }
  for (const auto variant : {two_barriers, one_barrier, interlaced}) {
    CHECK(efficiency(32'768, variant) > 0.9);
  }
}

}  // namespace vitpar::test
