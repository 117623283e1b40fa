// Recipes of one's own: the examples as programs, and a task with two towers in this process.

#include <torch/nn/modules/embedding.h>

#include "support/commands.h"
#include "support/ranks.h"
#include "vitpar/train.h"

namespace vitpar::test {
namespace {

// Pairs of a text with padding and a row of numbers.
class Pairs : public train::MapDataset {
 public:
  Pairs(uint64_t seed, int64_t items) : MapDataset(seed), items_(items) {}

  int64_t size(train::Split split) const override {
    return split == train::Split::train ? items_ : 13;
  }

  train::Batch get(train::Split split, int64_t item) const override {
    const auto numbers = noise(concat(data::name_of(split), item), {6, 2}, at::kFloat).cpu();
    return {.inputs = {(at::arange(9) * item).remainder(7), numbers},
            .targets = {numbers.sum()},
            .lengths = at::scalar_tensor(5 + item % 5, at::kLong)};
  }

 private:
  int64_t items_;
};

// The towers differ in depth and length, and the head reads both.
class TwoTowers : public train::Task {
 public:
  TwoTowers(const nn::Scope& scope, int64_t width, int64_t right_layers = 2)
      : Task(scope, train::Targets::per_sample, {.tokens = 9, .metrics = {"error", "large_error"}}),
        short_(scope.mesh, {.tokens = 6}),
        words_(scope.first_stage().add<torch::nn::EmbeddingImpl>(*this, "words", 7, width)),
        numbers_(scope.first_stage().add<nn::Linear>(*this, "numbers", 2, width,
                                                     nn::LinearOptions{.init_std = 1})),
        left_(scope.add<nn::Transformer>(*this, "left", tower(3, width))),
        right_(
            scope.with_tokens(6).add<nn::Transformer>(*this, "right", tower(right_layers, width))),
        head_(scope.last_stage().with_tokens(1).add<nn::Linear>(*this, "head", width, 1)),
        scale_(scope.last_stage().add_parameter(*this, "scale", {1}, {.mean = 2})) {}

  Tensors embed(const Tensors& inputs, const ops::Microbatch& microbatch) override {
    return {words_->forward(layout().residual().of(inputs[0])),
            numbers_->forward(short_.residual().of(inputs[1]), microbatch)};
  }

  Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) override {
    return {left_->forward(stage, x[0], microbatch),
            right_->forward(stage, x[1], microbatch.with_layout(short_))};
  }

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& microbatch) override {
    const auto both = nn::pool(x[0], nn::Pooling::mean, microbatch) *
                      nn::pool(x[1], nn::Pooling::mean, microbatch.with_layout(short_));
    const auto predicted = scale_ * head_->forward(both, microbatch);
    const auto error = (predicted.squeeze(1) - targets[0]).abs();
    const auto is_large = error.gt(1);
    return {error.square().sum(),
            {{"error", {error.sum()}}, {"large_error", {(error * is_large).sum(), is_large.sum()}}},
            predicted};
  }

 private:
  static nn::TransformerOptions tower(int64_t layers, int64_t width) {
    return {.layers = layers, .hidden = width, .heads = 2, .hidden_dropout = 0.1};
  }

  dist::SequenceLayout short_;
  std::shared_ptr<torch::nn::EmbeddingImpl> words_;
  std::shared_ptr<nn::Linear> numbers_;
  std::shared_ptr<nn::Transformer> left_, right_;
  std::shared_ptr<nn::Linear> head_;
  at::Tensor scale_;
};

train::Recipe two_towers() {
  return {.name = "two_towers",
          .defaults = "--fp64 --global-batch-size 8 --train-iters 4 --lr 1e-2 --num-workers 0",
          // The second is also the name of a built-in option that this recipe does not have.
          .options = {{"width", 8, "The towers' width.", config::Role::architecture, 2},
                      {"seq-length", 30, "The train items.", config::Role::data},
                      {"tags", std::vector<std::string>(), "Any words."}},
          .dataset =
              [](const train::Setup& setup) {
                return std::make_shared<Pairs>(setup.seed(), setup.option<int64_t>("seq-length"));
              },
          .task =
              [](const train::Setup& setup, const nn::Scope& scope) {
                return std::make_shared<TwoTowers>(scope, setup.option<int64_t>("width"));
              }};
}

config::Settings own_settings(const std::string& flags) {
  return config::parse(two_towers().blank_settings(), words(flags)).settings;
}

// Returns every number that a run reports.
at::Tensor reported_by(const std::string& flags, int ranks) {
  const auto settings = own_settings(flags);
  return on_ranks(ranks,
                  [&](const dist::World& world) {
                    train::Trainer trainer(two_towers(), settings, world,
                                           {.overlap_weight_gather = true});
                    std::vector<double> numbers;
                    while (trainer.progress().iteration < 4) {
                      const auto step = trainer.step();
                      numbers.insert(numbers.end(),
                                     {step.loss, step.grad_norm, step.metrics.at("error"),
                                      step.metrics.at("large_error")});
                    }
                    const auto score = trainer.evaluate(train::Split::valid);
                    numbers.insert(numbers.end(), {score.loss, score.metrics.at("error"),
                                                   score.metrics.at("large_error")});
                    return at::cat({at::tensor(numbers, at::kDouble),
                                    trainer.predict(train::Split::test).flatten()});
                  })
      .back();
}

// Returns the rows of metrics, without their times.
std::vector<nlohmann::json> rows_of_example(const std::string& line) {
  Process process(command_line("../examples/" + line + " --metrics-file metrics.jsonl"));
  const int status = process.wait();
  CAPTURE(line, process.errors());
  REQUIRE(status == 0);
  return process.metrics();
}

void check_same_rows(const std::vector<nlohmann::json>& found,
                     std::span<const nlohmann::json> expected) {
  REQUIRE(found.size() == expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    for (const char* key : {"iteration", "loss", "grad_norm", "absolute_error"}) {
      CHECK_THAT(found[i].value(key, -1.0), WithinRel(expected[i].value(key, -1.0), 1e-10));
    }
  }
}

}  // namespace

TEST_CASE("a task with two towers reports the same under every layout", "[library][device]") {
  const auto [flags, ranks] = GENERATE(table<std::string, int>(
      {{"--micro-batch-size 1 --zero-stage 2 --ddp-bucket-size 100", 4},
       {"--tensor-model-parallel-size 2 --sequence-parallel --ring-size 2", 4},
       {"--tensor-model-parallel-size 2 --ulysses-size 2 --recompute-granularity full", 4},
       {"--pipeline-model-parallel-size 2 --pipeline-schedule zb-v --micro-batch-size 2 "
        "--zero-stage 3",
        4},
       {"--pipeline-model-parallel-size 3 --tensor-model-parallel-size 2 --sequence-parallel "
        "--micro-batch-size 4 --enable-layer-redistribution",
        6}}));
  CAPTURE(flags);
  const auto expected = reported_by("", 1);
  CHECK((reported_by(flags, ranks) / expected - 1).abs().max().item<double>() < 1e-10);
}

TEST_CASE("a metric is the mean over the samples, by its own count if it has one", "[library]") {
  train::Trainer trainer(two_towers(), own_settings("--micro-batch-size 4"), alone());
  const auto targets = trainer.dataset().read({train::Split::valid, {0, 13}}).targets[0];
  const auto errors = (trainer.predict(train::Split::valid).squeeze(1) - targets).abs();
  const auto score = trainer.evaluate(train::Split::valid);
  CHECK_THAT(score.loss, WithinRel(errors.square().mean().item<double>(), 1e-12));
  CHECK_THAT(score.metrics.at("error"), WithinRel(errors.mean().item<double>(), 1e-12));
  CHECK_THAT(score.metrics.at("large_error"),
             WithinRel(errors.masked_select(errors.gt(1)).mean().item<double>(), 1e-12));
}

TEST_CASE("a recipe's options are flags, keys and parts of its checkpoints", "[library]") {
  const Scratch scratch;
  const std::string file = scratch.write("run.yaml", "width: 12\ntags: [a, b]\n"),
                    run = scratch / "run";
  const auto settings =
      own_settings("--config " + file + " --seq-length 40 --lr 0.5 --save " + run);
  CHECK((settings.own.at("tags") == config::OptionValue(std::vector<std::string>{"a", "b"})));
  CHECK(settings.lr == 0.5);
  CHECK((own_settings("--config " + scratch.write("again.yaml", config::to_yaml(settings)).string())
             .own == settings.own));
  CHECK_THAT(config::parse(two_towers().blank_settings(), {"--help"}).text,
             ContainsSubstring("The towers' width. Default: 8.") &&
                 !ContainsSubstring("--num-layers N") && !ContainsSubstring("Required. Default"));
  CHECK_THROWS_WITH(own_settings("--width 1"), ContainsSubstring("--width 1 must be at least 2"));
  CHECK_THROWS_WITH(own_settings("--widht 4"), ContainsSubstring("did you mean --width"));
  CHECK_THROWS_WITH(own_settings("--num-layers 4"), ContainsSubstring("not of two_towers"));
  {
    train::Trainer trainer(two_towers(), settings, alone());
    trainer.step();
    trainer.save();
    trainer.saver()->wait();
  }
  const auto resume = [&](const std::string& flags) {
    return train::set_up(two_towers(), train::find_start(own_settings("--load " + run + flags), 1));
  };
  CHECK((resume("").settings.own == settings.own));
  CHECK(resume("").settings.lr == 0.5);
  CHECK((resume(" --skip-train").settings.own == settings.own));
  CHECK_THROWS_WITH(resume(" --width 8"), ContainsSubstring("--width is 8 here and 12 there"));
  CHECK_THROWS_WITH(resume(" --seq-length 41"), ContainsSubstring("the train data are"));
  CHECK_THAT(error_of("pretrain_gpt --load " + run), ContainsSubstring("a run of two_towers"));
  CHECK_THAT(error_of("vitpar convert --to hf --output out --input " + run),
             ContainsSubstring("--to safetensors"));
}

TEST_CASE("a task that would depend on the layout is refused", "[library]") {
  struct Careless : train::Task {
    Careless(const nn::Scope& scope, const std::string& fault)
        : Task(scope, train::Targets::per_sample, {.tokens = 4}),
          draws(fault == "draws"),
          detaches(fault == "detaches") {
      shift = scope.first_stage().add_parameter(*this, "shift", {1});
      register_buffer("slopes",
                      at::full({2}, fault == "own buffer" ? scope.mesh.world().rank() : 0));
      if (fault == "no record") {
        weight = register_parameter("weight", at::ones({1}, at::kDouble));
      } else {
        weight =
            (fault == "no stage" ? scope : scope.last_stage()).add_parameter(*this, "weight", {1});
      }
    }
    Tensors embed(const Tensors& inputs, const ops::Microbatch& /*microbatch*/) override {
      return {inputs[1] + shift};
    }
    Tensors forward(int /*stage*/, const Tensors& x,
                    const ops::Microbatch& /*microbatch*/) override {
      return {at::dropout(x[0], 0.5, draws)};
    }
    train::Loss loss(const Tensors& x, const Tensors& /*targets*/,
                     const ops::Microbatch& /*microbatch*/) override {
      return {(weight * (detaches ? x[0].detach() : x[0])).sum()};
    }

    bool draws, detaches;
    at::Tensor shift, weight;
  };
  const auto step = [](const std::string& fault, int ranks) {
    auto recipe = two_towers();
    recipe.task = [&](const train::Setup& /*setup*/, const nn::Scope& scope) {
      return std::make_shared<Careless>(scope, fault);
    };
    run_ranks(ranks, [&](const dist::World& world) {
      train::Trainer(
          recipe,
          own_settings(fault == "own buffer" ? ""
                                             : concat("--pipeline-model-parallel-size ", ranks)),
          world, {.refuses_generator = true})
          .step();
    });
  };
  CHECK_NOTHROW(step("", 2));
  CHECK_THROWS_WITH(step("no record", 1), ContainsSubstring("Scope::add"));
  CHECK_THROWS_WITH(step("no stage", 2), ContainsSubstring("belongs to no pipeline stage"));
  CHECK_THROWS_WITH(step("own buffer", 2), ContainsSubstring("slopes differs between the ranks"));
  CHECK_THROWS_WITH(step("detaches", 2), ContainsSubstring("no gradient has reached output 0"));
  CHECK_THROWS_WITH(step("draws", 1), ContainsSubstring("LibTorch's random generator"));
}

TEST_CASE("the example task equals one rank in fp64, also across a resume", "[library]") {
  const std::string task = "own_task --fp64 --train-iters 6 --eval-interval 4 --eval-iters 2 ";
  const auto expected = rows_of_example(task);
  REQUIRE(expected.size() == 9);
  CHECK(expected[5]["loss"] < expected[0]["loss"]);
  const std::vector<std::string> layouts{
      "--nproc 3 --zero-stage 1",
      "--nproc 4 --tensor-model-parallel-size 2 --sequence-parallel --ring-size 2 --zero-stage 3",
      "--nproc 4 --pipeline-model-parallel-size 2 --pipeline-schedule zb-v --micro-batch-size 6 "
      "--zero-stage 2",
      "--nproc 4 --pipeline-model-parallel-size 2 --tensor-model-parallel-size 2 "
      "--micro-batch-size 12"};
  for (size_t i = 0; i < layouts.size(); ++i) {
    CAPTURE(layouts[i]);
    const Scratch scratch;
    const std::string folder =
        concat(" --save ", scratch.path().string(), " --load ", scratch.path().string());
    check_same_rows(rows_of_example(concat(task, layouts[i], folder, " --exit-interval 3")),
                    std::span(expected).first(3));
    check_same_rows(rows_of_example(concat(task, layouts[(i + 1) % layouts.size()], folder)),
                    std::span(expected).subspan(3));
  }
}

TEST_CASE("a recipe's default data give way to a checkpoint's", "[library]") {
  const Scratch scratch;
  const std::string text = scratch.write("text.txt", std::string(40'000, 'a')),
                    run = scratch / "run";
  output_of("../examples/own_rule --split 8,1,1 --exit-interval 2 --data-path " + text +
            " --save " + run);
  for (const char* use : {"", " --skip-train"}) {
    CHECK_THAT(output_of(concat("../examples/own_rule --load ", run, use)),
               ContainsSubstring("--data-path " + text));
  }
}

TEST_CASE("the contrastive example learns, keeps the promise, and is counted in pairs",
          "[library]") {
  CHECK(rows_of_example("two_towers").back()["accuracy"] > 0.7);  // chance is 1 in 8
  for (const char* layout :
       {"--pipeline-model-parallel-size 4 --micro-batch-size 2",
        "--tensor-model-parallel-size 2 --sequence-parallel --ring-size 2 --zero-stage 3"}) {
    CHECK_THAT(
        output_of(concat("../examples/two_towers --nproc 4 --fp64 --verify-layout 2 ", layout)),
        ContainsSubstring("within") && !ContainsSubstring("BEYOND"));
  }
  const auto flops_of = [](const char* flags) {
    const std::string text = output_of(concat("../examples/two_towers --dry-run ", flags));
    return std::stod(text.substr(text.find("FLOPs: ") + 7));
  };
  CHECK_THAT(flops_of("--pairs 80"), WithinRel(10 * flops_of(""), 1e-3));
  CHECK_THAT(error_of("../examples/two_towers --dry-run --ring-size 8"),
             ContainsSubstring("5 tokens cannot be spread"));
}

TEST_CASE("a resumed run may thaw a weight, and may not lose one", "[library]") {
  const Scratch scratch;
  const auto settings =
      own_settings(concat("--save ", scratch.path().string(), " --load ", scratch.path().string()));
  auto locked = two_towers();
  locked.groups = [](const train::Setup& /*setup*/) {
    return std::vector<optim::ParameterGroup>{{.names = {"scale"}, .frozen = true}};
  };
  {
    train::Trainer trainer(locked, settings, alone());
    trainer.step();
    trainer.save();
    trainer.saver()->wait();
  }
  {
    // Adam's first step moves a weight by the learning rate.
    train::Trainer trainer(two_towers(), settings, alone());
    const double lr = trainer.step().lr;
    CHECK_THAT(std::abs(trainer.task().named_parameters()["scale"].item<double>() - 2),
               WithinRel(lr, 1e-4));
  }
  auto smaller = two_towers();
  smaller.task = [](const train::Setup& /*setup*/, const nn::Scope& scope) {
    return std::make_shared<TwoTowers>(scope, 8, 1);
  };
  CHECK_THROWS_WITH(train::Trainer(smaller, settings, alone()),
                    ContainsSubstring("lacks, such as right.layers.1"));
}

TEST_CASE("the examples of a block and a rule keep the promise", "[library]") {
  for (const char* line : {"own_block --nproc 4 --tensor-model-parallel-size 2 --zero-stage 3 "
                           "--recompute-granularity full",
                           "own_rule --nproc 4 --pipeline-model-parallel-size 2 --zero-stage 2 "
                           "--micro-batch-size 2"}) {
    CHECK_THAT(output_of(concat("../examples/", line, " --fp64 --verify-layout 3")),
               ContainsSubstring("within") && !ContainsSubstring("BEYOND"));
  }
  // Two norms of 16 in each of the two blocks, beyond pretrain_gpt's 118,528.
  CHECK_THAT(
      output_of("../examples/own_block --dry-run --log-flops"),
      ContainsSubstring("with 118592 parameters") && ContainsSubstring("layers.*.query_norm"));
}

}  // namespace vitpar::test
