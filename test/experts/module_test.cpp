#include "support/check.h"
#include "vitpar/nn/expert_mlp.h"
#include "vitpar/nn/routers.h"
#include "vitpar/optim/gradients.h"

namespace vitpar::test {
namespace {

constexpr int64_t kSamples = 4, kTokens = 6, kHidden = 8;

nn::TransformerOptions mixture_options(const nn::ExpertOptions& experts) {
  return {.layers = 1, .hidden = kHidden, .heads = 1, .init_std = 0.5, .experts = experts};
}

// One layer of experts, with nothing around it.
struct LoneMixture {
  LoneMixture(const dist::Mesh& on, const nn::ExpertOptions& experts,
              at::ScalarType type = at::kDouble)
      : mesh(on),
        mlp({.mesh = mesh, .dtype = type, .path = "mlp"}, mixture_options(experts)),
        dtype(type) {}

  // Returns the output for this rank's samples.
  at::Tensor run() const {
    const Span own = split(kSamples, mesh.data().size(), mesh.data().rank());
    const auto x = narrow(noise("x", {kSamples, kTokens, kHidden}, dtype), 0, own);
    return mlp.forward(leaf(x), {.layout = {mesh, {.tokens = kTokens}}}).output.sum();
  }

  dist::Mesh mesh;
  nn::ExpertMlp mlp;
  at::ScalarType dtype;
};

struct MixtureStep {
  double loss = 0, norm = 0;
  nn::RouterReport report;
  std::map<std::string, at::Tensor> gradients;
  int64_t expert_elements = 0;
};

// A router of zeros ties everywhere, so it sends each token to the first experts.
MixtureStep step_mixture(const dist::Mesh& mesh, const nn::ExpertOptions& experts, bool ties) {
  const LoneMixture model(mesh, experts);
  const auto parameters = model.mlp.named_parameters();
  if (ties) {
    parameters["router.weight"].detach().zero_();
  }
  optim::Gradients gradients(parameters, mesh);
  nn::Routers routers(model.mlp, mesh);
  routers.begin_step(kSamples);
  const auto loss = model.run().square().sum();
  loss.backward();
  const auto result = gradients.finish(loss, {}, routers.tallies());
  MixtureStep step{result.loss, result.grad_norm, routers.end_step(result.tallies).at(0)};
  for (const auto& item : parameters) {
    for (const dist::Piece& piece : dist::pieces(item.key(), item.value())) {
      step.gradients[piece.record.name] = piece.of(item.value().grad());
    }
    step.expert_elements +=
        dist::placement_of(item.value()) == dist::Placement::expert ? item->numel() : 0;
  }
  return step;
}

}  // namespace

TEST_CASE("a layer of experts works alone, with a share of them on each rank",
          "[experts][device]") {
  const bool ties = GENERATE(false, true);
  const int spread = GENERATE(2, 4);
  CAPTURE(ties, spread);
  const nn::ExpertOptions experts{
      .count = 8,
      .router = {
          .top_k = 1, .scores = ops::Scores::softmax_of_all, .balance_loss = 3, .z_loss = 2}};
  const MixtureStep expected = step_mixture(dist::Mesh(alone()), experts, ties);
  CHECK(expected.report.name == "mlp.router");
  CHECK((expected.report.loads == std::vector<double>{8, 0, 0, 0, 0, 0, 0, 0}) == ties);
  CHECK(expected.gradients.at("mlp.experts.7.down.weight").any().item<bool>() ==
        (expected.report.loads[7] > 0));

  for (const MixtureStep& step : on_ranks(4, [&](const dist::World& world) {
         return step_mixture(dist::Mesh(world, {.expert = spread}), experts, ties);
       })) {
    CHECK(step.expert_elements * spread == expected.expert_elements);
    CHECK_THAT(step.loss, WithinRel(expected.loss, 1e-13));
    CHECK_THAT(step.norm, WithinRel(expected.norm, 1e-13));
    CHECK(step.report.loads == expected.report.loads);
    CHECK_THAT(step.report.balance_loss.value(),
               WithinRel(expected.report.balance_loss.value(), 1e-13));
    CHECK_THAT(step.report.z_loss.value(), WithinRel(expected.report.z_loss.value(), 1e-13));
    for (const auto& [name, gradient] : step.gradients) {
      CAPTURE(name);
      CHECK(error(gradient, expected.gradients.at(name)) < 1e-13);
    }
  }
}

TEST_CASE("a router does not train without its losses in silence", "[experts][device]") {
  const dist::Mesh mesh(alone());
  LoneMixture model(mesh, {.count = 4});
  CHECK_THROWS_WITH(model.run(), ContainsSubstring("nn::Routers"));
  CHECK_NOTHROW(LoneMixture(mesh, {.count = 4, .router = {.balance_loss = 0}}).run());
  model.mlp.eval();
  CHECK_NOTHROW(model.run());
}

TEST_CASE("the bias moves towards even loads in fp32, and only after an update",
          "[experts][device]") {
  const dist::Mesh mesh(alone());
  const LoneMixture model(
      mesh, {.count = 4, .router = {.scores = ops::Scores::sigmoid, .bias_update_rate = 1e-3}},
      at::kBFloat16);
  model.mlp.named_parameters()["router.weight"].detach().zero_();
  const auto bias = model.mlp.named_buffers()["router.bias"].fill_(1);
  nn::Routers routers(model.mlp, mesh);
  for (const bool updates : {false, true}) {
    routers.begin_step(kSamples);
    model.run();
    routers.end_step(routers.tallies(), updates);
  }
  CHECK(error(bias, at::tensor({0.999, 0.999, 1.001, 1.001})) < 1e-7);
}

TEST_CASE("the shared expert runs while the tokens travel, in both passes", "[experts][device]") {
  // With two tensor ranks, the shared expert shows as an all-reduce.
  const auto logs = on_ranks(4, [](const dist::World& world) {
    const auto log = std::make_shared<std::string>();
    const auto observer = [log](dist::Operation& operation) {
      *log += operation.group == "expert" ? "(" : operation.group == "tensor" ? "t" : "";
      if (operation.group == "expert") {
        operation.on_wait.emplace_back([log](bool ends) { *log += ends ? ")" : ""; });
      }
    };
    const LoneMixture model(dist::Mesh(world.observed(observer), {.tensor = 2, .expert = 2}),
                            {.count = 4, .router = {.balance_loss = 0}, .shared_hidden = 6});
    const auto output = model.run();
    *log += " ";
    output.sum().backward();
    return *log;
  });
  // Forward sends the numbers of rows, the rows and the results. Backward sends their gradients.
  CHECK(logs[0] == "()(t)()t ()(t)t");
}

}  // namespace vitpar::test
