#include "vitpar/pipeline/executor.h"

#include <c10/core/AutogradState.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <map>
#include <thread>

#include "support/check.h"
#include "vitpar/ops/embedding.h"
#include "vitpar/ops/linear.h"
#include "vitpar/optim/gradients.h"
#include "vitpar/pipeline/plan.h"

namespace vitpar::test {
namespace {

using pipeline::Call;
using schedule::Kind;

constexpr int64_t kWidth = 5;

using Storages = std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>>;

int64_t count_alive(const Storages& storages) {
  return std::ranges::count_if(storages, [](const auto& storage) { return !storage.expired(); });
}

int64_t rows_of(int microbatch) { return 1 + microbatch % 3; }

// Stages that pass on a hidden state, a count, and a copy of the input for the last stage. The
// first and the last share `table`. `ours` has its gradient deferred, and `theirs` does not.
struct Chain {
  int count;
  optim::NamedParameters parameters;

  Chain(int stages, const std::vector<int>& held) : count(stages) {
    for (const int stage : held) {
      for (const auto& name : {concat("ours", stage), concat("theirs", stage)}) {
        parameters.insert(name, leaf(noise(name, {kWidth, kWidth}) / 2));
      }
      if (stage == 0 || stage == count - 1) {
        // The later copy starts wrong.
        const auto name = concat("table", stage);
        dist::tie(parameters.insert(name, leaf(noise(name, {kWidth}))), "table");
      }
    }
  }

  at::Tensor weight(const char* name, int stage) const { return parameters[concat(name, stage)]; }

  Tensors forward(Tensors in, const Call& call, int data_rank) const {
    if (call.stage == 0) {
      const auto x =
          noise(concat(call.microbatch, "/", data_rank), {rows_of(call.microbatch), kWidth}) *
          weight("table", 0);
      in = {x, at::zeros({2}, x.options().dtype(at::kLong)), x.clone()};
    }
    const auto x =
        ops::linear(in[0].mul_(1.5), weight("ours", call.stage), {}, {.deferred = call.deferred});
    return {x.mm(weight("theirs", call.stage)).sin(), in[1] + 1, in[2]};
  }

  pipeline::Loss loss(const Tensors& out) const {
    return {(out[0] * weight("table", count - 1) + out[2]).square().sum() * out[1][0],
            out[0].size(0)};
  }

  pipeline::Model model(int data_rank = 0) const {
    return {[=, this](const Tensors& in, const Call& call) { return forward(in, call, data_rank); },
            [](const Call& call) {
              const pipeline::TensorSpec state{{rows_of(call.microbatch), kWidth}, at::kDouble};
              return std::vector{state, {{2}, at::kLong}, state};
            },
            [this](const Tensors& out, const Call& /*call*/) { return loss(out); }};
  }
};

struct ChainStep {
  optim::StepResult result;
  std::map<std::string, at::Tensor> gradients;
};

// By plain autograd.
ChainStep chain_reference(int stages, int microbatches, int data_ranks) {
  std::vector<int> all(stages);
  std::iota(all.begin(), all.end(), 0);
  Chain chain(stages, all);
  chain.parameters[concat("table", stages - 1)] = chain.weight("table", 0);
  auto sum = at::zeros({}, chain.weight("table", 0).options());
  int64_t count = 0;
  for (int i = 0; i < microbatches * data_ranks; ++i) {
    Tensors state;
    for (const int stage : all) {
      state = chain.forward(state, {stage, i % microbatches}, i / microbatches);
    }
    sum = sum + chain.loss(state).sum;
    count += chain.loss(state).count;
  }
  (sum / count).backward();
  ChainStep step{{sum.item<double>() / static_cast<double>(count)}};
  for (const auto& item : chain.parameters) {
    const auto& gradient = step.gradients[item.key()] = item.value().grad();
    const bool again = stages > 1 && item.key() == concat("table", stages - 1);
    step.result.grad_norm =
        std::hypot(step.result.grad_norm, again ? 0 : gradient.norm().item<double>());
  }
  return step;
}

}  // namespace

TEST_CASE("a user's stages get plain autograd's gradients under every schedule",
          "[pipeline][device]") {
  const Kind kind = GENERATE(from_range(schedule::all_kinds));
  const auto [ranks, data_ranks, microbatches] =
      GENERATE(table<int, int, int>({{1, 1, 3}, {2, 2, 5}, {3, 1, 2}, {4, 1, 9}}));
  CAPTURE(name_of(kind), ranks, data_ranks, microbatches);
  const auto plan = generate(kind, {.ranks = ranks, .microbatches = microbatches});
  const ChainStep expected = chain_reference(plan.stages(), microbatches, data_ranks);

  for (const ChainStep& step : on_ranks(ranks * data_ranks, [&](const dist::World& world) {
         const dist::Mesh mesh(world, {.pipeline = ranks});
         pipeline::Executor executor(mesh, plan);
         const Chain chain(plan.stages(), executor.stages());
         optim::Gradients gradients(chain.parameters, mesh, {.bucket_elements = 1});
         ChainStep own;
         for (int repeat = 0; repeat < 2; ++repeat) {  // nothing is left over from a step
           gradients.clear(microbatches);
           const auto loss = executor.run(chain.model(mesh.data().rank()));
           own.result = gradients.finish(loss.sum, loss.count);
         }
         for (const auto& item : chain.parameters) {
           own.gradients[item.key()] = item.value().grad();
         }
         return own;
       })) {
    CHECK_THAT(step.result.loss, WithinRel(expected.result.loss, 1e-12));
    CHECK_THAT(step.result.grad_norm, WithinRel(expected.result.grad_norm, 1e-12));
    for (const auto& [name, gradient] : step.gradients) {
      CAPTURE(name);
      CHECK(error(gradient, expected.gradients.at(name)) < 1e-12);
    }
  }
}

TEST_CASE("under every schedule a transfer takes the lane of its direction", "[pipeline]") {
  const Kind kind = GENERATE(from_range(schedule::all_kinds));
  CAPTURE(name_of(kind));
  const auto plan = generate(kind, {.ranks = 3, .microbatches = 4});
  Trace trace;
  run_ranks(3,
            [&](const dist::World& world) {
              pipeline::Executor executor(dist::Mesh(world, {.pipeline = 3}), plan);
              executor.run(Chain(plan.stages(), executor.stages()).model());
            },
            {.trace = &trace});
  int crossings = 0;
  for (int stage = 1; stage < plan.stages(); ++stage) {
    crossings += plan.rank_of_stage[stage] != plan.rank_of_stage[stage - 1] ? 1 : 0;
  }
  int ends = 0;
  for (int rank = 0; rank < 3; ++rank) {
    for (const auto& operation : trace[rank]) {
      if (operation.name == "exchange") {
        const bool is_up = operation.sends.empty() ? operation.receives.at(0).peer < rank
                                                   : operation.sends[0].peer > rank;
        CHECK(operation.group == (is_up ? "pipeline up" : "pipeline down"));
        ++ends;
      }
    }
  }
  // An activation and a gradient for each microbatch, and each has two ends.
  CHECK(ends == crossings * 4 * 2 * 2);
}

TEST_CASE("B leaves the weight's gradient to W, and each frees what it is done with",
          "[pipeline]") {
  using schedule::PassKind;
  std::vector<schedule::Pass> passes;
  for (int i = 0; i < 3; ++i) {
    passes.push_back({PassKind::forward, 0, i});
    if (i < 2) {
      passes.push_back({i == 0 ? PassKind::backward : PassKind::weight, 0, 0});
    }
  }
  for (const auto kind : {PassKind::backward, PassKind::weight}) {
    passes.insert(passes.end(), {{kind, 0, 1}, {kind, 0, 2}});
  }
  const auto weight = leaf(noise("weight", {kWidth, kWidth}));
  Storages watched;  // kept for B, and for W
  std::vector<std::vector<bool>> seen;
  const pipeline::Model model{
      .forward =
          [&](const Tensors& /*inputs*/, const Call& call) {
            const auto x = noise("x", {2, kWidth}).clone();
            const auto y = ops::linear(x, weight, {}, {.deferred = call.deferred});
            if (call.microbatch == 0) {
              watched = {y.storage().getWeakStorageImpl(), x.storage().getWeakStorageImpl()};
            } else {
              seen.push_back({watched[0].expired(), watched[1].expired(), weight.grad().defined()});
            }
            return Tensors{y};
          },
      .loss = [](const Tensors& out,
                 const Call& /*call*/) { return pipeline::Loss{out[0].sin().sum()}; }};
  pipeline::Executor(dist::Mesh(alone()), {3, {0}, {passes}}).run(model);
  CHECK(seen == std::vector<std::vector<bool>>{{true, false, false}, {true, true, true}});
}

TEST_CASE("a stage's output is freed once it has been sent", "[pipeline]") {
  const auto alive = on_ranks(2, [](const dist::World& world) {
    pipeline::Executor executor(dist::Mesh(world, {.pipeline = 2}),
                                generate(Kind::gpipe, {.ranks = 2, .microbatches = 8}));
    const auto weight = leaf(noise("weight", {kWidth}));
    Storages outputs;
    int64_t most = 0;
    executor.run(
        {[&](const Tensors& in, const Call& /*call*/) {
           most = std::max(most, count_alive(outputs));
           const auto y = in.empty() ? weight + 1 : in[0] + weight;
           outputs.push_back(y.storage().getWeakStorageImpl());
           return Tensors{y};
         },
         [](const Call& /*call*/) {
           return std::vector<pipeline::TensorSpec>{{{kWidth}, at::kDouble}};
         },
         [](const Tensors& out, const Call& /*call*/) { return pipeline::Loss{out[0].sum()}; }});
    return most;
  });
  CHECK(alive[0] <= 2);
  CHECK(alive[1] == 0);
}

TEST_CASE("a stage may change its inputs, wherever the one before it is", "[pipeline]") {
  const Kind kind = GENERATE(Kind::interleaved, Kind::zb_v);
  const auto start = noise("weight", {kWidth});
  const auto expected = with_gradients({start}, [](const Tensors& in) {
    auto x = in[0].tanh();
    for (int stage = 1; stage < 4; ++stage) {
      x = (3 * x).tanh();
    }
    return x.sum();
  });
  const auto gradients = on_ranks(2, [&](const dist::World& world) {
    const auto weight = leaf(start);
    pipeline::Executor(dist::Mesh(world, {.pipeline = 2}), generate(kind, {.ranks = 2}))
        .run(
            {[&](const Tensors& in, const Call& /*call*/) {
               const auto y = (in.empty() ? weight : in[0].mul_(2) + in[1]).tanh();
               return Tensors{y, y};
             },
             [](const Call& /*call*/) {
               return std::vector<pipeline::TensorSpec>(2, {{kWidth}, at::kDouble});
             },
             [](const Tensors& out, const Call& /*call*/) { return pipeline::Loss{out[0].sum()}; }},
            output_gradient({}, at::kDouble).item<double>());
    return weight.grad();
  });
  CHECK(error(gradients[0], expected[1]) < 1e-12);
}

TEST_CASE("pipeline ranks that disagree are told so, and do not hang", "[pipeline]") {
  const auto check = [](const char* message,
                        const std::function<void(const dist::Mesh&, int)>& body) {
    CHECK_THROWS_WITH(run_ranks(2,
                                [&](const dist::World& world) {
                                  body(dist::Mesh(world, {.pipeline = 2}), world.rank());
                                }),
                      ContainsSubstring(message));
  };
  check("different schedules", [](const dist::Mesh& mesh, int rank) {
    const pipeline::Executor executor(
        mesh, generate(Kind::gpipe, {.ranks = 2, .microbatches = 2 + rank}));
  });
  check("other shapes or types for stage 1", [](const dist::Mesh& mesh, int rank) {
    const Chain chain(2, {rank});
    auto model = chain.model();
    model.inputs = [&](const Call& /*call*/) {
      return std::vector<pipeline::TensorSpec>{{{1 + rank}}};
    };
    pipeline::Executor(mesh, generate(Kind::gpipe, {.ranks = 2})).run(model);
  });
  const auto tie = [](const dist::Mesh& mesh, const std::string& name, const at::Tensor& weight) {
    dist::tie(weight, name);
    return optim::Gradients({{"weight", weight}, {"other", leaf(noise("other", {1}))}}, mesh);
  };
  check("differ in shape", [&](const dist::Mesh& mesh, int rank) {
    tie(mesh, "a", leaf(noise("a", {2 + rank, 3 - rank})));
  });
  check("whether they are frozen", [&](const dist::Mesh& mesh, int rank) {
    tie(mesh, "a", noise("a", {2}).requires_grad_(rank == 0));
  });
  check("give both one name", [&](const dist::Mesh& mesh, int rank) {
    tie(mesh, concat("a", rank), leaf(noise("a", {2})));
  });
  check("has an optimizer already", [&](const dist::Mesh& mesh, int /*rank*/) {
    const auto weight = leaf(noise("a", {2}));
    const optim::Gradients gradients({{"weight", weight}}, mesh);
    dist::tie(weight, "a");
  });
}

TEST_CASE("a schedule of forwards gives the loss and records nothing", "[pipeline][device]") {
  const auto placement = schedule::placement(Kind::zb_v, 3);
  const auto results = on_ranks(3, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.pipeline = 3});
    pipeline::Executor executor(mesh, schedule::forward_only(placement, 4));
    const Chain chain(6, executor.stages());
    optim::Gradients gradients(chain.parameters, mesh);
    auto model = chain.model();
    model.loss = [&](const Tensors& out, const Call& /*call*/) {
      require(!out[0].requires_grad(), "a graph was recorded");
      return chain.loss(out);
    };
    const auto loss = executor.run(model);
    return gradients.finish(loss.sum, loss.count);
  });
  CHECK_THAT(results[1].loss, WithinRel(chain_reference(6, 4, 1).result.loss, 1e-12));
  CHECK(results[1].grad_norm == 0);
}

TEST_CASE("backward stays on the caller's thread, whose setting is restored",
          "[pipeline][device]") {
  const auto uses_threads = [] {
    return c10::AutogradState::get_tls_state().get_multithreading_enabled();
  };
  REQUIRE(uses_threads());
  const dist::Mesh mesh(alone());
  pipeline::Executor executor(mesh, schedule::generate(Kind::one_f_one_b, {}));
  const Chain chain(1, executor.stages());
  std::thread::id backward_thread;
  bool used_threads = true;
  chain.weight("theirs", 0).register_hook([&](const at::Tensor& /*gradient*/) {
    backward_thread = std::this_thread::get_id();
    used_threads = uses_threads();
  });
  executor.run(chain.model());
  CHECK(backward_thread == std::this_thread::get_id());
  CHECK_FALSE(used_threads);
  CHECK(uses_threads());
}

TEST_CASE("a user's tables spread over the pipeline, and the stages hold what the schedule says",
          "[pipeline][device]") {
  using schedule::Vocabulary;
  constexpr int kRanks = 3, kMicrobatches = 8;
  const auto [variant, extra] = GENERATE(
      table<Vocabulary, int>({{Vocabulary::one_barrier, 1}, {Vocabulary::two_barriers, 2}}));
  const auto ids = [](int microbatch) {
    return at::arange(4, at::TensorOptions(at::kLong).device(device())) * 2 + microbatch % 5;
  };
  const auto whole = leaf(noise("table", {11, kWidth}));
  for (int i = 0; i < kMicrobatches; ++i) {
    const auto logits = at::linear(at::embedding(whole, ids(i)).sin().sin().sin(), whole);
    (at::cross_entropy_loss(logits, ids(i + 1)) / kMicrobatches).backward();
  }

  const auto results = on_ranks(kRanks, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.pipeline = kRanks});
    const auto shard = ops::VocabularyShard::of(11, mesh.pipeline());
    const auto rows = leaf(narrow(whole, 0, shard.held));
    Storages activations;
    Storages embeddings;
    int64_t most = 0;
    const pipeline::Model model{
        .forward =
            [&](const Tensors& in, const Call& /*call*/) {
              const auto kept = in[0].clone();
              activations.push_back(kept.storage().getWeakStorageImpl());
              most = std::max(most, count_alive(activations));
              return Tensors{kept.sin()};
            },
        .inputs =
            [](const Call& /*call*/) {
              return std::vector<pipeline::TensorSpec>{{{4, kWidth}, at::kDouble}};
            },
        .embed =
            [&](const Call& call) {
              const auto part = ops::embedding(rows, ids(call.microbatch), shard);
              embeddings.push_back(part.storage().getWeakStorageImpl());
              // Gloo's thread lets go of a tensor a moment after the wait for it has returned.
              for (int tries = 0; count_alive(embeddings) > 2; ++tries) {
                require(tries < 1000, "a rank holds more than two embeddings");
                std::this_thread::sleep_for(std::chrono::milliseconds(5));
              }
              return part;
            },
        .head =
            [&](const at::Tensor& hidden, const Call& call) {
              return pipeline::Head{{hidden, rows, ids(call.microbatch + 1), {shard}}, 4};
            }};
    const auto plan = generate(
        Kind::one_f_one_b, {.ranks = kRanks, .microbatches = kMicrobatches, .vocabulary = variant});
    const int64_t count =
        pipeline::Executor(mesh, plan).run(model, 1.0 / (4 * kMicrobatches)).count;
    return std::tuple(error(rows.grad(), narrow(whole.grad(), 0, shard.held)), most, count);
  });
  for (int rank = 0; rank < kRanks; ++rank) {
    const auto& [off, held, count] = results[rank];
    CHECK(off < 1e-12);
    CHECK(held == kRanks - rank + extra);
    CHECK(count == (rank == kRanks - 1 ? 4 * kMicrobatches : 0));
  }
}

TEST_CASE("a head that changes its hidden states is refused", "[pipeline]") {
  const auto rows = leaf(noise("table", {3, kWidth}));
  const auto ids = at::zeros({2}, rows.options().dtype(at::kLong));
  const bool in_place = GENERATE(false, true);
  const pipeline::Model model{
      .forward = [](const Tensors& in, const Call& /*call*/) { return in; },
      .inputs =
          [](const Call& /*call*/) {
            return std::vector<pipeline::TensorSpec>{{{2, kWidth}, at::kDouble}};
          },
      .embed = [&](const Call& /*call*/) { return ops::embedding(rows, ids, {3}); },
      .head =
          [&](const at::Tensor& hidden, const Call& /*call*/) {
            return pipeline::Head{{in_place ? hidden.mul_(2) : hidden * 2, rows, ids, {{3}}}};
          }};
  pipeline::Executor executor(
      dist::Mesh(alone()),
      generate(Kind::gpipe, {.vocabulary = schedule::Vocabulary::one_barrier}));
  CHECK_THROWS_WITH(executor.run(model), ContainsSubstring("belongs in the last stage"));
}

TEST_CASE("a rank may have only frozen layers", "[pipeline]") {
  const auto norms = on_ranks(2, [](const dist::World& world) {
    const dist::Mesh mesh(world, {.pipeline = 2});
    pipeline::Executor executor(mesh, generate(Kind::zb_h1, {.ranks = 2, .microbatches = 3}));
    const Chain chain(2, executor.stages());
    for (const auto& item : chain.parameters) {
      item.value().set_requires_grad(item.key() == "ours1");
    }
    optim::Gradients gradients(chain.parameters, mesh);
    gradients.clear(3);
    const auto loss = executor.run(chain.model());
    return gradients.finish(loss.sum, loss.count).grad_norm;
  });
  const auto expected = chain_reference(2, 3, 1).gradients.at("ours1");
  CHECK_THAT(norms[0], WithinRel(expected.norm().item<double>(), 1e-12));
}

TEST_CASE("what does not fit a pipeline is named", "[pipeline]") {
  const dist::Mesh mesh(alone());
  CHECK_THROWS_WITH(pipeline::Executor(mesh, generate(Kind::gpipe, {.ranks = 2})),
                    ContainsSubstring("the schedule is for 2 ranks"));
  auto broken = generate(Kind::gpipe, {});
  std::ranges::reverse(broken.passes[0]);
  CHECK_THROWS_AS(pipeline::Executor(mesh, broken), InputError);

  pipeline::Executor executor(mesh, generate(Kind::zb_v, {}));
  const Chain chain(2, {0, 1});
  auto model = chain.model();
  model.inputs = [](const Call& /*call*/) { return std::vector<pipeline::TensorSpec>(3, {{7}}); };
  CHECK_THROWS_WITH(executor.run(model), ContainsSubstring("is Double[1, 5] for microbatch 0, but "
                                                           "Model::inputs declares Float[7]"));
}

TEST_CASE("all ranks replan once, alike, from the times of all", "[pipeline][device]") {
  struct Outcome {
    std::vector<bool> replanned;
    schedule::Schedule schedule;
    schedule::Costs costs;
    pipeline::IdleShare idle;
  };
  const schedule::Request first{.ranks = 2, .microbatches = 4};
  const double estimated = simulate(generate(Kind::zb_v, first), first.costs).idle_share;
  const auto outcomes = on_ranks(4, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.pipeline = 2});
    pipeline::Plan plan(mesh, {Kind::zb_v, first, {1, 3}});
    const Chain chain(4, plan.executor().stages());
    Outcome outcome;
    for (int step = 0; step < 5; ++step) {
      plan.executor().run(chain.model());
      outcome.replanned.push_back(plan.after_step());
    }
    outcome.schedule = plan.schedule();
    outcome.costs = plan.request().costs;
    outcome.idle = plan.idle_share();
    return outcome;
  });
  for (const auto& [replanned, schedule, costs, idle] : outcomes) {
    CHECK(replanned == std::vector{false, false, true, false, false});
    CHECK(schedule == outcomes[0].schedule);
    CHECK((costs.link > 0 && costs.link == outcomes[0].costs.link));
    for (const auto& stage : costs.stages) {  // seconds, where the estimate was 1
      CHECK((stage.forward > 0 && stage.backward > 0 && stage.weight > 0 && stage.weight != 1));
    }
    // Three steps ran the first schedule, and two the second.
    CHECK(std::abs(5 * idle.simulated - 3 * estimated - 2 * simulate(schedule, costs).idle_share) <
          1e-12);
    CHECK((idle.measured > 0 && idle.measured < 1 && idle.measured == outcomes[0].idle.measured));
  }
}

}  // namespace vitpar::test
