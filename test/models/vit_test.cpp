// What a ViT has for fields and for pre-training, against plain computations.

#include "support/check.h"
#include "vitpar/models/mae.h"
#include "vitpar/models/patchify.h"
#include "vitpar/nn/costs.h"

namespace vitpar::test {
namespace {

const nn::TransformerOptions kTwoBlocks{.layers = 2, .hidden = 16, .heads = 2, .init_std = 0.25};

nn::Scope exact_scope() { return {dist::Mesh(alone()), 1, at::kDouble}; }

models::MaeOptions small_mae() {
  return {
      .encoder = {.transformer = kTwoBlocks, .patches = 12, .patch_elements = 3, .grid = {3, 4}},
      .decoder = {.layers = 3, .hidden = 8, .heads = 2, .init_std = 0.25}};
}

}  // namespace

TEST_CASE("patches that reach past a volume are padded, and come back without it", "[models]") {
  const auto volume = noise("volume", {2, 3, 5, 4, 2}).cpu();
  const PatchGrid grid({3, 5, 4}, {2, 3, 4});
  const auto patches = models::to_patches(volume, grid.patch, 7);
  REQUIRE(patches.sizes() == at::IntArrayRef{2, 4, 48});
  for (int64_t patch = 0; patch < 4; ++patch) {
    const int64_t z = patch / 2 * 2, y = patch % 2 * 3;
    const auto inside = volume.slice(1, z, z + 2).slice(2, y, y + 3);
    const auto expected = at::full({2, 2, 3, 4, 2}, 7, volume.options());
    expected.slice(1, 0, inside.size(1)).slice(2, 0, inside.size(2)).copy_(inside);
    CHECK(at::equal(patches.select(1, patch), expected.flatten(1)));
  }
  CHECK(at::equal(models::from_patches(patches, grid), volume));
  const auto image = volume.select(1, 0);
  CHECK(at::equal(models::from_patches(models::to_patches(image, 3), {{5, 4}, 3}), image));
}

TEST_CASE("axial positions follow each token's coordinates", "[models][device]") {
  const ops::TokenGrid grid{{2, 3, 4}, 1};
  const auto positions = at::arange(25).to(device());
  // 14 channels leave each axis 2 pairs, and 2 channels over.
  const auto angles = at::zeros({25, 3, 2}, at::kDouble);
  const auto waves = at::zeros({25, 14}, at::kDouble);
  for (int64_t patch = 0; patch < 24; ++patch) {
    for (int64_t axis = 0; const auto place : {patch % 4, patch / 4 % 3, patch / 12}) {
      const auto x = static_cast<double>(place);
      angles[patch + 1][axis].copy_(at::tensor({x, x / 10}, at::kDouble));
      waves[patch + 1]
          .narrow(0, 4 * axis++, 4)
          .copy_(at::tensor({std::sin(x), std::sin(x / 100), std::cos(x), std::cos(x / 100)},
                            at::kDouble));
    }
  }
  CHECK(error(ops::axial_angles(positions, grid, 14, 100), angles.flatten(1)) < 1e-14);
  CHECK(error(ops::axial_sinusoid(positions, grid, 14, at::kDouble), waves) < 1e-14);
  CHECK_THROWS_WITH(ops::axial_angles(positions, grid, 4, 100), ContainsSubstring("got 4"));
}

TEST_CASE("under rope, a ViT sees only how its patches lie to each other", "[models][device]") {
  models::VitOptions options{kTwoBlocks, 3, 2, 5, models::Pooling::mean};
  options.transformer.positions = nn::Positions::rotary;
  options.grid = {4, 4};
  const models::Vit vit(options, exact_scope());
  const auto logits_at = [&](const std::vector<int64_t>& places) {
    return vit.forward(noise("patches", {1, 3, 2}),
                       {.layout = vit.layout(), .positions = at::tensor(places).unsqueeze(0)});
  };
  CHECK(error(logits_at({9, 10, 13}), logits_at({0, 1, 4})) < 1e-13);
  // The same steps along the sequence, but the second patch is in the next row.
  CHECK(error(logits_at({3, 4, 7}), logits_at({0, 1, 4})) > 1e-3);
}

TEST_CASE("cls-mean pooling puts the class token beside the patches' mean", "[models][device]") {
  const auto hidden = noise("hidden", {2, 5, 3});
  const auto pooled = on_ranks(4, [&](const dist::World& world) {
    const dist::SequenceLayout layout(dist::Mesh(world, {.ring = 2, .ulysses = 2}), {.tokens = 5});
    return nn::pool(layout.shard(hidden), nn::Pooling::class_and_mean,
                    {.layout = layout, .lengths = at::tensor({5, 3}, at::kLong)});
  })[3];
  CHECK(error(pooled[0], at::cat({hidden[0][0], hidden[0].slice(0, 1).mean(0)})) < 1e-14);
  CHECK(error(pooled[1], at::cat({hidden[1][0], hidden[1].slice(0, 1, 3).mean(0)})) < 1e-14);
}

TEST_CASE("stochastic depth drops whole samples, more often in later blocks", "[models][device]") {
  const nn::TransformerOptions options{.layers = 4, .hidden = 2, .heads = 1, .drop_path = 0.6};
  const dist::SequenceLayout layout(dist::Mesh(alone()), {.tokens = 1});
  const auto bias = at::ones({2}, exact_scope().options());
  // Returns what each sample's branch, 2 + 1, is multiplied by.
  const auto factors = [&](const std::string& name, int64_t block, Span samples,
                           bool training = true) {
    nn::Scope scope = exact_scope() / name;
    scope.place = {.kind = nn::Place::layer, .index = block};
    nn::BranchScale scale(scope, options);
    scale.train(training);
    const auto value = 2 * bias.expand({samples.size(), 1, 2});
    return scale.forward({{value, bias}}, {layout, 1, samples.begin}).output.sum().flatten(1) / 3;
  };
  for (const int64_t block : {0, 1, 3}) {
    const double rate = 0.2 * static_cast<double>(block);
    const auto drawn = factors("a", block, {0, 4000});
    CHECK_THAT(drawn.eq(0).to(at::kDouble).mean().item<double>(), WithinAbs(rate, 0.03));
    CHECK(error(drawn, drawn.slice(1, 1).ne(0).to(at::kDouble).expand_as(drawn) / (1 - rate)) <
          1e-14);
  }
  const auto last = factors("a", 3, {0, 64});
  CHECK(at::equal(factors("a", 3, {40, 64}), last.slice(0, 40)));
  CHECK(!at::equal(factors("b", 3, {0, 64}), last));
  CHECK(factors("a", 3, {0, 64}, false).eq(1).all().item<bool>());
}

TEST_CASE("layer scale is as good as smaller output layers", "[models][device]") {
  const auto outputs = [](std::optional<double> layer_scale, double output_std, double bias) {
    auto options = kTwoBlocks;
    options.layer_scale = layer_scale;
    options.output_init_std = output_std;
    const nn::Transformer blocks(exact_scope(), options);
    for (const auto& item : blocks.named_parameters()) {
      if (item.key().ends_with("output.bias") || item.key().ends_with("down.bias")) {
        item.value().data().copy_(bias * noise("bias", {16}));
      }
    }
    return blocks.forward(noise("x", {2, 3, 16}), {{dist::Mesh(alone()), {.tokens = 3}}});
  };
  CHECK(error(outputs(0.25, 0.5, 1), outputs({}, 0.125, 0.25)) < 1e-13);
  CHECK(error(outputs(0.25, 0.5, 1), outputs({}, 0.125, 1)) > 1e-3);
}

TEST_CASE("a masked autoencoder sees a fair draw of patches, and no others", "[models][device]") {
  const models::Mae mae(small_mae(), exact_scope());
  const auto visible = models::draw_visible(small_mae(), 4000, {mae.layout(), 1, 0});
  REQUIRE(visible.sizes() == at::IntArrayRef{4000, 3});
  CHECK(visible.diff().gt(0).all().item<bool>());
  CHECK((visible.flatten().bincount() - 1000).abs().max().item<int64_t>() < 110);
  CHECK(at::equal(models::draw_visible(small_mae(), 9, {mae.layout(), 1, 70}),
                  visible.slice(0, 70, 79)));
  CHECK(!at::equal(models::draw_visible(small_mae(), 9, {mae.layout(), 2, 70}),
                   visible.slice(0, 70, 79)));

  const auto two = visible.slice(0, 0, 2);
  const auto patches = noise("patches", {2, 12, 3});
  const auto painted = mae.forward(0, patches, two, {mae.layout()});
  const auto hidden = mae.hidden_patches(two);
  CHECK(!hidden.cpu().gather(1, two).any().item<bool>());
  const auto with_changed = [&](const at::Tensor& which) {
    return mae.forward(0, patches + which.unsqueeze(2), two, {mae.layout()});
  };
  CHECK(at::equal(with_changed(hidden), painted));
  CHECK(error(with_changed(~hidden), painted) > 1e-3);

  CHECK_THROWS_WITH(run_ranks(5,
                              [](const dist::World& world) {
                                models::Mae(small_mae(), {dist::Mesh(world, {.ring = 5})});
                              }),
                    ContainsSubstring("leaves the encoder 4 tokens"));
}

TEST_CASE("a pipeline cuts a chain of transformers as one stack", "[models]") {
  using Counts = std::vector<int64_t>;
  const nn::Stages stages{.ranks = {0, 1, 1, 0}, .layers = {0, 3, 2, 1}};
  CHECK(stages.layers_of(4, {.after = 2}) == Counts{0, 3, 1, 0});
  CHECK(stages.layers_of(2, {.before = 4}) == Counts{0, 0, 1, 1});
  CHECK(stages.layers_of(1, {2, 3}) == Counts{0, 1, 0, 0});
  CHECK(Counts{stages.stage_of(0, 6), stages.stage_of(3, 6), stages.stage_of(5, 6)} ==
        Counts{1, 2, 3});

  // The encoder's 4 tokens pass 2 blocks of width 16, and all 13 pass 3 blocks of width 8.
  const nn::Costs costs(nn::inventory_of(
      [](const nn::Scope& scope) { return models::Mae(small_mae(), scope).layout(); }));
  const auto block = [](double tokens, double width) {
    return tokens * (24 * width * width + 4 * tokens * width);
  };
  const auto parts = costs.by_stage({.ranks = {0, 1, 2}, .layers = {1, 2, 2}}).stages;
  CHECK(parts[0].forward == 2 * 3 * 3 * 16 + block(4, 16));
  CHECK(parts[1].forward == block(4, 16) + 2 * 4 * 16 * 8 + block(13, 8));
  CHECK(parts[2].forward == 2 * block(13, 8) + 2 * 12 * 8 * 3);
}

}  // namespace vitpar::test
