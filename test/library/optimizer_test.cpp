// Update rules, parameter groups, and checkpoints of whole modules.

#include <ATen/record_function.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "support/check.h"
#include "support/ranks.h"
#include "support/scratch.h"
#include "vitpar/vitpar.h"

namespace vitpar::test {
namespace {

struct ThreeLayers : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) const {
    return (x.mm(first).tanh().mm(middle) + bias).tanh().mm(last);
  }

  at::Tensor first = register_parameter("first", noise("first", {5, 70}).clone());
  at::Tensor middle = register_parameter("middle", noise("middle", {70, 9}) / 8);
  at::Tensor bias = register_parameter("bias", noise("bias", {9}).clone());
  at::Tensor last = register_parameter("last", noise("last", {9, 3}).clone());
};

// A tiny GPT beside a module that has buffers.
struct WithBuffers : torch::nn::Module {
  explicit WithBuffers(const nn::Scope& scope)
      : gpt(register_module(
            "gpt", std::make_shared<models::Gpt>(
                       models::GptOptions{{.layers = 2, .hidden = 8, .heads = 2}, 11, 4}, scope))),
        norm(scope.last_stage().add<torch::nn::BatchNorm1dImpl>(*this, "norm", 3)),
        everywhere(register_buffer(
            "everywhere", at::full({2}, static_cast<double>(scope.seed), scope.options()))) {
    if (norm) {
      norm->running_mean.fill_(static_cast<double>(scope.seed));
    }
  }

  std::shared_ptr<models::Gpt> gpt;
  std::shared_ptr<torch::nn::BatchNorm1dImpl> norm;
  at::Tensor everywhere;
};

}  // namespace

TEST_CASE("both rules follow torch::optim with parameter groups, under every ZeRO stage",
          "[library]") {
  const bool is_sgd = GENERATE(false, true);
  const int stage = GENERATE(0, 1, 2, 3);
  CAPTURE(is_sgd, stage);
  const auto x = noise("x", {6, 5});

  const ThreeLayers expected;
  std::vector<std::unique_ptr<torch::optim::Optimizer>> references;
  for (const auto& [weight, lr, decay] : {std::tuple(expected.middle, 0.01, 0.1),
                                          {expected.bias, 0.005, 0.3},
                                          {expected.last, 0.005, 0.3}}) {
    if (is_sgd) {
      references.push_back(std::make_unique<torch::optim::SGD>(
          Tensors{weight}, torch::optim::SGDOptions(lr).momentum(0.8).weight_decay(decay)));
    } else {
      references.push_back(std::make_unique<torch::optim::AdamW>(
          Tensors{weight}, torch::optim::AdamWOptions(lr).weight_decay(decay)));
    }
  }
  for (int step = 0; step < 5; ++step) {
    expected.forward(x).square().sum().backward();
    for (const auto& reference : references) {
      reference->step();
      reference->zero_grad();
    }
  }

  const auto found = on_ranks(3, [&](const dist::World& world) {
    const dist::Mesh mesh(world);
    nn::Sharded<ThreeLayers> model(
        {.mesh = mesh, .dtype = at::kDouble, .shard_weights = stage == 3});
    const auto rule =
        is_sgd ? std::shared_ptr<optim::UpdateRule>(std::make_shared<optim::SgdRule>(0.8))
               : std::make_shared<optim::AdamWRule>();
    optim::Optimizer optimizer(
        model.named_parameters(), mesh, rule,
        {.lr = 0.01,
         .weight_decay = 0.1,
         .zero_stage = stage,
         .groups = {{.names = {"fir*"}, .frozen = true},
                    {.names = {"bias", "last"}, .lr_factor = 0.5, .weight_decay = 0.3}}});
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      model.forward(x.narrow(0, int64_t{2} * world.rank(), 2)).square().sum().backward();
      optimizer.step();
    }
    const dist::WholeWeights whole(model.parameters());
    return Tensors{model.first.clone(), model.middle.clone(), model.bias.clone(),
                   model.last.clone()};
  });
  check_close(found[2], expected.parameters(), 1e-12);
}

TEST_CASE("a parameter group must name parameters, and whole tensors", "[library]") {
  const models::Gpt gpt({{.layers = 1, .hidden = 8, .heads = 2}, 11, 4});
  const auto make = [&](const char* pattern) {
    optim::AdamW(gpt.named_parameters(), {}, {.groups = {{.names = {pattern}}}});
  };
  CHECK_THROWS_WITH(make("embeding.*"), ContainsSubstring("names no parameter"));
  CHECK_THROWS_WITH(make("*.query.weight"), ContainsSubstring("fused into one tensor"));
}

TEST_CASE("a module is saved whole, and loads under another layout", "[library]") {
  const bool has_optimizer = GENERATE(false, true);
  const Scratch scratch;
  const optim::AdamWOptions options{
      .groups = {{.names = {"transformer.layers.0.*", "embedding.*"}, .frozen = true}}};
  run_ranks(8, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.pipeline = 2, .tensor = 2});
    const WithBuffers model({.mesh = mesh, .seed = 7, .shard_weights = true, .stages = {{0, 1}}});
    checkpoint::Saver saver({scratch.path()}, world.all());
    if (has_optimizer) {
      auto sharded = options;
      sharded.zero_stage = 3;
      optim::AdamW optimizer(model.named_parameters(), mesh, sharded);
      saver.save(model, optimizer, {.iteration = 1});
    } else {
      saver.save(model, mesh, {.iteration = 1});
    }
    saver.wait();
  });
  const dist::Mesh mesh(alone());
  const WithBuffers expected({.mesh = mesh, .seed = 7}), loaded({.mesh = mesh, .seed = 8});
  if (has_optimizer) {
    optim::AdamW optimizer(loaded.named_parameters(), mesh, options);
    checkpoint::Checkpoint(scratch.path()).restore(loaded, optimizer);
    optim::Optimizer other(expected.named_parameters(), mesh, std::make_shared<optim::SgdRule>());
    CHECK_THROWS_WITH(checkpoint::Checkpoint(scratch.path()).restore(other),
                      ContainsSubstring("optimizer adam, not sgd"));
  } else {
    checkpoint::Checkpoint(scratch.path()).restore(loaded);
  }
  check_close(loaded.parameters(), expected.parameters(), 0);
  check_close(loaded.buffers(), expected.buffers(), 0);
}

TEST_CASE("weights that data ranks have cut by hand are refused", "[library]") {
  CHECK_THROWS_WITH(run_ranks(2,
                              [](const dist::World& world) {
                                optim::AdamW({{"rows", leaf(noise("rows", {3 + world.rank(), 4}))}},
                                             dist::Mesh(world));
                              }),
                    ContainsSubstring("They must be replicas"));
}

TEST_CASE("a block's last residual add runs in the next block's norm", "[library]") {
  if (!ops::has_kernels(device())) {
    SKIP("this device has no fused kernels");
  }
  static thread_local int launches = 0;
  const auto counter =
      at::addThreadLocalCallback(at::RecordFunctionCallback([](const at::RecordFunction& call) {
        launches += std::string_view(call.name()) == "vitpar::add_and_norm" ? 1 : 0;
        return std::unique_ptr<at::ObserverContext>();
      }));
  const dist::Mesh mesh(alone());
  const nn::Transformer blocks({.mesh = mesh}, {.layers = 3, .hidden = 16, .heads = 2});
  blocks.forward(0, noise("x", {2, 4, 16}, at::kFloat), {{mesh, {.tokens = 4}}});
  at::removeCallback(counter);
  CHECK(launches == 2 * 3 + 1);  // one for each norm
}

}  // namespace vitpar::test
