#include <string>
#include <vector>

#include "late_backend.h"
#include "support/check.h"
#include "support/run.h"
#include "vitpar/dist/sharded_weights.h"
#include "vitpar/optim/adamw.h"

namespace vitpar::test {
namespace {

using Log = std::vector<std::string>;

// Writes "+BYTES" when an operation of that name is issued, and "-BYTES" when it is waited for.
dist::World logged(const dist::World& world, const std::string& name, Log& log) {
  return world.observed([name, &log](dist::Operation& operation) {
    if (operation.name == name) {
      log.push_back(concat("+", operation.bytes));
      operation.on_wait.emplace_back([&log, bytes = operation.bytes](bool ends) {
        if (ends) {
          log.push_back(concat("-", bytes));
        }
      });
    }
  });
}

// Four layers in fp64, each a block, between two vectors that are in none. The layers have 4, 8, 6
// and 12 KiB, and a vector's bucket is padded to 2 KiB.
struct Chain : torch::nn::Module {
  Chain(const dist::Mesh& mesh, Log& events) : log(&events), before(add("before", {32})) {
    const std::vector<int64_t> widths{32, 16, 64, 12, 128};
    for (size_t i = 0; i < 4; ++i) {
      layers.push_back(add(concat("layer", i), {widths[i + 1], widths[i]}));
      blocks.push_back(dist::ShardedWeights::make_whole({layers.back()}, mesh));
    }
    after = add("after", {128});
  }

  at::Tensor add(const std::string& name, at::IntArrayRef shape) {
    return register_parameter(name, noise(name, shape) / 4);
  }

  at::Tensor loss_sum(at::Tensor x) const {
    x = x * before;
    for (size_t i = 0; i < layers.size(); ++i) {
      const dist::detail::Gathered weights(blocks[i]);
      log->emplace_back("run");
      x = weights.again_in_backward(at::linear(x, layers[i]).tanh());
    }
    return (x * after).square().sum();
  }

  void train_step(optim::Optimizer& optimizer, const dist::World& world, int step) const {
    optimizer.zero_grad();
    loss_sum(noise(concat("x", step), {8, 32}).chunk(world.size())[world.rank()]).backward();
    optimizer.step();
  }

  Tensors snapshot() const {
    Tensors copies;
    for (const auto& parameter : parameters()) {
      copies.push_back(parameter.detach().clone());
    }
    return copies;
  }

  Log* log;
  at::Tensor before, after;
  Tensors layers;
  std::vector<std::shared_ptr<dist::ShardedWeights>> blocks;
};

struct ChainRun {
  Log last_step;
  Tensors after_step, after_wait;  // the weights
};

// Three steps, with a log of the last one's operations of that name.
ChainRun train_chain(const dist::World& world, const std::string& name,
                     optim::AdamWOptions options) {
  Log log;
  const dist::Mesh mesh(logged(world, name, log));
  const Chain model(mesh, log);
  options.lr = 0.01;
  options.clip = 1;
  optim::AdamW optimizer(model.named_parameters(), mesh, options);
  for (int step = 0; step < 3; ++step) {
    log.clear();
    model.train_step(optimizer, world, step);
  }
  ChainRun run{log, model.snapshot()};
  optimizer.wait_for_weights();
  run.after_wait = model.snapshot();
  return run;
}

Tensors chain_alone() { return train_chain(alone(), "", {}).after_step; }

}  // namespace

TEST_CASE("a reduce-scatter is waited for only when its memory is needed", "[zero][device]") {
  struct Case {
    bool late = false;
    int stage = 0;
    std::string order;
  };
  // At stage 2 the window is twice the largest bucket, 24,576 bytes. Over Gloo each counts twice.
  const Case expected = GENERATE(
      Case{true, 1, "+2048 +12288 +6144 +8192 +4096 +2048 -2048 -12288 -6144 -8192 -4096 -2048"},
      Case{false, 1, "+2048 -2048 +12288 -12288 +6144 -6144 +8192 -8192 +4096 -4096 +2048 -2048"},
      Case{true, 2, "+2048 +12288 +6144 -2048 -12288 +8192 +4096 +2048 -6144 -8192 -4096 -2048"},
      Case{false, 2, "+2048 -2048 +12288 -12288 +6144 -6144 +8192 +4096 -8192 +2048 -4096 -2048"});
  CAPTURE(expected.late, expected.stage);
  for (const ChainRun& run : on_ranks(2, [&](const dist::World& world) {
         return train_chain(expected.late ? late_world(world) : world, "reduce_scatter",
                            {.bucket_elements = 1, .zero_stage = expected.stage});
       })) {
    CHECK(run.last_step == words("run run run run " + expected.order));
    check_close(run.after_step, chain_alone(), 1e-12);
  }
}

TEST_CASE("each block waits for its own weights, if the optimizer is asked to overlap",
          "[zero][device]") {
  const int stage = GENERATE(1, 2);
  const bool late = GENERATE(false, true);
  const Tensors expected = chain_alone();
  const auto train = [&](std::optional<int64_t> bucket) {
    return on_ranks(2, [&](const dist::World& world) {
      return train_chain(
          late ? late_world(world) : world, "all_gather",
          {.bucket_elements = bucket, .zero_stage = stage, .overlap_weight_gather = true});
    });
  };
  for (const ChainRun& run : train(1)) {
    CHECK(run.last_step == words("-4096 run -8192 run -6144 run -12288 run "
                                 "+2048 +2048 +4096 +8192 +6144 +12288 -2048 -2048"));
    check_close(run.after_wait, expected, 1e-12);
    // The two vectors are in no block, so the step itself waits for them.
    check_close({run.after_step.front(), run.after_step.back()},
                {expected.front(), expected.back()}, 1e-12);
    CHECK((!late || error(run.after_step[1], expected[1]) > 1e-3));
  }
  // However large the buckets, the vectors do not make the step wait for a layer.
  for (const ChainRun& run : train({})) {
    CHECK(run.last_step == words("-30720 run run run run +2048 +2048 +30720 -2048 -2048"));
    check_close(run.after_wait, expected, 1e-12);
  }
}

TEST_CASE("weights that are still on their way reach every other reader", "[zero][device]") {
  const std::string reader = GENERATE("whole weights", "outer block", "load", "no optimizer");
  CAPTURE(reader);
  const auto train = [&](const dist::World& world) {
    Log log;
    const dist::Mesh mesh(world);
    const Chain model(mesh, log);
    const auto outer = dist::ShardedWeights::make_whole(model.layers, mesh);
    std::optional<optim::AdamW> optimizer(
        std::in_place, model.named_parameters(), mesh,
        optim::AdamWOptions{.bucket_elements = 1, .zero_stage = 1, .overlap_weight_gather = true});
    model.train_step(*optimizer, world, 0);
    const dist::WholeWeights whole(reader == "whole weights" ? model.parameters() : Tensors());
    const dist::detail::Gathered weights(reader == "outer block" ? outer : nullptr);
    if (reader == "load") {
      optimizer->load([](const std::vector<optim::Part>& parts) {
        for (const auto& part : parts) {
          part.weights.mul_(2);
        }
      });
    } else if (reader == "no optimizer") {
      optimizer.reset();
    }
    return model.snapshot();
  };
  for (const Tensors& weights :
       on_ranks(2, [&](const dist::World& world) { return train(late_world(world)); })) {
    check_close(weights, train(alone()), 1e-12);
  }
}

TEST_CASE("a sharded block may be made of blocks that would have stayed whole", "[zero]") {
  for (const bool sharded : on_ranks(2, [](const dist::World& world) {
         Log log;
         const dist::Mesh mesh(world);
         const Chain model(mesh, log);
         const auto outer = dist::ShardedWeights::make(model.parameters(), mesh);
         return dist::detail::sharded_weights_of(model.layers[0]) == outer && outer->is_sharded();
       })) {
    CHECK(sharded);
  }
}

TEST_CASE("the back end sets the size of a bucket, unless the caller does", "[zero]") {
  CHECK(optim::default_bucket_elements("gloo", 64, 0) == 4'194'304);
  CHECK(optim::default_bucket_elements("nccl", 8, 0) == 40'000'000);
  CHECK(optim::default_bucket_elements("nccl", 64, 1) == 64'000'000);
  CHECK(optim::default_bucket_elements("nccl", 64, 2) == 40'000'000);

  for (const auto& counts : on_ranks(2, [](const dist::World& world) {
         const auto count = [](const dist::World& over, std::optional<int64_t> elements) {
           const auto zeros = [&](int64_t size) { return leaf(at::zeros({size}, over.device())); };
           return optim::Gradients({{"small", zeros(1)}, {"large", zeros(1 << 22)}},
                                   dist::Mesh(over), {.bucket_elements = elements})
               .buckets()
               .size();
         };
         return std::vector{count(world, {}), count(late_world(world), {}),
                            count(late_world(world), 1 << 22)};
       })) {
    CHECK(counts == std::vector<size_t>{2, 1, 2});
  }
}

}  // namespace vitpar::test
