#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>

#include "data/image_files.h"
#include "io/files.h"
#include "process/mapped_files.h"
#include "support/commands.h"
#include "support/models.h"
#include "vitpar/config/command.h"
#include "vitpar/data/order.h"
#include "vitpar/train/trainer.h"

namespace vitpar::test {
namespace {

using data::Split;

const std::string kUnreadableVit =
    "--num-layers 2 --hidden-size 8 --num-attention-heads 2 --patch-dim 2 --lr 1e-2 --fp64 "
    "--global-batch-size 6 --train-iters 4 --eval-iters -1 --data-mean 0 --data-std 1 "
    "--deterministic-mode --data-path ";

// Train image 7 and valid image 3 have this one pixel, which only one sequence rank reads.
std::string write_flawed_arrays(const Scratch& scratch, float pixel) {
  for (const auto& [part, count, flawed] :
       {std::tuple("train", 12, 7), std::tuple("valid", 40, 3)}) {
    const auto images = noise(part, {count, 4, 4}, at::kFloat).cpu();
    images[flawed][3][3] = pixel;
    scratch.write(concat("data/", part, "_images.npy"), data::checks::npy_bytes(images, "<f4"));
    scratch.write(concat("data/", part, "_labels.npy"),
                  data::checks::npy_bytes(at::arange(count).remainder(2), "<i8"));
  }
  return kUnreadableVit + (scratch / "data").string() + " ";
}

config::Settings vit_settings_of(const std::string& flags) {
  return config::parse(Program::vit, words(flags)).settings;
}

// The mean loss of the samples other than that item, by the model alone.
double loss_without_item(train::Trainer& trainer, Split split, Span samples, int64_t item) {
  const at::NoGradGuard no_grad;
  train::Task& task = trainer.task();
  task.train(split == Split::train);
  double sum = 0, count = 0;
  for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
    if (trainer.dataset().item_of(split, sample) != item) {
      const train::Batch batch = read_whole(trainer.setup(), split, {sample, sample + 1});
      const ops::Microbatch context{
          .layout = task.layout(), .seed = 1234, .first_sample = sample, .deterministic = true};
      const auto logits = task.forward(0, {batch.inputs[0].to(device())}, context)[0];
      sum += at::cross_entropy_loss(logits, batch.targets[0].to(device())).item<double>();
      count += 1;
    }
  }
  return sum / count;
}

}  // namespace

TEST_CASE("bad samples are left out alike under every layout", "[train][device][endings]") {
  const Scratch scratch;
  // Both epochs meet the image, which counts once.
  const std::string flags = write_flawed_arrays(scratch, NAN) + "--max-bad-samples 1 ";
  BuiltInTrainer one(vit_settings_of(flags), alone());
  std::vector<double> expected;
  for (int64_t step = 0; step < 4; ++step) {
    expected.push_back(loss_without_item(one, Split::train, {6 * step, 6 * step + 6}, 7));
    CHECK_THAT(one.step().loss, WithinRel(expected.back(), 1e-10));
  }
  expected.push_back(loss_without_item(one, Split::valid, {0, 40}, 3));
  const auto score = one.evaluate(Split::valid);
  CHECK_THAT(score.loss, WithinRel(expected.back(), 1e-10));
  CHECK((score.samples == 39 && score.targets == 39 && one.progress().bad_samples.size() == 1));
  const auto guesses = one.predict(Split::valid);
  CHECK(guesses.select(1, 0).isnan().sum().item<int64_t>() == 1);
  const auto notes = one.take_notes();
  CHECK(notes.size() == 3);

  for (const auto& [ranks, layout] : std::vector<std::pair<int, std::string>>{
           {3, "--micro-batch-size 1 --zero-stage 3"},
           {4, "--ring-size 2 --pipeline-model-parallel-size 2 --micro-batch-size 2"},
           {4, "--tensor-model-parallel-size 2 --zero-stage 2 --num-workers 0"}}) {
    CAPTURE(layout);
    const auto settings = vit_settings_of(flags + layout);
    for (const auto& [losses, predicted, named] : on_ranks(ranks, [&](const dist::World& world) {
           BuiltInTrainer trainer(settings, world, {.overlap_weight_gather = true});
           const std::vector<double> own{trainer.step().loss, trainer.step().loss,
                                         trainer.step().loss, trainer.step().loss,
                                         trainer.evaluate(Split::valid).loss};
           const auto predictions = trainer.predict(Split::valid);
           return std::tuple(at::tensor(own), predictions, trainer.take_notes());
         })) {
      CHECK(error(losses, at::tensor(expected)) < 1e-10);
      CHECK(error(predicted.nan_to_num(-1), guesses.nan_to_num(-1)) < 1e-10);
      CHECK(named == notes);
    }
  }
}

TEST_CASE("the limit on bad samples holds over the jobs of a run", "[train][endings]") {
  const Scratch scratch;
  const std::string folder = scratch / "run";
  const auto settings =
      vit_settings_of(concat(write_flawed_arrays(scratch, NAN), "--max-bad-samples 1 --save ",
                             folder, " --load ", folder));
  // One image of the first step is bad, and one of the second.
  const data::SampleOrder order(12, 1234, Split::train);
  const auto images = noise("train", {12, 4, 4}, at::kFloat).cpu();
  images[order(0)].fill_(NAN);
  images[order(6)].fill_(NAN);
  scratch.write("data/train_images.npy", data::checks::npy_bytes(images, "<f4"));
  {
    BuiltInTrainer first(settings, alone());
    first.step();
    first.save();
    first.saver()->wait();
  }
  for (const std::string& message : on_ranks(3, [&](const dist::World& world) -> std::string {
         BuiltInTrainer trainer(settings, world);
         try {
           trainer.step();
         } catch (const train::BadData& cause) {
           return cause.what();
         }
         return "";
       })) {
    CHECK_THAT(message, ContainsSubstring("train_images.npy") &&
                            ContainsSubstring("--max-bad-samples 2") &&
                            ContainsSubstring("--allow-changed-data"));
  }
}

TEST_CASE("a data file that changes under its mapping gives no update", "[train][endings]") {
  const Scratch scratch;
  const std::string flags = write_flawed_arrays(scratch, 0) + "--max-bad-samples 100";
  const auto path = scratch / "data/train_images.npy";
  // In the past, as the file system's clock may not tick during the test.
  const auto set_times = [&](time_t read, time_t written) {
    const std::array<timespec, 2> times{{{read, 0}, {written, 0}}};
    REQUIRE(utimensat(AT_FDCWD, path.c_str(), times.data(), 0) == 0);
  };
  set_times(1000, 2000);
  BuiltInTrainer trainer(vit_settings_of(flags), alone());
  trainer.step();
  set_times(3000, 3000);  // as `touch` does
  trainer.step();
  std::fstream(path, std::ios::in | std::ios::out).seekp(GENERATE(200, 5000)) << "1234";
  CHECK_THROWS_WITH(trainer.step(), ContainsSubstring("train_images.npy was rewritten"));
  CHECK_THROWS_AS(trainer.evaluate(Split::valid), train::BadData);
  CHECK((trainer.is_whole() && trainer.optimizer().progress().steps == 2));
}

TEST_CASE("a read past the end of a file that was cut short is survived", "[train][endings]") {
  const Scratch scratch;
  const auto path = scratch.write("tokens", std::string(1 << 18, 'a'));
  const std::string before = train::MappedFiles::list();
  const io::MappedFile file(path);
  train::MappedFiles watch(before);
  struct sigaction outer{};
  sigaction(SIGBUS, nullptr, &outer);
  train::MappedFiles::survive_bus_errors();
  CHECK_FALSE(watch.find_change());
  resize_file(path, 10);
  remove(path);  // so that only the fault can tell
  CHECK(std::ranges::count(file.bytes(), 'a') == 10);
  CHECK_THAT(watch.find_change().value_or(""), ContainsSubstring("tokens was cut short"));
  sigaction(SIGBUS, &outer, nullptr);
}

TEST_CASE("a skipped iteration uses its samples up, and the schedule waits", "[train][endings]") {
  const auto settings = [](const std::string& flags) {
    return config::parse(Program::gpt, words(kGpt2 + " --train-iters 4 --fp64 " + flags)).settings;
  };
  BuiltInTrainer plain(settings(""), alone());
  plain.step();
  const double second_lr = plain.step().lr;
  const auto skipping = settings("--iterations-to-skip 2 --pipeline-model-parallel-size 2");
  for (const auto& steps : on_ranks(2, [&](const dist::World& world) {
         BuiltInTrainer trainer(skipping, world);
         return std::vector{trainer.step(), trainer.step(world.rank() == 1), trainer.step()};
       })) {
    CHECK((!steps[0].skipped && steps[1].skipped && steps[1].stop && !steps[2].skipped));
    CHECK((steps[2].consumed_samples == 36 && steps[2].lr == second_lr));
  }
}

TEST_CASE("an evaluation with no target has no loss", "[train][endings]") {
  const std::string flags = kGpt2 + " --vocab-size 1 --eod-id 0 --train-iters 3";
  BuiltInTrainer trainer(config::parse(Program::gpt, words(flags)).settings, alone());
  const auto record = trainer.evaluate(Split::valid);
  CHECK((record.targets == 0 && record.samples == 24 && std::isnan(record.loss)));
}

}  // namespace vitpar::test
