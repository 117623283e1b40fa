// Predictions for tokens, their pictures, and the windows and rollouts of `vitpar predict`.

#include "vitpar/tasks/predict.h"

#include <ATen/ATen.h>

#include <sstream>

#include "support/check.h"
#include "support/process.h"
#include "support/ranks.h"
#include "support/run.h"
#include "support/scratch.h"
#include "vitpar/config/command.h"
#include "vitpar/models/patchify.h"
#include "vitpar/train/report.h"

namespace vitpar::test {
namespace {

const std::string kPredictingModel =
    "--num-layers 2 --hidden-size 8 --num-attention-heads 2 --init-method-std 0.3 --patch-dim 2 "
    "--global-batch-size 2 --train-iters 1 --lr 1e-3 --fp64 ";

config::Settings vit_settings_of(const std::string& flags) {
  return config::parse(config::Program::vit, words(flags)).settings;
}

void predict_on(int ranks, const std::string& flags) {
  const auto settings = config::parse(config::Program::predict, words(flags)).settings;
  run_ranks(ranks, [&](const dist::World& world) { tasks::predict_files(settings, world); });
}

std::string write_doubles(const Scratch& folder, const std::string& name,
                          const at::Tensor& values) {
  std::string header = "{'descr': '<f8', 'fortran_order': False, 'shape': (";
  for (const int64_t side : values.sizes()) {
    header += concat(side, ",");
  }
  (header += ")}").resize(117, ' ');
  const auto plain = values.contiguous();
  return folder.write(name, std::string("\x93NUMPY\1\0\x76\0", 10) + header + "\n" +
                                std::string(static_cast<char*>(plain.data_ptr()), plain.nbytes()));
}

// Returns the values at the end of a .npy file of fp32.
at::Tensor read_floats(const std::filesystem::path& path, const std::vector<int64_t>& shape) {
  std::string bytes = read_file(path);
  bytes.erase(0, bytes.size() - 4 * product(shape));
  return at::from_blob(bytes.data(), shape, at::kFloat).to(at::kDouble);
}

// Trains for a step and saves, and then is the model without the trainer's machinery.
struct SavedVit {
  explicit SavedVit(const std::string& flags)
      : trainer(vit_settings_of(kPredictingModel + flags), world) {
    trainer.step();
    trainer.save();
    trainer.saver()->wait();
    trainer.task().eval();
  }

  // window: [height, width, channels] in the data's units. Returns the head's output.
  at::Tensor operator()(const at::Tensor& window) {
    const at::NoGradGuard no_grad;
    const config::Settings& s = trainer.settings();
    const auto standard =
        ((window - at::tensor(s.data_mean)) / at::tensor(s.data_std)).nan_to_num();
    const auto& vit = dynamic_cast<const tasks::VitTask&>(trainer.task()).vit();
    const auto patches = models::to_patches(standard.unsqueeze(0), 2).to(device());
    const auto out = vit.forward(patches, {.layout = vit.layout()}).cpu();
    return out.dim() == 2 ? out[0] : models::from_patches(out, {{4, 6}, 2})[0];
  }

  // For a field of 7 x 10, windows of 4 x 6 that overlap by half start at these places.
  at::Tensor blend(const at::Tensor& field, int64_t outputs) {
    const auto tent =
        at::outer(at::tensor({1., 2., 2., 1.}), at::tensor({1., 2., 3., 3., 2., 1.})).unsqueeze(2);
    const auto sum = at::zeros({7, 10, outputs}, at::kDouble), weights = at::zeros_like(sum);
    for (const int64_t y : {0, 1, 3}) {
      for (const int64_t x : {0, 2, 4}) {
        const auto part = [&](const at::Tensor& all) {
          return all.narrow(0, y, 4).narrow(1, x, 6);
        };
        part(sum).add_((*this)(part(field)) * tent);
        part(weights).add_(tent);
      }
    }
    return sum / weights;
  }

  dist::World world = alone();
  BuiltInTrainer trainer;
};

at::Tensor wavy_series(int64_t records) {  // [records, 7, 10, 2]
  return at::arange(records * 140, at::kDouble).square().sin().view({-1, 7, 10, 2}) * 3 + 280;
}

TEST_CASE("every layout predicts and draws the same patches", "[tasks]") {
  const std::string task =
      GENERATE("dense --num-targets 2",
               "mae --decoder-num-layers 1 --decoder-hidden-size 8 --decoder-num-attention-heads 2 "
               "--mask-ratio 0.4");
  const std::string flags =
      kPredictingModel + "--mock-data --img-h 3 --img-w 6 --num-channels 1 --task " + task;
  const auto run = [&](int ranks, const std::string& layout, Span samples) {
    return on_ranks(ranks, [&](const dist::World& world) {
      BuiltInTrainer trainer(vit_settings_of(flags + layout), world);
      const auto predicted = trainer.predict(data::Split::valid, samples);
      return std::pair(predicted, tasks::vit_recipe("ViT").pictures(trainer, data::Split::valid));
    });
  };
  const auto [expected, pictures] = run(1, "", {0, 8})[0];
  REQUIRE(expected.size(1) == 6);
  REQUIRE(pictures.size() == 2);
  // The first rank of the first layout holds only the class token and one patch.
  for (const char* layout :
       {" --ring-size 2 --tensor-model-parallel-size 2 --sequence-parallel",
        " --pipeline-model-parallel-size 2 --micro-batch-size 1 --zero-stage 3",
        " --ulysses-size 2 --tensor-model-parallel-size 2"}) {
    CAPTURE(task, layout);
    const auto results = run(4, layout, {3, 8});
    for (const auto& [predicted, drawn] : results) {
      CHECK(predicted.allclose(expected.slice(0, 3), 1e-9, 1e-12, /*equal_nan=*/true));
    }
    CHECK((results[0].second.at(1).png == pictures[1].png));
  }
}

TEST_CASE("a rollout blends windows and feeds its forecast back", "[tasks]") {
  const Scratch folder;
  const auto series = wavy_series(4);
  series.select(1, 2).select(1, 3).select(1, 0).fill_(NAN);
  const std::string input = write_doubles(folder, "series.npy", series), run = folder / "run";
  SavedVit model(concat("--task dense --lead-time 1 --input-steps 2 --img-h 4 --img-w 6 --split 1 ",
                        "--data-axes tyxc --data-path ", input, " --save ", run));
  const config::Settings& s = model.trainer.settings();
  Tensors expected;
  for (int64_t record = 1; record < 4; ++record) {
    at::Tensor before = series[record - 1], now = series[record];
    for (int step = 0; step < 3; ++step) {
      const auto change = model.blend(at::cat({before, now}, 2), 2);
      before =
          std::exchange(now, now + change * at::tensor(s.target_std) + at::tensor(s.target_mean));
      expected.push_back(now);
    }
  }
  const std::string flags =
      concat("--fp64 --rollout-steps 3 --window-overlap 0.5 --load ", run, " --input ", input);
  for (const auto& [ranks, layout] :
       {std::pair(1, ""), std::pair(4, " --ring-size 2 --micro-batch-size 1")}) {
    const auto output = folder / concat(ranks, ".npy");
    predict_on(ranks, concat(flags, layout, " --output ", output.string()));
    CHECK(read_floats(output, {9, 7, 10, 2}).allclose(at::stack(expected), 2e-7, 0, true));
    CHECK_THROWS_WITH(predict_on(1, flags + " --output " + output.string()),
                      ContainsSubstring("exists already"));
  }
  CHECK_THROWS_WITH(predict_on(1, concat(flags, " --lr 1 --output ", run, ".npy")),
                    ContainsSubstring("--lr cannot take effect"));
}

TEST_CASE("a segmentation blends logits, and a regression averages its windows", "[tasks]") {
  const Scratch folder;
  const auto series = wavy_series(2);
  const std::string input = write_doubles(folder, "in.npy", series), run = folder / "run";
  const std::string data = concat(" --img-h 4 --img-w 6 --split 1 --data-axes tyxc --data-path ",
                                  input, " --save ", run, " --target-path ");
  const std::string flags = concat("--fp64 --window-overlap 0.5 --load ", run, " --input ", input,
                                   " --output ", (folder / "out.npy").string());
  SECTION("segment") {
    SavedVit model("--task segment --target-axes tyx" + data +
                   write_doubles(folder, "y.npy", series.select(3, 0).floor() % 3));
    CHECK_THROWS_WITH(predict_on(1, flags + " --rollout-steps 2"),
                      ContainsSubstring("--lead-time"));
    predict_on(1, flags);
    const auto classes = read_floats(folder / "out.npy", {7, 10}).to(at::kFloat).view(at::kInt);
    CHECK(classes.equal(model.blend(series[1], 3).argmax(2).to(at::kInt)));
  }
  SECTION("regress") {
    SavedVit model("--task regress --target-axes tc" + data +
                   write_doubles(folder, "y.npy", series.select(1, 0).select(1, 0)));
    predict_on(2, flags + " --ring-size 2");
    const auto windows = series[1].unfold(1, 6, 2);  // [7, 3, 2, 6]
    Tensors outputs;
    for (const int64_t y : {0, 1, 3}) {
      for (const at::Tensor& window : windows.narrow(0, y, 4).transpose(2, 3).unbind(1)) {
        outputs.push_back(model(window));
      }
    }
    const config::Settings& s = model.trainer.settings();
    const auto mean =
        at::stack(outputs).mean(0) * at::tensor(s.target_std) + at::tensor(s.target_mean);
    CHECK(read_floats(folder / "out.npy", {2}).allclose(mean, 2e-7, 0));
    predict_on(1, flags + ".jsonl");
    const std::string rows = read_file(folder / "out.npy.jsonl");
    CHECK_THAT(std::stod(rows.substr(rows.rfind(':') + 1)),
               WithinRel(mean[1].item<double>(), 1e-9));
  }
}

TEST_CASE("a log line shows the first of many metrics", "[tasks]") {
  train::EvalRecord record{.loss = 3e-5, .metrics = {{"dice", 540}}};
  for (int label = 100; label < 200; ++label) {
    record.metrics[concat("dice/", label)] = 0.003;
  }
  const auto line = [&](bool terminal) {
    std::ostringstream out;
    train::Reporter(
        {.out = &out, .terminal = terminal, .is_language_model = false, .loss_name = "loss"})
        .evaluation(record);
    return out.str();
  };
  CHECK_THAT(
      line(true),
      ContainsSubstring("loss 3.00e-05  dice 540  dice/100 0.003  dice/101 0.003  and 98 more"));
  CHECK_THAT(line(false),
             ContainsSubstring("| loss value: 3.000000E-05 |") &&
                 ContainsSubstring("dice/101: 3.000000E-03 | metrics not shown: 98 |"));
}

}  // namespace
}  // namespace vitpar::test
