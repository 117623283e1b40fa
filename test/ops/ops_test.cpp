#include "support/check.h"
#include "vitpar/ops/cross_entropy.h"
#include "vitpar/ops/embedding.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/norm.h"
#include "vitpar/ops/positions.h"

namespace vitpar::test {
namespace {

using Function = std::function<at::Tensor(const Tensors&)>;

// Ours equals ATen's in fp64, and in bf16 is within a few roundings of fp64 on the same values.
void check_operation(const Tensors& inputs, const Function& ours, const Function& reference) {
  check_close(with_gradients(inputs, ours), with_gradients(inputs, reference), 1e-12);
  Tensors narrow_inputs;
  Tensors widened;
  for (const auto& input : inputs) {
    widened.push_back(narrow_inputs.emplace_back(input.to(at::kBFloat16)).to(at::kDouble));
  }
  check_close(with_gradients(narrow_inputs, ours), with_gradients(widened, reference), 0x1p-8);
}

at::Tensor some_ids(at::IntArrayRef shape, int64_t limit) {
  return noise("ids", shape).mul(1e6).abs().to(at::kLong).remainder(limit);
}

}  // namespace

TEST_CASE("linear", "[ops][device]") {
  check_operation(
      {noise("x", {3, 5, 7}), noise("w", {9, 7}), noise("b", {9})},
      [](const Tensors& in) { return ops::linear(in[0], in[1], in[2]); },
      [](const Tensors& in) { return at::linear(in[0], in[1], in[2]); });
  // A vector, a weight that is computed, and an output that is changed in place.
  check_operation(
      {noise("x", {7}), noise("w", {7, 9})},
      [](const Tensors& in) { return ops::linear(in[0], in[1].t()).relu_(); },
      [](const Tensors& in) { return at::linear(in[0], in[1].t()).relu(); });
  CHECK_THROWS_WITH(ops::linear(at::zeros({2, 3}), at::zeros({4, 5})), ContainsSubstring("[4, 5]"));
}

TEST_CASE("a deferred weight gradient is computed only when its queue runs", "[ops][device]") {
  const auto x = leaf(noise("x", {4, 3}));
  const auto weight = leaf(noise("w", {2, 3}));
  const auto queue = std::make_shared<dist::DeferredWork>();
  ops::linear(x, weight, {}, {.deferred = queue}).sum().backward();
  CHECK(error(x.grad(), weight.sum(0).expand({4, 3})) < 1e-14);
  CHECK_FALSE(weight.grad().defined());
  queue->run();
  CHECK(error(weight.grad(), x.sum(0).expand({2, 3})) < 1e-14);
  CHECK(queue->empty());
}

TEST_CASE("norms keep their sums over many rows wide", "[ops][device]") {
  const Tensors inputs{noise("x", {8, 512, 33}) + 3, noise("w", {33}), noise("b", {33})};
  check_operation(
      inputs, [](const Tensors& in) { return ops::layer_norm(in[0], in[1], in[2], 1e-5); },
      [](const Tensors& in) { return at::layer_norm(in[0], {33}, in[1], in[2], 1e-5); });
  check_operation(
      {inputs[0], inputs[1]},
      [](const Tensors& in) { return ops::layer_norm(in[0], in[1], {}, 0.1); },
      [](const Tensors& in) { return at::layer_norm(in[0], {33}, in[1], {}, 0.1); });
  check_operation(
      {inputs[0], inputs[1]}, [](const Tensors& in) { return ops::rms_norm(in[0], in[1], 0.1); },
      [](const Tensors& in) {
        return in[0] / (in[0].square().mean(-1, true) + 0.1).sqrt() * in[1];
      });
}

TEST_CASE("embedding", "[ops][device]") {
  const auto ids = some_ids({3, 4}, 11);
  check_operation(
      {noise("table", {16, 5})},
      [&](const Tensors& in) { return ops::embedding(in[0], ids, {11}); },
      [&](const Tensors& in) { return at::embedding(in[0], ids); });
  CHECK_THROWS(ops::embedding(at::zeros({16, 5}), at::full({1}, 11, at::kLong), {11}));
}

TEST_CASE("cross-entropy leaves out padding and ignored targets", "[ops][device]") {
  const int64_t classes = GENERATE(67, 50257);
  const double scale = GENERATE(1, 1000);
  const auto targets = some_ids({2, 7}, classes);
  targets[1].narrow(0, 2, 3).fill_(ops::kIgnoreTarget);
  check_operation(
      {noise("logits", {2, 7, classes + 5}) * scale},
      [&](const Tensors& in) {
        return ops::cross_entropy_sum(in[0], targets, {.classes = ops::VocabularyShard{classes}});
      },
      [&](const Tensors& in) {
        return at::cross_entropy_loss(in[0].narrow(2, 0, classes).flatten(0, 1), targets.flatten(),
                                      {}, at::Reduction::Sum);
      });
}

TEST_CASE("cross-entropy leaves its logits alone, and takes masked classes", "[ops][device]") {
  const auto logits = noise("logits", {6, 9});
  logits.select(1, 0).fill_(-INFINITY);
  const auto before = logits.clone();
  const auto targets = some_ids({6}, 8) + 1;
  CHECK(error(ops::cross_entropy_sum(logits, targets),
              at::cross_entropy_loss(logits, targets, {}, at::Reduction::Sum)) < 1e-14);
  CHECK(at::equal(logits, before));
}

TEST_CASE("rotary embedding turns each pair by its angle, far out in bf16 too", "[ops][device]") {
  const auto positions = at::tensor({0, 1, 256, 257, 4095}, at::kLong).to(device());
  check_operation(
      {noise("x", {2, 5, 3, 10})},
      [&](const Tensors& in) { return ops::Rotary(positions, 6, 100, in[0].scalar_type())(in[0]); },
      [&](const Tensors& in) {
        const auto rates = at::tensor({1.0, std::pow(100, -1 / 3.0), std::pow(100, -2 / 3.0)});
        const auto angles = (positions.unsqueeze(1) * rates.to(device())).unsqueeze(1);
        const auto turned = at::complex(in[0].slice(3, 0, 3), in[0].slice(3, 3, 6)) *
                            at::polar(at::ones_like(angles), angles);
        return at::cat({at::real(turned), at::imag(turned), in[0].slice(3, 6)}, 3);
      });
}

TEST_CASE("the sinusoid interleaves sines and cosines", "[ops]") {
  const auto table = ops::sinusoid(at::tensor({70'001}, at::kLong), 5, at::kDouble);
  const auto angle = [](int pair) { return 70'001 * std::pow(10000, -2 * pair / 5.0); };
  CHECK(error(table[0], at::tensor({std::sin(angle(0)), std::cos(angle(0)), std::sin(angle(1)),
                                    std::cos(angle(1)), std::sin(angle(2))})) < 1e-11);
}

}  // namespace vitpar::test
