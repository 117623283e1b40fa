#include "data/image_files.h"
#include "support/commands.h"
#include "support/models.h"
#include "support/promise.h"
#include "train/feed.h"
#include "vitpar/config/command.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/train/trainer.h"

namespace vitpar::test {
namespace {

// Documents such as "line 7 line 7 ".
std::string numbered_corpus(const Scratch& scratch) {
  std::string lines;
  for (int i = 0; i < 200; ++i) {
    lines += concat("{\"text\": \"line ", i, " line ", i, i == 150 ? "é" : " ", "\"}\n");
  }
  output_of(concat("vitpar preprocess --tokenizer-type Byte --append-eod --workers 2 --input ",
                   scratch.write("a.jsonl", lines).string(), " --output-prefix ",
                   (scratch / "a").string()));
  return scratch / "a_text_document";
}

// Flags for a ViT on augmented JPEGs, of sizes that are decoded at different scales.
std::string vit_on_jpegs(const Scratch& scratch) {
  for (int64_t i = 0; i < 6; ++i) {
    const auto ramp = at::arange((9 + 30 * i) * 70 * 3).view({-1, 70, 3});
    scratch.write(concat("train/", i % 2, "/", i, ".jpg"),
                  data::checks::jpeg_bytes(ramp.remainder(211 + i).to(at::kByte)));
  }
  return concat(kVit, " --mock-data=false --num-channels 3 --augment full --data-path ",
                scratch.path().string());
}

}  // namespace

TEST_CASE("real data give the same run under any layout", "[train][device]") {
  const Scratch scratch;
  const std::string corpus = numbered_corpus(scratch);
  check_promise(Program::gpt,
                concat(kRecipe,
                       " --mock-data=false --seq-length 16 --tokenizer-type Byte --eod-mask-loss "
                       "--split 8,2 --data-path 2 ",
                       corpus, " 1 ", scratch.write("b.txt", std::string(300, 'b')).string()),
                "--fp64", 4,
                "--pipeline-model-parallel-size 2 --micro-batch-size 2 --num-workers 3", 4);
  check_promise(Program::vit,
                kVit + " --mock-data=false --shapes-data --num-classes 5 --augment full", "--fp64",
                4, "--ulysses-size 2 --micro-batch-size 3 --num-workers 0", 4);
}

TEST_CASE("augmented JPEGs give the same run under any layout", "[train][device]") {
  const Scratch scratch;
  check_promise(Program::vit, vit_on_jpegs(scratch) + " --eval-iters 0", "--fp64", 4,
                "--ulysses-size 2 --micro-batch-size 3 --num-workers 3", 4);
}

TEST_CASE("a ViT computes the same from bytes as from normalised pixels", "[train][device]") {
  const Scratch scratch;
  BuiltInTrainer trainer(
      config::parse(Program::vit, words(vit_on_jpegs(scratch) + " --train-iters 4")).settings,
      alone());
  train::Task& task = trainer.task();
  const data::ImageData& images = images_of(trainer.setup());
  const auto bytes =
      images.read_compact(data::Split::train, 0, 3, {{0, images.geometry().patch_count}}).patches;
  REQUIRE(bytes.scalar_type() == at::kByte);
  const at::NoGradGuard no_grad;
  task.eval();
  const auto logits = [&](const at::Tensor& patches) {
    return task.forward(0, trainer.dataset().on_device({patches.to(device())}),
                        {.layout = task.layout()})[0];
  };
  CHECK(logits(bytes).equal(logits(images.read(data::Split::train, 0, 3).patches)));
}

TEST_CASE("a feed gives each microbatch, or its error, in its turn", "[train][device]") {
  const Scratch scratch;
  BuiltInTrainer trainer(
      config::parse(Program::vit, words(vit_on_jpegs(scratch) + " --train-iters 4")).settings,
      alone());
  const train::Reader reader(trainer.setup().dataset,
                             {.tokens = trainer.task().layout().residual().spans},
                             std::make_shared<train::MappedFiles>(train::MappedFiles::list()), 0);
  std::promise<void> failed;
  const auto samples = [&](int64_t index) {
    if (index == 4) {
      failed.set_value();
      throw InputError("no microbatch 4");
    }
    return Span{index, index + 2};
  };
  train::Feed feed(reader, device(),
                   {.samples = samples,
                    .microbatches = 8,
                    .workers = 1,
                    .uploads = train::upload_stream(device())});
  const auto check_take = [&](int64_t index) {
    const train::Batch expected = read_whole(trainer.setup(), data::Split::train, samples(index));
    const train::Batch batch = feed.take(index).value;
    CHECK(batch.inputs[0].device().type() == device().type());
    CHECK(batch.inputs[0].cpu().equal(expected.inputs[0]));
    CHECK(batch.targets[0].cpu().equal(expected.targets[0]));
  };
  check_take(0);
  check_take(1);
  check_take(2);
  failed.get_future().wait();
  check_take(3);  // which looks ahead, and finds the error
  CHECK_THROWS_WITH(feed.take(4), "no microbatch 4");
  check_take(5);
  check_take(7);
}

TEST_CASE("vitpar inspect describes token files and prints an iteration's samples", "[train]") {
  const Scratch scratch;
  const std::string corpus = numbered_corpus(scratch);
  CHECK_THAT(output_of("vitpar inspect " + corpus), ContainsSubstring("documents   200\n"));
  CHECK_THAT(error_of("vitpar inspect " + corpus + " --vocab-size 128"),
             ContainsSubstring("token 17 of sequence 150: the id 195"));

  const std::string flags =
      " --preset gpt-tiny --seq-length 5 --global-batch-size 2 --tokenizer-type Byte --data-path " +
      corpus;
  BuiltInTrainer trainer(config::parse(Program::gpt, words(flags)).settings, alone());
  const auto inputs =
      read_whole(trainer.setup(), data::Split::train, {13, 14}).inputs[0].to(at::kByte);
  const std::string text(static_cast<const char*>(inputs.const_data_ptr()), 5);
  const std::string output = output_of("vitpar inspect --iteration 7" + flags);
  CHECK_THAT(output.substr(output.find("--- sample 13: ")),
             ContainsSubstring("\n" + data::printable(text)));
}

TEST_CASE("an id outside the vocabulary is named under any layout", "[train]") {
  const Scratch scratch;
  CHECK_THAT(error_of(concat("pretrain_gpt --preset gpt-tiny --hidden-size 8 --vocab-size 128 "
                             "--nproc 2 --eval-iters 0 --data-path ",
                             numbered_corpus(scratch),
                             GENERATE(" --ring-size 2", " --pipeline-model-parallel-size 2"))),
             ContainsSubstring("of sequence 150: the id 195 is outside"));
}

}  // namespace vitpar::test
