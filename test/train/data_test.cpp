#include "support/commands.h"
#include "support/models.h"
#include "support/promise.h"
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

TEST_CASE("vitpar inspect describes token files and prints an iteration's samples", "[train]") {
  const Scratch scratch;
  const std::string corpus = numbered_corpus(scratch);
  CHECK_THAT(output_of("vitpar inspect " + corpus), ContainsSubstring("documents   200\n"));
  CHECK_THAT(error_of("vitpar inspect " + corpus + " --vocab-size 128"),
             ContainsSubstring("token 17 of sequence 150: the id 195"));

  const std::string flags =
      " --preset gpt-tiny --seq-length 5 --global-batch-size 2 --tokenizer-type Byte --data-path " +
      corpus;
  train::Trainer trainer(config::parse(Program::gpt, words(flags)).settings, alone());
  const auto inputs = trainer.task().read(data::Split::train, {13, 14}).inputs.to(at::kByte);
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
