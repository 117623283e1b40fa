#include "vitpar/ops/head.h"

#include <ATen/autocast_mode.h>

#include "support/check.h"
#include "vitpar/ops/cross_entropy.h"

namespace vitpar::test {
namespace {

at::Tensor masked_targets(int64_t classes) {
  auto targets = noise("targets", {2, 5}).mul(1e7).abs().to(at::kLong).remainder(classes);
  targets[0][0] = 0;
  targets[0][1] = classes - 1;
  targets[1].narrow(0, 1, 3).fill_(ops::kIgnoreTarget);
  return targets;
}

Tensors dense_head(const at::Tensor& hidden, const at::Tensor& table, const at::Tensor& targets,
                   double smoothing = 0) {
  return with_gradients({hidden, table}, [&](const Tensors& in) {
    return at::cross_entropy_loss(at::linear(in[0], in[1]).flatten(0, 1), targets.flatten(), {},
                                  at::Reduction::Sum, ops::kIgnoreTarget, smoothing);
  });
}

}  // namespace

TEST_CASE("a head over any group is dense cross-entropy", "[ops][device]") {
  const auto [classes, ranks] =
      GENERATE(table<int64_t, int>({{2, 3}, {67, 1}, {67, 4}, {50257, 3}, {256008, 5}}));
  const auto [scale, tolerance] = GENERATE(table<double, double>({{1, 1e-12}, {1000, 1e-9}}));
  const double smoothing = GENERATE(0, 0.1);
  CAPTURE(classes, ranks, scale, smoothing);
  const auto hidden = noise("hidden", {2, 5, 6}) * scale;
  const auto whole = noise("table", {classes, 6});
  const auto targets = masked_targets(classes);
  const Tensors expected = dense_head(hidden, whole, targets, smoothing);

  for (const bool from_logits : {false, true}) {
    Tensors rows;
    for (const Tensors& result : on_ranks(ranks, [&](const dist::World& world) {
           const auto& group = world.all();
           const auto shard = ops::VocabularyShard::of(classes, group);
           // Zero rows would have logits of 0, far above most of the true ones.
           const auto padded = at::constant_pad_nd(narrow(whole, 0, shard.held), {0, 0, 0, 3});
           Tensors own = with_gradients({hidden, padded}, [&](const Tensors& in) {
             return from_logits
                        ? ops::cross_entropy_sum(at::linear(in[0], in[1]), targets,
                                                 {shard, group, smoothing})
                        : ops::head_loss_sum(
                              in[0], in[1], targets,
                              {.classes = shard, .label_smoothing = smoothing, .padded = true},
                              group);
           });
           if (from_logits) {
             group.all_reduce(own[1]).wait();
           }
           return own;
         })) {
      check_close({result[0], result[1]}, {expected[0], expected[1]}, tolerance);
      rows.push_back(result[2].slice(0, 0, -3));
      CHECK(result[2].slice(0, -3).eq(0).all().item<bool>());
    }
    CHECK(error(at::cat(rows), expected[2]) <= tolerance);
  }
}

TEST_CASE("the z-loss is the squared logarithm of the denominator, also with no target at all",
          "[ops][device]") {
  const auto targets =
      GENERATE(false, true) ? masked_targets(67) : masked_targets(67).fill_(ops::kIgnoreTarget);
  const Tensors inputs{noise("hidden", {2, 5, 6}), noise("table", {67, 6})};
  const Tensors expected = with_gradients(inputs, [&](const Tensors& in) {
    const auto logits = at::linear(in[0], in[1]).flatten(0, 1);
    const auto squares = logits.logsumexp(1).square() * targets.flatten().ge(0);
    return 0.3 * squares.sum() + at::cross_entropy_loss(logits, targets.flatten(), {},
                                                        at::Reduction::Sum, ops::kIgnoreTarget,
                                                        0.1);
  });
  const auto results = on_ranks(2, [&](const dist::World& world) {
    const auto shard = ops::VocabularyShard::of(67, world.all());
    return with_gradients({inputs[0], narrow(inputs[1], 0, shard.held)}, [&](const Tensors& in) {
      return ops::head_loss_sum(in[0], in[1], targets,
                                {.classes = shard, .label_smoothing = 0.1, .z_loss = 0.3},
                                world.all());
    });
  });
  const Tensors actual{results[1][0], results[1][1], at::cat({results[0][2], results[1][2]})};
  for (size_t i = 0; i < expected.size(); ++i) {
    CHECK(at::allclose(actual[i], expected[i], 1e-12, 1e-12));
  }
}

TEST_CASE("a zeroed head gives the logarithm of the vocabulary", "[ops][device]") {
  const int64_t classes = GENERATE(67, 50257, 256008);
  for (const double loss : on_ranks(3, [&](const dist::World& world) {
         const auto shard = ops::VocabularyShard::of(classes, world.all());
         const auto hidden = noise("hidden", {2, 5, 4});
         const auto zeros = at::zeros({round_up(shard.held.size(), 128), 4}, hidden.options());
         return ops::head_loss_sum(hidden, zeros, masked_targets(classes),
                                   {.classes = shard, .padded = true}, world.all())
             .item<double>();
       })) {
    CHECK_THAT(loss / 7, WithinRel(std::log(classes), 1e-14));
  }
}

TEST_CASE("in bf16 the head's gradients stay exact where it is all but sure", "[ops][device]") {
  const auto table = noise("table", {300, 64}, at::kBFloat16);
  const auto targets = masked_targets(300);
  const auto hidden = (at::embedding(table, targets.clamp_min(0)) / 4).to(at::kBFloat16);
  const Tensors expected = dense_head(hidden.to(at::kDouble), table.to(at::kDouble), targets);
  const Tensors actual = with_gradients({hidden, table}, [&](const Tensors& in) {
    return ops::head_loss_sum(in[0], in[1], targets, {{300}});
  });
  REQUIRE(expected[0].item<double>() < 0.5);
  check_close(actual, expected, 0.05);
}

TEST_CASE("under autocast the head computes in the type of its input", "[ops]") {
  const auto hidden = noise("hidden", {2, 5, 6}, at::kBFloat16).cpu();
  const auto table = noise("table", {9, 6}, at::kFloat).cpu();
  const auto targets = masked_targets(9).cpu();
  for (const auto type : {at::kFloat, at::kBFloat16}) {
    const Tensors leaves{leaf(hidden.to(type)), leaf(table)};
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const auto loss = ops::head_loss_sum(leaves[0], leaves[1], targets, {{9}});
    at::autocast::set_autocast_enabled(at::kCPU, false);
    loss.backward(output_gradient({}, at::kFloat).cpu());
    check_close({loss, leaves[0].grad(), leaves[1].grad()},
                dense_head(hidden.to(device(), at::kDouble), table.to(device(), at::kDouble),
                           targets.to(device())),
                type == at::kFloat ? 1e-5 : 0.03);
  }
}

TEST_CASE("the head defers its weight's gradient, and names what is wrong", "[ops]") {
  const auto hidden = leaf(noise("hidden", {2, 5, 6}));
  const auto table = leaf(noise("table", {9, 6}));
  const auto targets = masked_targets(9);
  const auto queue = std::make_shared<dist::DeferredWork>();
  const auto loss = ops::head_loss_sum(hidden, table, targets, {{9}}, {}, queue);
  loss.backward(output_gradient({}, at::kDouble), /*retain_graph=*/true);
  CHECK((hidden.grad().defined() && !table.grad().defined()));
  queue->run();
  CHECK(error(table.grad(), dense_head(hidden, table, targets)[2]) < 1e-12);

  CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("one backward"));
  CHECK_THROWS_WITH(ops::head_loss_sum(hidden, table, targets, {{20, {8, 17}}}),
                    ContainsSubstring("each class once"));
  CHECK_THROWS_WITH(ops::head_loss_sum(hidden, table, targets, {{10}}),
                    ContainsSubstring("pass only their rows"));
  CHECK_THROWS_WITH(ops::head_loss_sum(hidden, table, targets[0], {{9}}),
                    ContainsSubstring("target for each row"));
  CHECK_THROWS_WITH(run_ranks(2,
                              [&](const dist::World& world) {
                                ops::head_loss_sum(hidden, table, targets, {{9}}, world.all());
                              }),
                    ContainsSubstring("each class once"));
}

}  // namespace vitpar::test
