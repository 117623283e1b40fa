// What a ViT keeps of a checkpoint of another task, pooling or image size.
// test/interop/test_pretrained_vits.py compares the interpolation with transformers'.

#include <set>

#include "support/commands.h"
#include "vitpar/config/command.h"

namespace vitpar::test {
namespace {

const std::string kTuningRun =
    " --mock-data --lr 0.01 --train-iters 1 --global-batch-size 4 --eval-iters 0 --fp64 ";
const std::string kSmallDecoder =
    " --decoder-num-layers 1 --decoder-hidden-size 12 --decoder-num-attention-heads 2";

// A model that has been trained for a step, and the runs that start from it.
struct TrainedVit {
  explicit TrainedVit(const std::string& flags)
      : weights(record_run(config::Program::vit,
                           words(concat("--num-layers 2 --hidden-size 8 --num-attention-heads 2 "
                                        "--img-h 4 --img-w 6 --patch-dim 2 --num-channels 1",
                                        kTuningRun, flags, " --save ", scratch.path().string())),
                           1)
                    .final) {}

  std::vector<std::string> flags_for(const std::string& flags) const {
    return words(concat(kTuningRun, "--seed 9 --load ", scratch.path().string(), " ", flags));
  }

  train::Setup setup_for(const std::string& flags) const {
    return set_up(config::parse(config::Program::vit, flags_for(flags)).settings);
  }

  TensorMap tuned(const std::string& flags, int ranks = 1) const {
    return record_run(config::Program::vit, flags_for("--finetune " + flags), ranks).initial;
  }

  // Returns the first parts of the names of the weights that a new run does not take as they are.
  std::string changed_by(const std::string& flags) const {
    std::set<std::string> parts;
    for (const auto& [name, values] : tuned(flags)) {
      if (!weights.contains(name) || !weights.at(name).equal(values)) {
        parts.insert(name.substr(0, name.find('.')));
      }
    }
    return c10::Join(" ", parts);
  }

  Scratch scratch;
  TensorMap weights;
};

}  // namespace

TEST_CASE("a ViT keeps the encoder of any task, and a head only of its own", "[tasks]") {
  // Each head has four rows.
  const std::vector<std::pair<std::string, std::string>> heads{
      {"--task classify --num-classes 4", "head"},
      {"--task multilabel --num-classes 4", "head"},
      {"--task regress --num-targets 4 --loss l1", "head"},
      {"--task dense --num-targets 1", "dense_head"},
      {"--task mae --mask-ratio 0.5" + kSmallDecoder, "decoder"},
      {"--task segment --num-classes 4", "dense_head"},
      {"--task dense --num-targets 4", "dense_head"}};
  for (const auto& [stored, stored_head] : heads) {
    const TrainedVit trained(stored);
    for (const auto& [own, head] : heads) {
      CAPTURE(stored, own);
      CHECK(trained.changed_by(own) == (own == stored ? "" : head));
    }
  }
}

TEST_CASE("the options of a checkpoint's task give way to those of a new task", "[tasks]") {
  const TrainedVit mae("--task mae --mask-ratio 0.5 --decoder-ffn-hidden-size 5" + kSmallDecoder);
  const auto classifier = mae.setup_for("--finetune --task classify --num-classes 3");
  CHECK((classifier.settings.mask_ratio == 0.75 && !classifier.settings.decoder_ffn_hidden_size));
  CHECK_THAT(c10::Join("\n", classifier.notes),
             ContainsSubstring("without the decoder") && ContainsSubstring("a new head"));
  CHECK(mae.setup_for("--finetune").settings.mask_ratio == 0.5);
  CHECK(mae.changed_by("--patch-dim 2 2").empty());
  CHECK(mae.changed_by("--decoder-num-attention-heads 3") == "decoder");
  CHECK_THROWS_WITH(mae.setup_for("--finetune --patch-dim 2 1"), ContainsSubstring("--patch-dim"));
  CHECK_THROWS_WITH(mae.setup_for("--finetune --img-d 4"), ContainsSubstring("of 2 axes"));
  CHECK_THROWS_WITH(mae.setup_for("--skip-train --task classify"),
                    ContainsSubstring("--task is classify here and mae there"));

  const TrainedVit tanh(
      "--num-classes 3 --pooling cls-mean --head-type tanh --img-resize shortest-edge "
      "--img-resize-to 5 --img-crop 4");
  const auto dense = tanh.setup_for("--finetune --task dense --num-targets 1").settings;
  CHECK((dense.pooling == "cls" && dense.head_type == "linear" && dense.img_crop.empty()));
  const auto larger = tanh.setup_for("--finetune --num-classes 3 --img-h 8 --img-w 18").settings;
  CHECK(larger.img_resize_to == std::vector<int64_t>{15});
  CHECK(larger.img_crop == std::vector<int64_t>{8, 12});
}

TEST_CASE("a recipe that derives from the ViT's is evaluated with its stored buffers", "[tasks]") {
  const Scratch scratch;
  auto recipe = tasks::vit_recipe("counting");
  recipe.task = [build = recipe.task](const train::Setup& setup, const nn::Scope& scope) {
    auto task = build(setup, scope);
    task->register_buffer("count", at::full({2}, setup.settings.skip_train ? 0.0 : 5.0));
    return task;
  };
  const auto settings_of = [&](const std::string& flags) {
    return config::parse(config::Program::vit, words(concat(flags, scratch.path().string())))
        .settings;
  };
  const dist::World world = alone();
  {
    train::Trainer trainer(
        recipe,
        settings_of(concat(kTuningRun,
                           "--num-layers 1 --hidden-size 8 --num-attention-heads 2 --img-h 4 "
                           "--patch-dim 2 --save ")),
        world);
    trainer.step();
    trainer.save();
    trainer.saver()->wait();
  }
  train::Trainer judge(recipe, settings_of("--skip-train --load "), world);
  CHECK(judge.task().named_buffers()["count"].eq(5).all().item<bool>());
}

TEST_CASE("the patches keep their positions when a class token comes or goes", "[tasks]") {
  const TrainedVit with_token("--num-classes 3");
  CHECK(with_token.changed_by("--num-classes 3 --pooling cls-mean") == "head");
  CHECK(with_token.changed_by("--num-classes 3 --pooling mean") == "head positions");
  CHECK(with_token.tuned("--num-classes 3 --pooling mean")
            .at("positions.weight")
            .equal(with_token.weights.at("positions.weight").slice(0, 1)));

  const TrainedVit without("--num-classes 3 --pooling mean");
  CHECK(without.tuned("--num-classes 3 --pooling cls")
            .at("positions.weight")
            .slice(0, 1)
            .equal(without.weights.at("positions.weight")));

  const TrainedVit in_a_row("--num-classes 3 --position-embedding-type sinusoidal");
  const std::string mean = "--num-classes 3 --pooling mean";
  CHECK_THROWS_WITH(in_a_row.tuned(mean), ContainsSubstring("would shift them"));
  CHECK(in_a_row.tuned(mean + " --position-embedding-type learned_absolute")
            .at("positions.weight")
            .select(1, 0)
            .allclose(at::arange(1, 7, at::kDouble).sin()));
}

TEST_CASE("a volume's positions are interpolated alike under any layout", "[tasks]") {
  const TrainedVit mae("--task mae --img-d 4" + kSmallDecoder);
  const TensorMap alone = mae.tuned("--img-d 8");
  for (const char* name : {"positions.weight", "decoder.positions.weight"}) {
    // The new planes' centres are at -1/4, 1/4, 3/4 and 5/4, where the stored ones are at 0 and 1.
    const auto parts = mae.weights.at(name).split_with_sizes({1, 6, 6});
    CHECK(alone.at(name).allclose(at::cat({parts[0], parts[1], parts[1].lerp(parts[2], 0.25),
                                           parts[1].lerp(parts[2], 0.75), parts[2]})));
  }
  for (const std::string layout :
       {"--zero-stage 3", "--zero-stage 1 --tensor-model-parallel-size 2",
        "--zero-stage 2 --pipeline-model-parallel-size 2 --ulysses-size 2"}) {
    for (const auto& [name, values] : mae.tuned("--img-d 8 " + layout, 4)) {
      CAPTURE(layout, name);
      CHECK(values.equal(alone.at(name)));
    }
  }
}

}  // namespace vitpar::test
