#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/nn/module.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "support/check.h"
#include "vitpar/ops/linear.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"

namespace vitpar::test {
namespace {

// A module that knows nothing of vitpar, with a weight used twice, one unused and one frozen.
struct Foreign : torch::nn::Module {
  explicit Foreign(at::ScalarType type, const std::string& draw = "")
      : first(register_parameter("first", noise("first" + draw, {6, 6}, type))),
        second(register_parameter("second", noise("second" + draw, {6, 6}, type))),
        bias(register_parameter("bias", noise("bias" + draw, {6}, type))),
        gain(register_parameter("gain", noise("gain" + draw, {}, type))),
        unused(register_parameter("unused", noise("unused" + draw, {3}, type))),
        frozen(register_parameter("frozen", noise("frozen" + draw, {6}, type), false)) {}

  // `swap` builds the branches in the other order, and so backward reaches them in the other order.
  at::Tensor loss_sum(const at::Tensor& x, bool swap = false) const {
    const auto a = x.mm(swap ? second : first).tanh();
    const auto b = x.mm(swap ? first : second).tanh();
    return ((a + b).mm(first) * gain + bias + frozen).square().sum();
  }

  at::Tensor first, second, bias, gain, unused, frozen;
};

at::Tensor step_batch(int step) { return noise(concat("batch", step), {12, 6}); }

// Counts all-reduces in place of a peer.
class CountingBackend : public c10d::Backend {
 public:
  CountingBackend() : Backend(0, 2) {}
  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "counting"; }
  c10::intrusive_ptr<c10d::Work> allreduce(Tensors& /*tensors*/,
                                           const c10d::AllreduceOptions& /*options*/) override {
    ++count;
    return {};
  }

  c10::intrusive_ptr<c10d::Work> broadcast(Tensors& /*tensors*/,
                                           const c10d::BroadcastOptions& /*options*/) override {
    return {};
  }

  int count = 0;
};

}  // namespace

TEST_CASE("a plain module trains on several ranks as under torch::optim::AdamW",
          "[optim][device]") {
  const Foreign reference(at::kDouble, "0");
  std::vector<torch::optim::OptimizerParamGroup> groups;
  for (const double decay : {0.1, 0.0}) {
    groups.emplace_back(decay > 0 ? Tensors{reference.first, reference.second}
                                  : Tensors{reference.bias, reference.gain},
                        std::make_unique<torch::optim::AdamWOptions>(
                            torch::optim::AdamWOptions(0.01).weight_decay(decay)));
  }
  torch::optim::AdamW theirs(groups);
  std::vector<optim::StepResult> expected;
  for (int step = 0; step < 5; ++step) {
    theirs.zero_grad();
    const auto loss = reference.loss_sum(step_batch(step)) / 12;
    loss.backward();
    const Tensors grads{reference.first.grad(), reference.second.grad(), reference.bias.grad(),
                        reference.gain.grad()};
    const double norm = at::stack(at::_foreach_norm(grads)).norm().item<double>();
    REQUIRE(norm > 0.5);
    at::_foreach_mul_(grads, 0.5 / (norm + 1e-6));
    theirs.step();
    expected.push_back({loss.item<double>(), norm});
  }

  const int size = GENERATE(1, 2, 3);
  const int64_t bucket = GENERATE(1, 1'000'000);
  const int stage = GENERATE(0, 1, 2);
  CAPTURE(size, bucket, stage);
  const auto ranks = on_ranks(size, [&](const dist::World& world) {
    const Foreign model(at::kDouble, std::to_string(world.rank()));  // rank 0's values must win
    optim::AdamW optimizer(model.named_parameters(), dist::Mesh(world),
                           {.lr = 0.01,
                            .weight_decay = 0.1,
                            .clip = 0.5,
                            .bucket_elements = bucket,
                            .zero_stage = stage});
    std::vector<optim::StepResult> results;
    for (int step = 0; step < 5; ++step) {
      optimizer.zero_grad(2);
      at::Tensor total = at::zeros({}, model.first.options());
      for (const auto& part : step_batch(step).chunk(size)[world.rank()].chunk(2)) {
        const auto loss = model.loss_sum(part, world.rank() == 1) / 12;
        loss.backward();
        total += loss.detach();
      }
      results.push_back(optimizer.step(total));
    }
    return std::pair{model.parameters(), results};
  });
  for (const auto& [parameters, results] : ranks) {
    check_close(parameters, reference.parameters(), 1e-12);
    check_close(parameters, ranks[0].first, 0);
    for (size_t step = 0; step < results.size(); ++step) {
      CHECK_THAT(results[step].loss, WithinRel(expected[step].loss, 1e-12));
      CHECK_THAT(results[step].grad_norm, WithinRel(expected[step].grad_norm, 1e-12));
    }
  }
}

TEST_CASE("gradients are reduced and clipped for any optimizer", "[optim][device]") {
  const auto type = GENERATE(at::kDouble, at::kBFloat16);
  const auto updates = on_ranks(2, [&](const dist::World& world) {
    const auto weight = leaf(at::zeros({2}, at::TensorOptions(type).device(device())));
    optim::Gradients gradients({{"weight", weight}}, dist::Mesh(world), {.clip = 1});
    torch::optim::SGD sgd({weight}, 1.0);
    for (int step = 0; step < 2; ++step) {
      gradients.clear();
      sgd.zero_grad();
      (weight[world.rank()] * (world.rank() == 0 ? 6 : 8)).backward();
      require(gradients.finish().grad_norm == 10, "the norm of (6, 8) is 10");
      sgd.step();
    }
    return weight.detach();
  });
  CHECK(error(updates[1], at::tensor({-1.2, -1.6})) < (type == at::kDouble ? 1e-6 : 1e-2));
}

TEST_CASE("a bucket goes out in the last backward, once its deferred work is in", "[optim]") {
  const auto backend = c10::make_intrusive<CountingBackend>();
  const dist::Mesh mesh{dist::World(dist::Group(backend, at::kCPU))};
  const auto early = dist::make_parameter({{"early", {4, 4}, {.std = 1}}}, 1, at::kFloat);
  const auto late = dist::make_parameter({{"late", {4, 4}, {.std = 1}}}, 1, at::kFloat);
  optim::Gradients gradients({{"early", early}, {"late", late}}, mesh, {.bucket_elements = 1});
  backend->count = 0;

  const auto queue = std::make_shared<dist::DeferredWork>();
  std::vector<int> sent_midway;
  gradients.clear(2);
  for (int pass = 0; pass < 2; ++pass) {
    const auto middle = ops::linear(at::ones({1, 4}), early, {}, {.deferred = queue});
    middle.register_hook([&](const at::Tensor&) { sent_midway.push_back(backend->count); });
    ops::linear(middle, late).sum().backward();
  }
  CHECK(sent_midway == std::vector{0, 1});
  CHECK(backend->count == 1);
  CHECK_THROWS_WITH(gradients.finish(), ContainsSubstring("early is still deferred"));
  queue->run();
  CHECK(backend->count == 2);
  CHECK(error(early.grad(), 2 * late.sum(0).unsqueeze(1).expand({4, 4})) < 1e-6);
}

TEST_CASE("bf16 weights move by steps that bf16 cannot hold, and follow a load",
          "[optim][device]") {
  const auto weight = leaf(at::zeros({3}, at::TensorOptions(at::kBFloat16).device(device())));
  optim::AdamW optimizer({{"weight", weight}}, dist::Mesh(alone()), {.lr = 1e-3});
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      weight.sum().backward();
      optimizer.step();
    }
    return weight[0].item<double>();
  };
  weight.data().fill_(1);  // unseen by the version counter
  CHECK_THAT(train(250), WithinAbs(0.75, 0.002));
  weight.detach().fill_(2);
  CHECK_THAT(train(250), WithinAbs(1.75, 0.004));
  weight.set_data(at::full_like(weight, 3));
  CHECK_THAT(train(250), WithinAbs(2.75, 0.008));
  weight.data().fill_(1);
  optimizer.reload_weights();
  CHECK_THAT(train(250), WithinAbs(0.75, 0.002));
}

TEST_CASE("weights that only the first replica has loaded reach the others", "[optim]") {
  const auto weights = on_ranks(2, [](const dist::World& world) {
    const auto weight =
        dist::make_parameter({{"weight", {2}}}, 1, at::TensorOptions(world.device()));
    weight.detach().fill_(world.rank() == 0 ? 5 : 0);
    const optim::Gradients gradients({{"weight", weight}}, dist::Mesh(world));
    return weight.sum().item<double>();
  });
  CHECK(weights == std::vector<double>{10, 10});
}

TEST_CASE("a caller's collective is not mistaken for a bucket that some ranks have sent",
          "[optim]") {
  std::vector<double> norms(2);
  const auto train = [&](const dist::World& world) {
    const auto used = leaf(at::ones({1}, world.device()));
    const auto optional = leaf(used);
    const dist::Mesh mesh(world);
    optim::Gradients gradients({{"used", used}, {"optional", optional}}, mesh);
    (world.rank() == 0 ? 2 * used + 3 * optional : 2 * used).backward();
    mesh.data().barrier();
    norms[world.rank()] = gradients.finish().grad_norm;
  };
  run_ranks(2, train);
  CHECK(norms == std::vector<double>{5, 5});
}

TEST_CASE("the norm of ten million gradients is right to 1e-6", "[optim][device]") {
  const auto weight = leaf(at::zeros({10'000'001}, at::TensorOptions(device())));
  optim::Gradients gradients({{"weight", weight}}, dist::Mesh(alone()));
  (weight * 0.3).sum().backward();
  CHECK_THAT(gradients.finish().grad_norm, WithinRel(0.3 * std::sqrt(10'000'001), 1e-6));
}

TEST_CASE("misuse and non-finite gradients stop before the weights", "[optim]") {
  const auto weight = leaf(at::ones({2}));
  optim::AdamW optimizer({{"weight", weight}}, dist::Mesh());
  weight.sum().backward();
  CHECK_THROWS_WITH(weight.sum().backward(), ContainsSubstring("2 times in a step"));
  optimizer.zero_grad();
  (weight / 0).sum().backward();
  CHECK_THROWS_WITH(optimizer.step(), ContainsSubstring("gradient norm inf"));
  CHECK(at::equal(weight, at::ones({2})));
  CHECK_THROWS_WITH(weight.sum().backward(), ContainsSubstring("zero_grad()"));

  weight.set_requires_grad(false);
  CHECK_THROWS_WITH(optimizer.zero_grad(), ContainsSubstring("weight was frozen after"));

  const auto twin = [] { return dist::make_parameter({{"same", {2}}}, 1, at::kFloat); };
  CHECK_THROWS_WITH(optim::Gradients({{"a", twin()}, {"b", twin()}}, dist::Mesh()),
                    ContainsSubstring("two parameters are called same"));
}

TEST_CASE("learning-rate schedules", "[optim]") {
  optim::LrSchedule rate{.lr = 1, .min_lr = 0.1, .warmup = 10, .decay_end = 110};
  CHECK(rate(0) == 0);
  CHECK(rate(5) == 0.5);
  CHECK(rate(10) == 1);
  CHECK_THAT(rate(35), WithinRel(0.775));
  CHECK(rate(111) == 0.1);
  rate.decay = optim::Decay::cosine;
  CHECK_THAT(rate(35), WithinRel(0.1 + 0.45 * (1 + std::sqrt(0.5))));
  CHECK_THAT(rate(110), WithinRel(0.1));
  rate.decay = optim::Decay::inverse_square_root;
  CHECK_THAT(rate(40), WithinRel(0.5));
  rate.decay = optim::Decay::constant;
  CHECK(rate(500) == 1);
  CHECK(optim::LrSchedule{.lr = 1, .decay_end = 4}(0) == 1);
}

}  // namespace vitpar::test
