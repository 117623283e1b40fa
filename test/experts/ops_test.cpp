#include "support/check.h"
#include "vitpar/ops/dispatch.h"
#include "vitpar/ops/routing.h"

namespace vitpar::test {
namespace {

double tolerance_of(at::ScalarType type) {
  return type == at::kDouble ? 1e-13 : type == at::kFloat ? 1e-5 : 1e-2;
}

// Values that every type holds exactly.
at::Tensor coarse_noise(std::string_view name, at::IntArrayRef shape, at::ScalarType type) {
  return noise(name, shape, at::kBFloat16).to(type);
}

at::Tensor drawn_choices(int64_t tokens, int64_t experts, int64_t top_k) {
  return noise("choices", {tokens, experts}).argsort(int64_t{1}).narrow(1, 0, top_k);
}

}  // namespace

TEST_CASE("the best experts are those of a stable sort, however many scores tie",
          "[experts][device]") {
  const auto [experts, top_k] =
      GENERATE(table<int64_t, int64_t>({{1, 1}, {8, 2}, {8, 8}, {64, 8}}));
  const auto type = GENERATE(at::kFloat, at::kDouble);
  const auto scores = noise("scores", {3, 200, experts}, type).mul(2).round();
  const auto expected = scores.cpu().argsort(/*stable=*/true, -1, /*descending=*/true);
  CHECK(ops::top_k_indices(scores, top_k).cpu().equal(expected.narrow(-1, 0, top_k)));

  // An overflow in fp16 must end in a skipped step, and not in a wild index.
  const auto chosen = ops::top_k_indices(scores.masked_fill(scores.gt(0), NAN), top_k);
  CHECK(at::one_hot(chosen, experts).sum(-2).max().item<int64_t>() == 1);
}

TEST_CASE("a permutation sorts tokens by expert, and adds their rows up again",
          "[experts][device]") {
  const auto [tokens, experts, top_k, width] = GENERATE(table<int64_t, int64_t, int64_t, int64_t>(
      {{1, 4, 1, 5}, {37, 5, 3, 43}, {4, 64, 2, 256}, {300, 8, 8, 17}, {0, 3, 1, 8}}));
  const auto type = GENERATE(at::kDouble, at::kFloat, at::kBFloat16, at::kHalf);
  CAPTURE(tokens, experts, top_k, width, type);
  const auto choices = drawn_choices(tokens, experts, top_k);
  const ops::Permutation permutation(choices, experts);
  CHECK(permutation.sizes().equal(at::bincount(choices.flatten(), {}, experts)));

  const auto order = choices.flatten().argsort(/*stable=*/true, 0);
  const auto token_of_row = order.div(top_k, "floor");
  const auto inputs = [&, count = tokens, k = top_k, columns = width](at::ScalarType own) {
    return Tensors{coarse_noise("x", {count, columns}, own),
                   coarse_noise("rows", {count * k, columns}, own),
                   coarse_noise("gates", {count, k}, accumulation_type(own))};
  };
  const auto actual = with_gradients(inputs(type), [&](const Tensors& in) {
    return at::cat({permutation.spread(in[0]), permutation.combine(in[1], in[2])});
  });
  const auto expected = with_gradients(inputs(at::kDouble), [&](const Tensors& in) {
    const auto weighted = in[1] * in[2].flatten().index({order}).unsqueeze(1);
    return at::cat(
        {in[0].index({token_of_row}), at::zeros_like(in[0]).index_add(0, token_of_row, weighted)});
  });
  check_close(actual, expected, tolerance_of(type));
}

TEST_CASE("each way of a grouped linear layer equals a linear layer for each group",
          "[experts][device]") {
  using Sizes = std::vector<int64_t>;
  const Sizes sizes = GENERATE(Sizes{5}, Sizes{0, 70, 0, 1, 133, 0}, Sizes{0, 0},
                               Sizes{9, 11, 3, 17, 12, 0, 8, 10, 14, 7, 9, 13});
  const auto way = GENERATE(std::optional<ops::Grouping>(), ops::Grouping::each,
                            ops::Grouping::padded, ops::Grouping::grouped);
  const auto type = GENERATE(at::kDouble, at::kFloat, at::kBFloat16);
  if (way == ops::Grouping::grouped && type == at::kDouble) {
    return;  // LibTorch has no such kernel
  }
  CAPTURE(sizes, way ? static_cast<int>(*way) : -1, type);
  const int64_t count = std::ssize(sizes), rows = std::reduce(sizes.begin(), sizes.end());
  const auto inputs = [&](at::ScalarType own) {
    return Tensors{coarse_noise("x", {rows, 24}, own),
                   coarse_noise("weights", {count * 16, 24}, own),
                   coarse_noise("bias", {count * 16}, own)};
  };
  const ops::Groups groups(at::tensor(sizes).to(device()), way);
  const auto actual = with_gradients(inputs(type), [&](const Tensors& in) {
    return ops::grouped_linear(in[0], in[1], in[2], groups);
  });
  const auto expected = with_gradients(inputs(at::kDouble), [&](const Tensors& in) {
    Tensors outputs = in[0].split_with_sizes(sizes);
    for (int64_t i = 0; i < count; ++i) {
      outputs[i] = at::linear(outputs[i], in[1].chunk(count)[i], in[2].chunk(count)[i]);
    }
    return at::cat(outputs);
  });
  check_close(actual, expected, tolerance_of(type));
}

TEST_CASE("a grouped linear layer refuses groups that do not fit", "[experts]") {
  const ops::Groups groups(at::tensor({2, 3}, at::kLong));
  CHECK_THROWS_WITH(ops::grouped_linear(at::zeros({6, 4}), at::zeros({8, 4}), {}, groups),
                    ContainsSubstring("do not add up to the input's 6 rows"));
  CHECK_THROWS_WITH(ops::grouped_linear(at::zeros({5, 4}), at::zeros({7, 4}), {}, groups),
                    ContainsSubstring("does not fit 2 weights"));
}

TEST_CASE("the router's losses leave padding out, and an even router's balance loss is 1",
          "[experts][device]") {
  const dist::Mesh mesh(alone());
  const ops::RouterOptions options{.scores = GENERATE(ops::Scores::softmax, ops::Scores::sigmoid),
                                   .z_loss = 1};
  const auto losses_of = [&](const at::Tensor& logits, const at::Tensor& lengths = {}) {
    const auto [balance, z, loads] =
        ops::router_losses(logits, ops::route(logits, {}, options), options,
                           {.layout = {mesh, {.tokens = logits.size(1)}}, .lengths = lengths});
    return at::cat({at::stack({balance, z}), loads});
  };
  const auto logits = noise("logits", {3, 9, 4});
  const auto apart =
      losses_of(logits[0].unsqueeze(0)) + losses_of(logits[1].slice(0, 0, 4).unsqueeze(0));
  CHECK(error(losses_of(logits, at::tensor({9, 4, 0}, at::kLong)), apart) < 1e-14);

  const ops::RouterOptions all{.top_k = 4};
  const auto tracked = leaf(logits);
  const ops::Microbatch whole{.layout = {mesh, {.tokens = 9}}};
  CHECK_FALSE(ops::router_losses(tracked, ops::route(tracked, {}, all), all, whole)
                  .balance.requires_grad());

  // Token t prefers the experts t and t + 1.
  const auto own = at::eye(4, logits.options());
  CHECK_THAT(losses_of((2 * own + own.roll(1, 1)).unsqueeze(0))[0].item<double>(),
             WithinRel(1, 1e-14));
}

}  // namespace vitpar::test
