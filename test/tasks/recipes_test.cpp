// Mixing, a masked autoencoder's images, the weights' average and layer-wise decay, in whole runs.

#include <cmath>

#include "data/image_files.h"
#include "support/check.h"
#include "support/promise.h"
#include "support/scratch.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

using data::Split;

// Its images are padded, and it has 7 tokens.
const std::string kRecipeVit =
    " --num-layers 2 --hidden-size 8 --num-attention-heads 2 --init-method-std 0.3 --img-h 5 "
    "--img-w 7 --patch-dim 2 4 --num-channels 1 --global-batch-size 6 --lr 0.02 --eval-iters 1 ";
const std::string kRecipeShapes = kRecipeVit + "--shapes-data --data-mean 0.4 --data-std 0.3 ";
const std::string kRecipeDecoder =
    " --task mae --decoder-num-layers 1 --decoder-hidden-size 8 --decoder-num-attention-heads 2 ";

config::Settings recipe_settings(const std::string& flags) {
  return config::parse(config::Program::vit, words(flags)).settings;
}

Run recipe_run(const std::string& flags, int ranks = 1) {
  return record_run(config::Program::vit, words(flags), ranks);
}

// The master weights of a trainer's rank.
TensorMap weights_held(train::Trainer& trainer) {
  TensorMap weights;
  for (const optim::Part& part : trainer.optimizer().parts()) {
    weights[part.record.name] = part.weights.to(at::kCPU, at::kDouble, false, /*copy=*/true);
  }
  return weights;
}

TEST_CASE("a sample is mixed with its mirror in the global batch, whatever its size", "[tasks]") {
  const std::string flags = kRecipeShapes + "--fp64 --hidden-dropout 0 --attention-dropout 0 " +
                            "--train-iters 3 --label-smoothing 0.2 --augment flip ";
  auto settings = recipe_settings(flags + "--mixup-alpha 2");
  settings.global_batch_size.reset();
  settings.step_batch_size_schedule = {"0:3", "3:4"};
  BuiltInTrainer trainer(settings, alone());
  const auto plain = set_up(recipe_settings(flags));
  for (int64_t step = 0; step < 3; ++step) {
    const Span samples = trainer.batch_of(step);
    REQUIRE(samples.size() == (step == 0 ? 3 : 4));
    const auto batch = read_whole(plain, Split::train, samples);
    const double share = data::draw_mix({2, 0, plain.seed()}, {5, 7}, step).share;
    const auto mixed = [&](const at::Tensor& x) { return share * x + (1 - share) * x.flip(0); };
    const auto inputs = read_whole(trainer.setup(), Split::train, samples).inputs[0];
    CHECK(error(inputs, mixed(batch.inputs[0])) < 1e-6);
    const auto labels = mixed(at::one_hot(batch.targets[0], 5).to(at::kDouble) * 0.8 + 0.04);
    const auto logits = trainer.task().forward(0, {inputs.to(device())}, {trainer.task().layout()});
    const auto loss = at::cross_entropy_loss(logits[0].detach().cpu(), labels).item<double>();
    CHECK_THAT(trainer.step().loss, WithinRel(loss, 1e-12));
  }
  CHECK(read_whole(trainer.setup(), Split::valid, {0, 4})
            .inputs[0]
            .equal(read_whole(plain, Split::valid, {0, 4}).inputs[0]));
}

TEST_CASE("mixing and reconstruction keep the promise around a bad sample", "[tasks][device]") {
  const Scratch scratch;
  for (int i = 0; i < 9; ++i) {
    // Only one sequence rank meets the NaN.
    auto volume = noise(concat(i), {3, 5, 7, 1}, at::kFloat).cpu();
    volume[2][4][6].fill_(i == 4 ? NAN : 0);
    scratch.write(concat("volumes/train/", i % 3, "/", i, ".npy"),
                  data::checks::npy_bytes(volume, "<f4"));
    const auto png = data::checks::png_bytes(volume[0].mul(40).add(128).to(at::kByte));
    scratch.write(concat("pictures/train/", i, ".png"), i == 4 ? png.substr(0, 50) : png);
    scratch.write(concat("pictures/valid/", i % 2, ".png"), png);
  }
  const auto on = [&](const char* folder) {
    return concat(kRecipeVit, "--max-bad-samples 1 --data-path ", (scratch / folder).string());
  };
  const std::string run =
      concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string());
  check_promise(
      config::Program::vit,
      on("volumes") + " --patch-dim 2 --mixup-alpha 1 --cutmix-alpha 1 --eval-iters 0", "--fp64",
      {{8, "--ring-size 2 --pipeline-model-parallel-size 2 --micro-batch-size 1 --exit-interval 3" +
               run},
       {2, "--ulysses-size 2 --micro-batch-size 2" + run}},
      6);
  const std::string mae = on("pictures") + kRecipeDecoder +
                          "--mask-ratio 0.5 --augment resized-crop --rand-augment 2 9";
  check_promise(config::Program::vit, mae, "--fp64", 4,
                "--ulysses-size 2 --pipeline-model-parallel-size 2 --micro-batch-size 2", 3);
  const auto held_out = recipe_run(mae + " --train-iters 1").evaluation;
  CHECK((held_out.targets == 2 && held_out.loss > 0));
}

TEST_CASE("padded bytes for a GPU become the patches that a CPU reads", "[tasks]") {
  const Scratch scratch;
  scratch.write("train/a/0.png", data::checks::png_bytes(at::full({5, 7, 1}, 9, at::kByte)));
  const auto setup = set_up(recipe_settings(
      concat(kRecipeVit, "--train-iters 1 --data-mean 0.5 --data-path ", scratch.path().string())));
  const tasks::ImageDataset for_device(images_of(setup), train::vit_options(setup.settings),
                                       at::kMeta);
  const train::Request request{Split::train, {0, 2}, {{2, 3}, {5, 7}}};
  const auto bytes = for_device.read(request).inputs;
  REQUIRE(bytes[0].scalar_type() == at::kByte);
  CHECK(setup.dataset->on_device(bytes)[0].equal(setup.dataset->read(request).inputs[0]));
}

TEST_CASE("the average is debiased, evaluated, and resumed under any layout", "[tasks][device]") {
  constexpr double kDecay = 0.9;
  const std::string flags = kRecipeShapes + "--fp64 --train-iters 4 ";
  BuiltInTrainer plain(recipe_settings(flags), alone());
  const TensorMap initial = weights_held(plain);
  TensorMap textbook = initial;
  std::vector<TensorMap> trained;
  while (trained.size() < 4) {
    plain.step();
    for (const auto& [name, weight] : trained.emplace_back(weights_held(plain))) {
      textbook[name] = kDecay * textbook[name] + (1 - kDecay) * weight;
    }
  }
  // The key's bias has no gradient but rounding, so all the weights are compared as one.
  const auto distance = [&](const Scratch& folder, const std::string& prefix, const auto& wanted) {
    const checkpoint::Checkpoint saved(folder.path());
    Tensors ours, theirs;
    for (const auto& [name, weight] : initial) {
      ours.push_back(saved.read(prefix + name).flatten());
      theirs.push_back(wanted(name));
    }
    return error(at::cat(ours), at::cat(theirs));
  };
  const auto last = [&](const std::string& name) { return trained[3].at(name); };
  const auto job = [&](const Scratch& folder, const std::string& more, int ranks = 1) {
    const std::string path = folder.path();
    return recipe_run(concat(flags, "--save ", path, " --load ", path, " ", more), ranks);
  };

  const Scratch always, late, early;
  job(always, "--ema-decay 0.9 --exit-interval 2 --zero-stage 3 --tensor-model-parallel-size 2", 4);
  const Run end = job(always, "--zero-stage 1 --pipeline-model-parallel-size 2", 4);
  const double left = std::pow(kDecay, 4);
  CHECK(distance(always, "", [&](const std::string& name) {
          return (textbook.at(name) - left * initial.at(name)) / (1 - left);
        }) < 1e-9);
  CHECK(distance(always, "optimizer/trained_weights/", last) < 1e-9);
  BuiltInTrainer scorer(
      recipe_settings(concat("--skip-train --fp64 --eval-iters 1 --global-batch-size 6 --load ",
                             always.path().string())),
      alone());
  CHECK_THAT(scorer.evaluate(Split::valid).loss, WithinRel(end.evaluation.loss, 1e-10));
  CHECK(std::abs(plain.evaluate(Split::valid).loss - end.evaluation.loss) > 1e-4);

  job(late, "--exit-interval 2");
  job(late, "--ema-decay 0.5");
  CHECK(distance(late, "", [&](const std::string& name) {
          return (0.5 * trained[2].at(name) + trained[3].at(name)) / 1.5;
        }) < 1e-9);
  job(early, "--ema-decay 0.5 --exit-interval 2");
  job(early, "--ema-decay 0");
  CHECK(distance(early, "", last) < 1e-9);

  const BuiltInTrainer averaging(recipe_settings(flags + "--ema-decay 0.9"), alone());
  CHECK(averaging.estimate().memory[0].optimizer == 1.5 * plain.estimate().memory[0].optimizer);
}

TEST_CASE("evaluating the average or restarting changes no bit of the run", "[tasks][device]") {
  const std::string layout = GENERATE("--bf16 --zero-stage 1", "--zero-stage 3");
  const std::string flags = kRecipeShapes + "--ema-decay 0.9 --train-iters 5 " + layout;
  auto recipe = tasks::vit_recipe("ViT");
  recipe.groups = [](const train::Setup&) {
    return std::vector<optim::ParameterGroup>{{.names = {"*.0.mlp.*"}, .frozen = true}};
  };
  // Returns each rank's last score and weights. The evaluations after steps 2 and 3 are stopped.
  const auto job = [&](const Scratch& folder, int64_t steps, bool evaluates) {
    const std::string path = folder.path();
    const auto settings = recipe_settings(concat(flags, " --save ", path, " --load ", path));
    return on_ranks(2, [&](const dist::World& world) {
      bool stops = false;
      train::Trainer trainer(
          recipe, settings, world,
          {.overlap_weight_gather = true, .wants_to_stop = [&] { return stops; }});
      std::vector<double> numbers;
      while (trainer.progress().iteration < steps) {
        stops = trainer.step().iteration / 2 == 1;
        try {
          if (evaluates || trainer.progress().iteration == 5) {
            numbers = {trainer.evaluate(Split::valid).loss};
          }
        } catch (const train::Stopped&) {  // NOLINT(bugprone-empty-catch): the run goes on
        }
      }
      trainer.save();
      trainer.saver()->wait();
      for (const auto& [name, weight] : weights_held(trainer)) {
        numbers.push_back(weight.sum().item<double>());
      }
      return numbers;
    });
  };
  const Scratch plain, restarted;
  job(restarted, 3, true);
  CHECK(job(restarted, 5, true) == job(plain, 5, false));
}

TEST_CASE("each block learns at the layer decay times the rate of the next", "[tasks][device]") {
  const std::string model = GENERATE(
      as<std::string>{}, "--layer-scale 0.5 --head-type tanh --pipeline-model-parallel-size 2",
      "--pooling mean --position-embedding-type sincos --zero-stage 1", kRecipeDecoder);
  const Run run =
      recipe_run(kRecipeShapes + "--fp64 --train-iters 1 --optimizer sgd --clip-grad 0 " +
                     "--weight-decay 0 --layer-decay 0.5 " + model,
                 2);
  for (const auto& [name, gradient] : run.gradients) {
    CAPTURE(model, name);
    const bool embeds =
        name == "class_token" || name.starts_with("patches.") || name.starts_with("positions.");
    const double factor = embeds                                      ? 0.125
                          : name.starts_with("transformer.layers.0.") ? 0.25
                          : name.starts_with("transformer.layers.1.") ? 0.5
                                                                      : 1;
    CHECK(at::allclose(run.initial.at(name) - run.final.at(name), 0.02 * factor * gradient, 1e-9,
                       1e-15));
  }
}

}  // namespace
}  // namespace vitpar::test
