// Muon and the Newton-Schulz iteration, against the singular value decomposition.

#include "vitpar/optim/muon.h"

#include <set>

#include "support/check.h"
#include "vitpar/models/gpt.h"
#include "vitpar/nn/sharded.h"
#include "vitpar/optim/sgd.h"

namespace vitpar::test {
namespace {

using optim::newton_schulz_steps;

// What the iteration does to the singular values, with no matmul of its own.
at::Tensor by_singular_values(const at::Tensor& matrices,
                              const std::vector<optim::NewtonSchulzStep>& steps) {
  auto [left, values, right] = at::linalg_svd(matrices.to(at::kDouble), /*full_matrices=*/false);
  values = values / values.norm(2, -1, /*keepdim=*/true);
  for (const auto& [a, b, c] : steps) {
    values = a * values + b * values.pow(3) + c * values.pow(5);
  }
  return (left * values.unsqueeze(-2)).matmul(right);
}

// A module with no records. Its last matrix is left out of some steps.
struct PlainLayers : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x, bool uses_last) const {
    const auto inner = (x.mm(wide).tanh().mm(tall) + bias).tanh().mm(head);
    return uses_last ? inner.mm(last) : inner;
  }

  at::Tensor wide = register_parameter("block_wide", noise("wide", {5, 70}).clone());
  at::Tensor tall = register_parameter("block_tall", noise("tall", {70, 9}) / 8);
  at::Tensor bias = register_parameter("block_bias", noise("bias", {9}).clone());
  at::Tensor head = register_parameter("head", noise("head", {9, 3}).clone());
  at::Tensor last = register_parameter("block_last", noise("last", {3, 3}).clone());
};

struct CountingMuon : optim::MuonRule {
  at::Tensor transform(const at::Tensor& matrices) const override {
    count += matrices.size(0);
    spent += static_cast<double>(matrices.size(0)) *
             flops(matrices.size(1), matrices.size(2), matrices.scalar_type());
    ++calls;
    return MuonRule::transform(matrices);
  }

  mutable int64_t count = 0, calls = 0;
  mutable double spent = 0;
  int64_t state_elements = 0;
};

// What each rank does in one step of a GPT of 4 layers.
std::vector<CountingMuon> work_of(int ranks, const dist::MeshShape& shape, int stage) {
  return on_ranks(ranks, [&](const dist::World& world) {
    const dist::Mesh mesh(world, shape);
    const models::Gpt gpt({{.layers = 4, .hidden = 32, .heads = 4}, 11, 4},
                          {.mesh = mesh, .shard_weights = stage == 3});
    const auto rule = std::make_shared<CountingMuon>();
    optim::Optimizer optimizer(gpt.named_parameters(), mesh, rule, {.zero_stage = stage});
    optimizer.zero_grad(0);
    optimizer.step();
    for (const optim::Part& part : optimizer.parts()) {
      if (&rule->rule_for(part.record) == rule.get()) {
        rule->state_elements += part.state.at(0).numel() * std::ssize(part.state);
      }
    }
    return *rule;
  });
}

}  // namespace

TEST_CASE("the Newton-Schulz iteration is its polynomial of the singular values",
          "[optim][device]") {
  const std::string set = GENERATE("simple", "quintic", "aol", "polar_express", "cans");
  const auto [rows, columns] =
      GENERATE(table<int, int>({{32, 32}, {16, 80}, {80, 16}, {20, 27}, {1, 9}, {9, 1}}));
  const auto steps = newton_schulz_steps(set, GENERATE(1, 5));
  CAPTURE(set, rows, columns, steps.size());
  // The columns' sizes fall off, as a gradient's singular values do.
  const auto x = noise("x", {3, rows, columns}) / at::arange(1, columns + 1).to(device());
  const auto expected = 3 * by_singular_values(x, steps);
  CHECK(error(optim::orthogonalize(x, steps, 3), expected) < 1e-11);
  // A vector's one singular value is 1, where the five polynomials of cans have a slope of 49,000.
  const double bound = set == "cans" && std::min(rows, columns) == 1 ? 49'000 * 0x1p-21 : 2e-4;
  CHECK(error(optim::orthogonalize(x.to(at::kFloat), steps, 3), expected) < bound);
  if (set == "simple") {
    CHECK(error(optim::orthogonalize(x.to(at::kBFloat16), steps, 3), expected) < 0.15);
  }
  CHECK(at::equal(optim::orthogonalize(x * 0, steps), x * 0));
}

TEST_CASE("each set of coefficients takes singular values towards 1", "[optim]") {
  const auto [set, count, distance] =
      GENERATE(table<std::string, int, double>({{"simple", 5, 0.33},
                                                {"quintic", 10, 0.06},
                                                {"aol", 4, 0.1},
                                                {"cans", 5, 0.15},
                                                {"polar_express", 12, 1e-9},
                                                {"deepseekv4", 14, 1e-9}}));
  CAPTURE(set);
  const auto found = optim::orthogonalize(noise("x", {2, 12, 30}), newton_schulz_steps(set, count));
  CHECK((at::linalg_svdvals(found) - 1).abs().max().item<double>() < distance);
  CHECK_THROWS_WITH(newton_schulz_steps("cubic", 5), ContainsSubstring("'cubic'"));
}

TEST_CASE("in 16 bits no set of coefficients diverges on a gradient of rank one", "[optim]") {
  const std::string set =
      GENERATE("simple", "quintic", "aol", "polar_express", "cans", "deepseekv4");
  CAPTURE(set);
  const optim::MuonRule rule(
      {.steps = newton_schulz_steps(set, 5), .scale = optim::MuonScale::shape_scaling});
  const at::ScalarType type = rule.matrix_type(at::kHalf);
  CHECK(type == (set == "cans" ? at::kFloat : at::kBFloat16));
  const auto gradients = noise("left", {50, 8, 1}) * noise("right", {50, 1, 8});
  CHECK(rule.transform(gradients.to(type)).abs().max().item<double>() < 1.5);
}

TEST_CASE("the iteration's FLOPs are the usual ones, and fewer for an oblong matrix", "[optim]") {
  const auto steps = newton_schulz_steps("quintic", 5);
  CHECK(optim::orthogonalize_flops(10, 10, at::kFloat, steps) == 30'000);
  CHECK(optim::orthogonalize_flops(40, 10, at::kBFloat16, steps) == 90'000);
  CHECK(optim::orthogonalize_flops(40, 10, at::kFloat, steps) == 60'000);
}

TEST_CASE("Muon trains a plain module under every ZeRO stage, with groups and an idle matrix",
          "[optim][device]") {
  const int stage = GENERATE(0, 1, 2, 3);
  CAPTURE(stage);
  const auto x = noise("x", {6, 5});
  const optim::MuonOptions options{.momentum = 0.8, .nesterov = true, .names = {"block_*"}};

  // With no momentum SGD is a plain step, which keeps this reference short.
  const PlainLayers expected;
  std::map<std::string, at::Tensor> momenta;
  for (int step = 0; step < 4; ++step) {
    expected.forward(x, step % 2 == 1).square().sum().backward();
    const at::NoGradGuard no_grad;
    for (const auto& item : expected.named_parameters()) {
      const at::Tensor& weight = item.value();
      const at::Tensor gradient = std::exchange(weight.mutable_grad(), {});
      if (item.key() == "head" || weight.dim() == 1) {
        weight.sub_(0.01 * (gradient + (weight.dim() == 1 ? 0 : 0.1) * weight));
      } else if (gradient.defined()) {
        auto& momentum = momenta.try_emplace(item.key(), gradient * 0).first->second;
        momentum = 0.8 * momentum + 0.2 * gradient;
        const auto update = std::sqrt(std::max(weight.size(0), weight.size(1))) *
                            by_singular_values(0.8 * momentum + 0.2 * gradient, options.steps);
        weight.sub_((item.key() == "block_tall" ? 0.005 : 0.01) * (update + 0.1 * weight));
      }
    }
  }

  const auto found = on_ranks(3, [&](const dist::World& world) {
    const dist::Mesh mesh(world);
    nn::Sharded<PlainLayers> model(
        {.mesh = mesh, .dtype = at::kDouble, .shard_weights = stage == 3});
    optim::Optimizer optimizer(
        model.named_parameters(), mesh,
        std::make_shared<optim::MuonRule>(options, std::make_shared<optim::SgdRule>(0)),
        {.lr = 0.01,
         .weight_decay = 0.1,
         .zero_stage = stage,
         .groups = {{.names = {"block_tall"}, .lr_factor = 0.5}}});
    for (int step = 0; step < 4; ++step) {
      optimizer.zero_grad();
      const auto own = x.narrow(0, int64_t{2} * world.rank(), 2);
      model.forward(own, step % 2 == 1).square().sum().backward();
      optimizer.step();
    }
    const dist::WholeWeights whole(model.parameters());
    return Tensors{model.wide.clone(), model.tall.clone(), model.bias.clone(), model.head.clone(),
                   model.last.clone()};
  });
  check_close(found[2], expected.parameters(), 1e-10);
}

TEST_CASE("each matrix has one owner, the owners share the work, and momentum stays sharded",
          "[optim]") {
  const CountingMuon alone = work_of(1, {}, 0)[0];
  CHECK(std::pair(alone.count, alone.calls) == std::pair<int64_t, int64_t>(24, 3));
  CHECK(alone.state_elements == int64_t{4} * 12 * 32 * 32);
  const auto [ranks, tensor, stage] =
      GENERATE(table<int, int, int>({{2, 1, 0}, {2, 1, 1}, {2, 1, 2}, {2, 1, 3}, {4, 2, 1}}));
  CAPTURE(ranks, tensor, stage);
  int64_t count = 0, state = 0;
  for (const CountingMuon& rank : work_of(ranks, {.tensor = tensor}, stage)) {
    CHECK(rank.spent <= 1.1 * alone.spent / ranks);
    count += rank.count;
    state += rank.state_elements;
  }
  CHECK(count == alone.count);
  CHECK(state == alone.state_elements * (stage == 0 ? ranks : 1));
}

TEST_CASE("the next round's matrices are sent before a round is transformed", "[optim]") {
  struct Watching : optim::MuonRule {
    Tensors directions(const std::vector<optim::Part>& parts) const override {
      events += "send ";
      return MuonRule::directions(parts);
    }
    at::Tensor transform(const at::Tensor& matrices) const override {
      events += "transform ";
      return MuonRule::transform(matrices);
    }
    mutable std::string events;
  };
  const models::Gpt gpt({{.layers = 1, .hidden = 8, .heads = 2}, 11, 4});
  const auto rule = std::make_shared<Watching>();
  optim::Optimizer optimizer(gpt.named_parameters(), {}, rule);
  optimizer.zero_grad();
  at::Tensor sum = at::zeros({});
  for (const at::Tensor& weight : gpt.parameters()) {
    sum = sum + weight.sum();
  }
  sum.backward();
  optimizer.step();
  CHECK(rule->events == "send send transform send transform transform ");
}

TEST_CASE("any matrices are shared out whole, within one matrix of an even share", "[optim]") {
  const int seed = GENERATE(range(0, 20));
  auto between_one_and = [&, next = uint64_t{0}](int most) mutable {
    return 1 + static_cast<int>(Random(seed, "matrices").uniform(0, next++) * most);
  };
  const optim::MuonRule rule;
  std::vector<dist::Record> records(between_one_and(60));
  double total = 0, largest = 0;
  for (int i = 0; dist::Record& record : records) {
    record = {concat("layers.", i++), {int64_t{1500} * between_one_and(3), 1500}};
    record.shape[1] *= between_one_and(3);
    total += rule.flops(record.shape[0], record.shape[1], at::kFloat);
    largest = std::max(largest, rule.flops(record.shape[0], record.shape[1], at::kFloat));
  }
  const int ranks = between_one_and(9);
  std::multiset<std::string> names;
  for (const auto& batches : optim::assign_matrices(rule, records, at::kFloat, ranks)) {
    double own = 0;
    for (const optim::MatrixBatch& batch : batches) {
      CHECK((batch.count == 1 || batch.elements() <= optim::kMatrixBatchElements));
      CHECK(std::ssize(batch.records) == batch.count);
      for (const dist::Record& record : batch.records) {
        CHECK(record.shape == std::vector{batch.rows, batch.columns});
        own += rule.flops(batch.rows, batch.columns, at::kFloat);
        names.insert(record.name);
      }
    }
    CHECK(own <= total / ranks + largest);
  }
  CHECK(names.size() == records.size());
  CHECK(std::ranges::adjacent_find(names) == names.end());
}

TEST_CASE("Muon says what it cannot train", "[optim]") {
  const auto make = [](const std::string& pattern) {
    const models::Gpt gpt({{.layers = 1, .hidden = 8, .heads = 2}, 11, 4});
    optim::Optimizer(gpt.named_parameters(), {},
                     std::make_shared<optim::MuonRule>(optim::MuonOptions{.names = {pattern}}));
  };
  CHECK_THROWS_WITH(make("blocks.*"), ContainsSubstring("finds no matrix"));
  CHECK_THROWS_WITH(make("*.query.weight"), ContainsSubstring("fused into one tensor"));
  CHECK_THROWS_WITH(optim::MuonRule({.momentum = 1}), ContainsSubstring("momentum 1"));
  CHECK_THROWS_WITH(optim::MuonRule({.type = at::kHalf}), ContainsSubstring("bf16"));
  CHECK_THROWS_WITH(
      optim::MuonRule({.steps = newton_schulz_steps("cans", 5), .type = at::kBFloat16}),
      ContainsSubstring("diverge"));
}

}  // namespace vitpar::test
