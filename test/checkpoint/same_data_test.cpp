// How a run's data are held against its checkpoint, and how an evaluation reads them.

#include "data/checks.h"
#include "data/image_files.h"
#include "support/commands.h"
#include "support/models.h"
#include "support/ranks.h"
#include "tasks/head_rows.h"
#include "translate/stored.h"
#include "vitpar/config/command.h"
#include "vitpar/core/random.h"

namespace vitpar::test {
namespace {

const std::string kSmallGpt =
    kRecipe + " --mock-data=false --seq-length 8 --num-layers 4 --train-iters 4 ";

std::string squares(int count) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    text += concat(i * i, " ");
  }
  return text;
}

std::string flag_of(const char* name, const std::filesystem::path& path) {
  return concat(" --", name, " ", path.string(), " ");
}

train::Setup input_of(Program program, const std::string& flags) {
  return set_up(config::parse(program, words(flags)).settings);
}

std::string input_refusal(Program program, const std::string& flags) {
  return data::checks::refusal([&] { input_of(program, flags); });
}

train::EvalRecord score_of(Program program, const std::string& flags, int ranks = 1) {
  const auto settings = config::parse(program, words("--skip-train --fp64 " + flags)).settings;
  return on_ranks(ranks, [&](const dist::World& world) {
    return BuiltInTrainer(settings, world).evaluate(data::Split::valid);
  })[0];
}

// Each class's images have a level of their own.
void write_levels(const Scratch& scratch, const std::string& folder,
                  const std::map<std::string, int>& levels) {
  for (const auto& [name, level] : levels) {
    for (int i = 0; i < 12; ++i) {
      scratch.write(concat(folder, i < 7 ? "/train/" : "/val/", name, "/", i, ".png"),
                    data::checks::png_bytes(at::full({4, 4, 1}, level + i, at::kByte)));
    }
  }
}

}  // namespace

TEST_CASE("an evaluation has one score under every layout, of every token once", "[checkpoint]") {
  const Scratch scratch;
  const std::string load = flag_of("load", scratch / "run");
  record_run(Program::gpt,
             words(kSmallGpt + "--split 1" + flag_of("save", scratch / "run") +
                   flag_of("data-path", scratch.write("a.txt", squares(300)))),
             1);
  const std::string text = squares(99).substr(100, 8 * 11 + 4);
  const auto on = [&](const std::string& name, const std::string& part) {
    return load + flag_of("valid-data-path", scratch.write(name, part));
  };
  const std::string held_out = on("b.txt", text);
  const auto all = score_of(Program::gpt, held_out);
  CHECK(std::pair(all.samples, all.targets) == std::pair<int64_t, int64_t>(12, 91));

  // The whole windows and the rest, each scored where nothing has to be filled up.
  const double windows = score_of(Program::gpt, on("c.txt", text.substr(0, 89))).loss;
  const double rest = score_of(Program::gpt, on("d.txt", text.substr(88)) + "--seq-length 3").loss;
  CHECK_THAT(all.loss, WithinRel((88 * windows + 3 * rest) / 91, 1e-12));
  CHECK_THAT(score_of(Program::gpt, on("d.txt", text.substr(88))).loss, WithinRel(rest, 1e-12));

  const double some =
      score_of(Program::gpt, held_out + "--eval-iters 1 --global-batch-size 7").loss;
  for (const auto& [ranks, layout] : std::vector<std::pair<int, std::string>>{
           {1, "--micro-batch-size 5"},
           {5, "--micro-batch-size 100 --zero-stage 3"},
           {13, ""},
           {6, "--ring-size 2 --micro-batch-size 3"},
           {4, "--pipeline-model-parallel-size 2 --pipeline-schedule interleaved"},
           {4,
            "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 "
            "--enable-vocab-parallel"},
           {10, "--pipeline-model-parallel-size 2 --enable-vocab-parallel --micro-batch-size 1"}}) {
    CAPTURE(ranks, layout);
    CHECK_THAT(score_of(Program::gpt, concat(held_out, "--seed 9 ", layout), ranks).loss,
               WithinRel(all.loss, 1e-10));
    CHECK_THAT(score_of(Program::gpt,
                        concat(held_out, "--eval-iters 1 --global-batch-size 7 ", layout), ranks)
                   .loss,
               WithinRel(some, 1e-10));
  }
}

// Rows have no blank sample, so a rank that has run out repeats one with targets.
TEST_CASE("a rank that has run out of rows adds nothing to the score", "[checkpoint]") {
  const Scratch scratch;
  record_run(Program::gpt,
             words(kSmallGpt + "--split 1" + flag_of("save", scratch / "run") +
                   flag_of("data-path", scratch.write("a.txt", squares(300)))),
             1);
  const std::string row = R"({"input_ids": [5, 6, 7, 8], "labels": [-100, 6, 7, 8]})";
  const std::string one_row = "--sft " + flag_of("load", scratch / "run") +
                              flag_of("valid-data-path", scratch.write("a.jsonl", row));
  const double alone = score_of(Program::gpt, one_row).loss;
  for (const std::string head : {"", "--enable-vocab-parallel"}) {
    CAPTURE(head);
    CHECK_THAT(
        score_of(Program::gpt, concat(one_row, "--pipeline-model-parallel-size 2 ", head), 4).loss,
        WithinRel(alone, 1e-10));
  }
}

TEST_CASE("any change to a train text bars a resume and the held-out share", "[checkpoint]") {
  const Scratch scratch;
  const std::string text = squares(20000);
  const std::string load = flag_of("load", scratch / "run");
  record_run(Program::gpt,
             words(kSmallGpt + "--exit-interval 1 --split 9,1" + flag_of("save", scratch / "run") +
                   flag_of("data-path", scratch.write("a.txt", text))),
             1);
  CHECK(input_refusal(Program::gpt, load + "--skip-train --seq-length 5") == "accepted");
  const Random random(1, "place");
  for (int draw = 0; draw < 8; ++draw) {
    std::string changed = text;
    changed[random.bits(0, draw) % (text.size() * 8 / 10)] = 'x';
    scratch.write("a.txt", changed);
    CHECK_THAT(input_refusal(Program::gpt, load), ContainsSubstring("have changed"));
    CHECK_THAT(input_refusal(Program::gpt, load + "--skip-train"),
               ContainsSubstring("may have been trained on"));
  }
  CHECK_THAT(input_refusal(Program::gpt, load + "--skip-train --split 90,10,0"),
             ContainsSubstring("may have been trained on"));
  CHECK(input_of(Program::gpt, load + "--allow-changed-data").info.data_changed_after == 1);
  CHECK(input_refusal(Program::gpt, load + "--skip-train --allow-changed-data") == "accepted");
  CHECK(input_refusal(Program::gpt,
                      load + "--skip-train" +
                          flag_of("data-path", scratch.write("b.txt", squares(99)))) == "accepted");
  std::filesystem::remove(scratch / "a.txt");
  CHECK_THAT(input_refusal(Program::gpt, load), ContainsSubstring("the checkpoint's --data-path"));
}

TEST_CASE("a share that nobody asked for may be too small", "[checkpoint]") {
  const Scratch scratch;
  const std::string flags = kSmallGpt + flag_of("data-path", scratch.write("a.txt", squares(99)));
  const auto input = input_of(Program::gpt, flags);
  CHECK(input.dataset->size(data::Split::valid) == 2);
  CHECK(input.dataset->size(data::Split::test) == 0);
  CHECK_THAT(input.notes.at(0), ContainsSubstring("the test split has 0 tokens"));
  CHECK_THAT(input_refusal(Program::gpt, flags + "--split 969,30,1"),
             ContainsSubstring("the test split has 0 tokens"));
}

TEST_CASE("ids are never taken for another tokenizer's", "[checkpoint]") {
  const Scratch scratch;
  const auto text = scratch.write("a.txt", std::string(150, 'a') + std::string(150, 'b'));
  const auto tokenizer = [&](const std::string& name, const std::string& vocabulary) {
    return "--tokenizer-type GPT2BPETokenizer" +
           flag_of("vocab-file", scratch.write(name, vocabulary)) +
           flag_of("merge-file", scratch.write("merges.txt", "#version: 0.2\na b\n"));
  };
  const std::string ab = tokenizer("ab.json", R"({"a": 0, "b": 1, "ab": 2})");
  const std::string ba = tokenizer("ba.json", R"({"b": 0, "a": 1, "ab": 2})");
  output_of("vitpar preprocess " + ab + flag_of("input", text) +
            flag_of("output-prefix", scratch / "t"));
  const std::string tokens = flag_of("data-path", scratch / "t_text_document");
  CHECK(train::tokenizer_of(input_of(Program::gpt, kSmallGpt + tokens).info)->encode("ba") ==
        data::Tokenizer::Ids{1, 0});
  CHECK(input_refusal(Program::gpt, kSmallGpt + tokens + ab) == "accepted");
  CHECK_THAT(input_refusal(Program::gpt, kSmallGpt + tokens + ba),
             ContainsSubstring("id 0 is 'a' here and 'b' there"));

  record_run(Program::gpt,
             words(kSmallGpt + ba + flag_of("data-path", text) + flag_of("save", scratch / "ba")),
             1);
  CHECK_THAT(input_refusal(Program::gpt, "--skip-train" + flag_of("load", scratch / "ba") + tokens),
             ContainsSubstring("made with another tokenizer"));

  record_run(Program::gpt, words(kSmallGpt + "--mock-data" + flag_of("save", scratch / "ids")), 1);
  const std::string judge =
      "--skip-train" + flag_of("load", scratch / "ids") + flag_of("valid-data-path", text);
  CHECK_THAT(input_refusal(Program::gpt, judge),
             ContainsSubstring("does not say what its ids stand for"));
  CHECK(input_refusal(Program::gpt, judge + "--tokenizer-type Byte") == "accepted");
}

TEST_CASE("fine-tuning keeps each class's row by its name, and makes one for a new class",
          "[checkpoint][device]") {
  const Scratch scratch;
  write_levels(scratch, "a", {{"cat", 0}, {"dog", 100}, {"emu", 200}});
  write_levels(scratch, "b", {{"dog", 100}, {"emu", 200}, {"kitten", 0}, {"ant", 50}});
  const std::string model = kRecipe + " --mock-data=false --patch-dim 2 --train-iters 3 --fp64";
  const Run first = record_run(
      Program::vit,
      words(model + flag_of("data-path", scratch / "a") + flag_of("save", scratch / "run")), 1);
  const std::string second = model + flag_of("data-path", scratch / "b");
  const Run fresh = record_run(Program::vit, words(second), 1);
  const auto [ranks, layout] =
      GENERATE(table<int, std::string>({{1, ""},
                                        {4, "--zero-stage 3 --tensor-model-parallel-size 2"},
                                        {4, "--zero-stage 1 --pipeline-model-parallel-size 2"}}));
  const Run tuned =
      record_run(Program::vit,
                 words(second + "--finetune" + flag_of("load", scratch / "run") + layout), ranks);
  for (const char* name : {"head.weight", "head.bias"}) {
    const auto& anew = fresh.initial.at(name);
    const auto& kept = first.final.at(name);
    CHECK(at::equal(tuned.initial.at(name), at::stack({anew[0], kept[1], kept[2], anew[3]})));
  }
}

TEST_CASE("class folders alone are trained on, and a test part may lack labels", "[checkpoint]") {
  using data::Split;
  const Scratch scratch;
  write_levels(scratch, "a", {{"1", 0}, {"2", 100}});
  const std::string model = kRecipe + " --mock-data=false --patch-dim 2 --train-iters 3 ";
  const std::string load = flag_of("load", scratch / "run");
  record_run(Program::vit,
             words(concat(model, "--exit-interval 1", flag_of("data-path", scratch / "a/train"),
                          flag_of("save", scratch / "run"))),
             1);
  CHECK(input_of(Program::vit, load).dataset->size(data::Split::train) == 14);
  CHECK_THAT(input_refusal(Program::vit, load + "--skip-train"),
             ContainsSubstring("trained on all of"));

  std::filesystem::create_directories(scratch / "b/train");
  std::filesystem::rename(scratch / "a/train", scratch / "b/train/train");
  std::filesystem::rename(scratch / "a/val/1", scratch / "b/test");
  const auto nested = input_of(Program::vit, model + flag_of("data-path", scratch / "b"));
  CHECK(nested.info.class_names == std::vector<std::string>{"1", "2"});
  CHECK(nested.dataset->size(Split::valid) == 5);
  CHECK(images_of(nested).label(Split::valid, 0) < 0);

  // A model of arrays has a row for each label.
  record_run(Program::vit,
             words(concat(model, "--shapes-data --img-h 4 --img-w 4",
                          flag_of("save", scratch / "shapes"))),
             1);
  CHECK(tasks::head_rows(
            input_of(Program::vit, concat(model, "--finetune", flag_of("load", scratch / "shapes"),
                                          flag_of("data-path", scratch / "b")))) ==
        std::vector<int64_t>{1, 2});
}

TEST_CASE("token files bring their added tokens and their end of document", "[checkpoint]") {
  const Scratch scratch;
  const auto text = scratch.write("a.txt", std::string(150, 'a') + std::string(150, 'b'));
  const auto tokens = [&](const std::string& name, const std::string& more, int eod) {
    output_of(concat(
        "vitpar preprocess --tokenizer-type GPT2BPETokenizer --append-eod --eod-id ", eod,
        flag_of("vocab-file", scratch.write("v.json", R"({"a": 0, "b": 1, "ab": 2)" + more + "}")),
        flag_of("merge-file", scratch.write("merges.txt", "a b\n")), flag_of("input", text),
        flag_of("output-prefix", scratch / name)));
    return concat(" ", (scratch / name).string(), "_text_document ");
  };
  const std::string plain = tokens("plain", "", 1), longer = tokens("longer", R"(, "<end>": 3)", 3);
  record_run(Program::gpt,
             words(concat(kSmallGpt, "--vocab-size 4 --data-path", plain,
                          flag_of("save", scratch / "run"))),
             1);
  const std::string tune = concat(kSmallGpt, "--finetune", flag_of("load", scratch / "run"));
  const auto input =
      input_of(Program::gpt, concat(tune, "--train-data-path", longer, "--valid-data-path", plain));
  CHECK(dynamic_cast<const tasks::TokenDataset&>(*input.dataset).documents().eod == 3);
  CHECK(train::tokenizer_of(input.info)->name_of(3) == "<end>");
  CHECK_THAT(input_refusal(Program::gpt, concat(tune, "--data-path", plain, longer)),
             ContainsSubstring("tokens 1 and 3"));
  CHECK_THAT(
      input_refusal(Program::gpt, tune + "--data-path" + tokens("large", R"(, "c": 3, "d": 4)", 1)),
      ContainsSubstring("cannot grow"));
  CHECK_THAT(error_of("vitpar generate --tokenizer-type Byte" + flag_of("load", scratch / "run")),
             ContainsSubstring("not the checkpoint's tokenizer"));
}

TEST_CASE("a text's run of format 1 resumes exactly, and still knows its data", "[checkpoint]") {
  const Scratch scratch;
  const std::string data = flag_of("data-path", scratch.write("a.txt", squares(300)));
  // The checkpoint is of iteration 3.
  const Run whole = record_run(Program::gpt,
                               words("--num-layers 1 --hidden-size 2 --num-attention-heads 1 "
                                     "--seq-length 4 --global-batch-size 2 "
                                     "--train-iters 6 --lr 0.01 --split 9,1 --fp64" +
                                     data),
                               1);
  const std::string load = "--load " VITPAR_SOURCE_DIR "/test/checkpoint/format-1-text" + data;
  CHECK_THAT(record_run(Program::gpt, words(load), 1).steps.at(2).loss,
             WithinRel(whole.steps.at(5).loss, 1e-12));
  scratch.write("a.txt", "x" + squares(300).substr(1));
  CHECK_THAT(input_refusal(Program::gpt, load), ContainsSubstring("they differ"));
}

}  // namespace vitpar::test
