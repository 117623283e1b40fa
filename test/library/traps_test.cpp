// Ways of calling the library that look right, and that must either be right or be refused.

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include "support/check.h"
#include "support/ranks.h"
#include "support/scratch.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/models/vit.h"
#include "vitpar/nn/sharded.h"
#include "vitpar/ops/head.h"

namespace vitpar::test {
namespace {

optim::NamedParameters leaves(std::initializer_list<const char*> names) {
  optim::NamedParameters parameters;
  for (const char* name : names) {
    parameters.insert(name, leaf(noise(name, {6, 50})));
  }
  return parameters;
}

// Computes a side loss after its output, and from a weight.
struct WithSideLoss : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    auto y = x.mm(weight.t()).tanh();
    side = x.mm(weight.t()).square().sum();
    return y;
  }

  at::Tensor weight = register_parameter("weight", noise("weight", {4, 4}).clone());
  at::Tensor side;
};

}  // namespace

TEST_CASE("dropout refuses to repeat its masks", "[library][traps]") {
  const dist::SequenceLayout layout(dist::Mesh(alone()), {.tokens = 4});
  const auto x = noise("x", {2, 4, 8});
  const nn::Dropout dropout(nn::Scope{} / "dropout", 0.5);
  CHECK_THROWS_WITH(dropout.forward(x, {.layout = layout, .seed = 1}),
                    ContainsSubstring("first_sample"));
  CHECK_THROWS_WITH(dropout.forward(x, {.layout = layout, .first_sample = 0}),
                    ContainsSubstring("seed"));
  const auto q = x.unsqueeze(1);
  CHECK_THROWS_WITH(attention::attend(q, q, q, {.layout = layout, .seed = 1, .first_sample = 0},
                                      {.dropout = 0.5}),
                    ContainsSubstring("site"));
}

TEST_CASE("LibTorch's dropout has the right gradient under recomputation", "[library][traps]") {
  torch::nn::Dropout dropout(0.5);
  const auto results = [&](bool recomputes) {
    at::manual_seed(3);
    const auto x = leaf(noise("x", {40}));
    const auto function = [&](const at::Tensor& in) { return dropout(in).square(); };
    const auto y = recomputes ? dist::recompute(function, x, {}) : function(x);
    const auto between = at::rand({4}, x.options());
    y.sum().backward();
    return Tensors{y, x.grad(), between, at::rand({4}, x.options())};
  };
  check_close(results(true), results(false), 0);
}

TEST_CASE("a checkpoint of an optimizer holds the frozen weights", "[library][traps]") {
  const Scratch scratch;
  run_ranks(2, [&](const dist::World& world) {
    auto parameters = leaves({"trained", "frozen"});
    parameters["frozen"].requires_grad_(false);
    optim::AdamW optimizer(parameters, dist::Mesh(world), {.zero_stage = 1});
    checkpoint::Saver saver({scratch.path()}, world.all());
    saver.save(optimizer, {.iteration = 1});
    saver.wait();
  });
  auto parameters = leaves({"trained", "frozen"});
  parameters["frozen"].requires_grad_(false).zero_();
  optim::AdamW optimizer(parameters, dist::Mesh(alone()));
  checkpoint::Checkpoint(scratch.path()).restore(optimizer);
  CHECK(parameters["frozen"].equal(noise("frozen", {6, 50})));
}

TEST_CASE("a weight with no record is not overwritten on tensor ranks", "[library][traps]") {
  CHECK_THROWS_WITH(run_ranks(2,
                              [](const dist::World& world) {
                                const auto own = leaves({world.rank() == 0 ? "top" : "bottom"});
                                optim::AdamW({{"rows", own.front().value()}},
                                             dist::Mesh(world, {.tensor = 2}));
                              }),
                    ContainsSubstring("rows has no record"));
}

TEST_CASE("rows of a head with no record are not averaged over data ranks", "[library][traps]") {
  CHECK_THROWS_WITH(run_ranks(2,
                              [](const dist::World& world) {
                                const auto own = leaves({"rows"});
                                const optim::AdamW optimizer(own, dist::Mesh(world));
                                ops::head_loss_sum(noise("hidden", {3, 50}), own["rows"],
                                                   at::zeros({3}, at::kLong),
                                                   {ops::VocabularyShard::of(12, world.all())},
                                                   world.all());
                              }),
                    ContainsSubstring("nn::Vocabulary"));
}

TEST_CASE("a norm of a rank's own heads does not train on the first rank's alone",
          "[library][traps]") {
  CHECK_THROWS_WITH(
      run_ranks(
          2,
          [](const dist::World& world) {
            const dist::Mesh mesh(world, {.tensor = 2});
            const nn::Norm norm(nn::Scope{mesh, 1, at::kDouble} / "query_norm", 8);
            optim::NamedParameters parameters;
            for (const auto& item : norm.named_parameters()) {
              parameters.insert("query_norm." + item.key(), item.value());
            }
            optim::AdamW optimizer(parameters, mesh);
            norm.forward(noise(concat("heads of ", world.rank()), {5, 8})).exp().sum().backward();
            optimizer.step();
          }),
      ContainsSubstring("query_norm") && ContainsSubstring("Placement::partial"));
}

TEST_CASE("a loss of one's own on a ViT's logits counts once", "[library][traps]") {
  const auto norm_under = [](const dist::World& world, const dist::MeshShape& shape) {
    const dist::Mesh mesh(world, shape);
    const models::Vit vit({.transformer = {.layers = 1, .hidden = 8, .heads = 2},
                           .patches = 7,
                           .patch_elements = 3,
                           .classes = 4},
                          {.mesh = mesh, .dtype = at::kDouble});
    optim::AdamW optimizer(vit.named_parameters(), mesh);
    vit.forward(vit.shard(noise("patches", {2, 7, 3})), {vit.layout()}).exp().sum().backward();
    return optimizer.step().grad_norm;
  };
  const auto shape = GENERATE(dist::MeshShape{.ring = 2, .ulysses = 2},
                              dist::MeshShape{.ring = 2, .tensor = 2, .sequence_parallel = true});
  const auto norms =
      on_ranks(4, [&](const dist::World& world) { return norm_under(world, shape); });
  CHECK_THAT(norms[0], WithinRel(norm_under(alone(), {}), 1e-12));
}

TEST_CASE("a parameter that no rank reaches is left alone, as in torch::optim",
          "[library][traps]") {
  // "rare" is reached in steps 1 and 3, by the second sample alone.
  const auto loss_of = [](const optim::NamedParameters& parameters, int step, int sample) {
    const auto loss = (parameters["usual"] * (sample + 1)).sin().sum();
    return step % 2 == 1 && sample == 1 ? loss + parameters["rare"].cos().sum() : loss;
  };
  const auto expected = leaves({"usual", "rare", "unused"});
  torch::optim::AdamW reference(expected.values(),
                                torch::optim::AdamWOptions(0.1).weight_decay(0.5));
  for (int step = 0; step < 4; ++step) {
    reference.zero_grad();
    (loss_of(expected, step, 0) + loss_of(expected, step, 1)).backward();
    reference.step();
  }
  const int stage = GENERATE(0, 1, 2);
  const Scratch scratch;
  // The second job must know how many steps each parameter has missed.
  const auto job = [&](int first) {
    return on_ranks(2, [&](const dist::World& world) {
      const auto parameters = leaves({"usual", "rare", "unused"});
      optim::AdamW optimizer(parameters, dist::Mesh(world),
                             {.lr = 0.1, .weight_decay = 0.5, .zero_stage = stage});
      if (first > 0) {
        checkpoint::Checkpoint(scratch / "0").restore(optimizer);
      }
      for (int step = first; step < first + 2; ++step) {
        optimizer.zero_grad();
        loss_of(parameters, step, world.rank()).backward();
        optimizer.step();
      }
      checkpoint::Saver saver({scratch / std::to_string(first)}, world.all());
      saver.save(optimizer, {.iteration = 1});
      saver.wait();
      return parameters.values();
    })[0];
  };
  job(0);
  check_close(job(2), expected.values(), 1e-12);
}

TEST_CASE("recomputation does not reach a parameter that it does not use", "[library][traps]") {
  const auto parameters = leaves({"used", "unused"});
  const auto before = parameters["unused"].detach().clone();
  optim::AdamW optimizer(parameters, dist::Mesh(alone()), {.weight_decay = 0.5});
  const auto layer = [&](const at::Tensor& in) { return ops::linear(in, parameters["used"]); };
  dist::recompute(layer, noise("x", {3, 50}), parameters.values()).sum().backward();
  optimizer.step();
  CHECK(parameters["unused"].equal(before));
  CHECK_FALSE(parameters["used"].equal(noise("used", {6, 50})));
}

TEST_CASE("under ZeRO 3, ranks may take different branches of a block", "[library][traps]") {
  struct Branching : torch::nn::Module {
    explicit Branching(const std::string& name)
        : usual(register_parameter("usual", noise(name, {40, 40}).clone())),
          rare(register_parameter("rare", noise(name + " rare", {40, 40}).clone())) {}
    at::Tensor forward(const at::Tensor& x, bool branches) const {
      return (x.mm(branches ? usual + rare : usual) / 6).tanh();
    }
    at::Tensor usual, rare;
  };
  const auto norm_on = [](const dist::World& world) {
    const dist::Mesh mesh(world);
    torch::nn::Module model;
    std::vector<std::shared_ptr<nn::Sharded<Branching>>> blocks;
    for (const std::string name : {"a", "b", "c", "d", "e", "f"}) {
      blocks.push_back(model.register_module(
          name, std::make_shared<nn::Sharded<Branching>>(
                    nn::Scope{.mesh = mesh, .dtype = at::kDouble, .shard_weights = true}, name)));
    }
    optim::AdamW optimizer(model.named_parameters(), mesh, {.zero_stage = 3});
    Tensors losses;
    for (int sample = world.rank(); sample < 2; sample += world.size()) {
      auto x = noise("x", {3, 40});
      for (const auto& block : blocks) {
        x = block->forward(x, sample == 0);
      }
      losses.push_back(x.sum());
    }
    at::stack(losses).sum().backward();
    return optimizer.step().grad_norm;
  };
  CHECK_THAT(on_ranks(2, norm_on)[0], WithinRel(norm_on(alone()), 1e-12));
}

TEST_CASE("a backward within backward loses no gradient under ZeRO 2", "[library][traps]") {
  const auto norms = on_ranks(2, [](const dist::World& world) {
    const auto parameters = leaves({"first", "inner", "last"});
    optim::AdamW optimizer(parameters, dist::Mesh(world), {.bucket_elements = 1, .zero_stage = 2});
    const auto middle = parameters["first"].sin();
    middle.register_hook([&](const at::Tensor& /*gradient*/) {
      const at::AutoGradMode record(true);
      parameters["inner"].cos().sum().backward();
    });
    (middle * parameters["last"]).sum().backward();
    return optimizer.step().grad_norm;
  });
  const auto [first, inner, last] =
      std::tuple(noise("first", {6, 50}), noise("inner", {6, 50}), noise("last", {6, 50}));
  CHECK_THAT(
      norms[0],
      WithinRel(2 * at::cat({first.cos() * last, inner.sin(), first.sin()}).norm().item<double>(),
                1e-12));
}

TEST_CASE("autograd::grad returns a weight's gradient and adds it nowhere", "[library][traps]") {
  const bool recomputes = GENERATE(false, true);
  const auto parameters = leaves({"weight"});
  const auto& weight = parameters["weight"];
  optim::AdamW optimizer(parameters, dist::Mesh(alone()));
  const auto x = noise("x", {3, 50});
  const auto layer = [&](const at::Tensor& in) { return ops::linear(in, weight); };
  const auto y = recomputes ? dist::recompute(layer, x, {weight}) : layer(x);
  const auto found = torch::autograd::grad({y.sum()}, {weight}, {}, false, false, true)[0];
  REQUIRE(found.defined());
  CHECK(error(found, x.sum(0).expand({6, 50})) < 1e-12);
  CHECK(optimizer.step().grad_norm == 0);
}

TEST_CASE("ranks that reach different parameters issue their collectives in one order",
          "[library][traps]") {
  // `run_ranks` replays the operations as NCCL would run them, and throws if they could hang.
  CHECK_NOTHROW(run_ranks(2, [](const dist::World& world) {
    const auto parameters = leaves({"first", "second"});
    const dist::Mesh mesh(world);
    optim::AdamW optimizer(parameters, mesh);
    (world.rank() == 0 ? parameters["first"] + parameters["second"] : parameters["first"])
        .sum()
        .backward();
    mesh.world().all_reduce(at::ones({1})).wait();
    optimizer.step();
  }));
}

TEST_CASE("a side loss under ZeRO 3 has its weights, and other uses name the cause",
          "[library][traps]") {
  const auto step = [](const dist::World& world, const std::string& use) {
    const dist::Mesh mesh(world);
    nn::Sharded<WithSideLoss> block({.mesh = mesh, .dtype = at::kDouble, .shard_weights = true});
    optim::AdamW optimizer(block.named_parameters(), mesh, {.zero_stage = 3});
    const auto x = leaf(noise("x", {3, 4}));
    const auto y = use == "base class" ? block.WithSideLoss::forward(x) : block.forward(x);
    (y.sum() + block.side).backward();
    optimizer.step();
    return x.grad();
  };
  CHECK_THROWS_WITH(
      on_ranks(2, [&](const dist::World& world) { return step(world, "base class"); }),
      ContainsSubstring("not its base class"));
  const auto found = on_ranks(2, [&](const dist::World& world) { return step(world, "both"); });
  CHECK(error(found[0], step(alone(), "both")) < 1e-12);
}

TEST_CASE("a parameter keeps a hook that it had before its record", "[library][traps]") {
  struct Counter : torch::autograd::PostAccumulateGradHook {
    explicit Counter(int& count) : calls(count) {}
    void operator()(const at::Tensor& /*parameter*/) override { ++calls; }
    int& calls;
  };
  int calls = 0;
  const auto weight = leaf(noise("weight", {3}));
  torch::autograd::impl::set_post_acc_grad_hooks(weight, std::make_unique<Counter>(calls));
  dist::set_stage(weight, 1);
  weight.sum().backward();
  CHECK(calls == 1);
}

}  // namespace vitpar::test
