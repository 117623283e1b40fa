// Slips in settings files and flags, and what is said of them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>

#include "command_line.h"
#include "support/scratch.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

Settings typed_into(const std::string& name, const std::string& text,
                    const std::string& flags = "") {
  const test::Scratch scratch;
  const char* flag = name == "neox.yml" ? " --neox-config " : " --config ";
  return test::gpt_settings(flags + flag + scratch.write(name, text).string());
}

std::string problem_with(const Settings& settings, int ranks = 1) {
  return test::refusal_of([&] { resolve(settings, ranks); });
}

}  // namespace

using Catch::Matchers::ContainsSubstring;

TEST_CASE("what YAML would swallow, loop on or expand is refused with its line", "[config]") {
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 9; ++level) {
    bomb += concat("a", level, ": &a", level, " [");
    for (int copy = 0; copy < 20; ++copy) {
      bomb += concat("*a", level - 1, ",");
    }
    bomb += "]\n";
  }
  for (const auto& [text, message] :
       Cases{{"seed: 1\nsave: 'run\nlr: 1\n", ":2: the quote in the value of save is never closed"},
             {"seed: 1\nsave: \"run\nlr: 1", ":2: a quote is not closed"},
             {"save: 'run\nlr: 1\nload: runs'\n", ":1: the value of save runs on to line 3"},
             {"save: 'run\nlr: 1  # it's low\n", ":1: "},
             {"{\n\"save\": \"run,\n\"lr\": 1\n}\n", ":2: a quote is not closed"},
             {"{\"lr\": 0.001},", ":1: not YAML or JSON settings: "},
             {"{\n \"lr\": 1,\n},\n", ":3: not YAML or JSON settings: "},
             {",", ":1: "},
             {"---\n,", ":"},
             {"{\"lr\": 1}\n{\"seed\": 1}", ":2: not YAML or JSON settings: there is more after"},
             {"{\"lr\": 1}\nseed: 1", ":2: "},
             {"lr: 1\n---\nseed: 1", ":3: not YAML or JSON settings: a second document"},
             {"lr: 1\n...\nseed: 1", ":3: "},
             {"seed: 1\nsave: run\n  bf16\n", ":2: the value of save runs on to line 3"},
             {"save: run\n  finetune: true\n", ":2: "},
             {"{\n\"seed\": 1\n\"lr\": 2\n}", "is a comma or a closing bracket missing"},
             {"{\n\"train_iters\": 320,000,\n}", ":2: 000 has no key"},
             {"{\"lr\": 0,001}", ":1: 001 has no key"},
             {"extra-save-iters: [1,000, 2,000]", ":1: a comma cuts a number"},
             {"extra-save-iters: [1,,2]", ":1: extra-save-iters has an empty item"},
             {"save: run #2", ":1: the value of save ends at its #"},
             {"save: !ENV RUN", ":1: save has the YAML tag !ENV"},
             {"save: run,", "stray"},
             {"save: run // mine", "stray"},
             {"save: \u201Crun\u201D", "stray"},
             {"save: \"C:\\new\"", "stray"},
             {"```yaml\nseed: 1\n```", ":1: remove the ```"},
             {"seed: 1\nsave:\u00A0run\nlr: 1\n", ":2: there is a no-break space"},
             {"seed: 1\n\x04\nsave: run", ":2: the control character 0x04"},
             {"seed: " + std::string(10000, '['), ":1: "},
             {"seed: " + std::string(1 << 20, '['), "is it a settings file?"},
             {std::string(5 << 20, '\n'), "over 4 MiB"},
             {bomb, "repeats too much"}}) {
    for (const std::string name : {"run.yaml", "neox.yml"}) {
      CAPTURE(name, text.substr(0, 100));
      CHECK_THAT(test::refusal_of([&] { typed_into(name, text); }),
                 ContainsSubstring(message.starts_with(':') ? name + message : message));
    }
  }
  CHECK_THROWS_WITH(typed_into("a.json", "{\"lr\": 1}\n/* a\n"), ContainsSubstring("a.json:2: "));
  CHECK_THROWS_WITH(typed_into("a.yaml", "save: {}"), ContainsSubstring("needs a value"));
  CHECK_THROWS_WITH(typed_into("neox.yml", "activation: [gelu, relu]"),
                    ContainsSubstring("one value"));
}

TEST_CASE("a prompt arrives whole, or is refused", "[config]") {
  for (const auto& [text, prompt] : Cases{{"It's a \"day\"  # a comment", "It's a \"day\""},
                                          {"C# is\t\t# a comment", "C# is"},
                                          {"'''Twas #1'", "'Twas #1"},
                                          {"a long\n  text, wrapped", "a long text, wrapped"},
                                          {"'one\n\n  ROMEO: two\n\n  '", "one\nROMEO: two\n"},
                                          {"\"a\\nlong \\\n  \\ text\"", "a\nlong  text"},
                                          {"!!str 12", "12"},
                                          {"|\n  'Twas #1\n  lr: 1", "'Twas #1\nlr: 1\n"}}) {
    const Settings s = typed_into("a.yaml", "sample-prompt: " + text + "\nseed: 7\n");
    CHECK((s.sample_prompt == prompt && s.seed == 7));
  }
  for (const std::string text : {"'Twas", "'Twas\nlr: 1\nsave: the boys'", "'Twas\n  lr: 1'",
                                 "Once\n  --bf16", "Issue #5", "!Hello you", "&c so", "[INST]"}) {
    CHECK_THROWS_WITH(typed_into("a.yaml", "seed: 7\nsample-prompt: " + text + "\n"),
                      ContainsSubstring("a.yaml:2: "));
  }
  CHECK(typed_into("a.json", R"({"sample_prompt": "\ud83d\ude00\\ud83d"})").sample_prompt ==
        "\U0001F600\\ud83d");
}

TEST_CASE("files as programs write them are read", "[config]") {
  const std::string clean = to_yaml(test::gpt_settings("--seed 2 --num-layers 2 --save a"));
  for (const std::string text :
       {"%YAML 1.2\n---\nseed: &n 2 #3\nnum_layers: *n\nsave: a #mine\n...\n",
        "---\n---\nseed: !!int '2'\nnum_layers: 2\nsave:\n  a\n---\n# the end\n",
        R"({"seed": 2, "num_layers": 2, "save": "a", "load": null, "num_experts": null})"}) {
    CHECK(to_yaml(typed_into("a.yaml", text)) == clean);
  }
  CHECK_THAT(typed_into("a.yaml", "# nothing yet\n").ignored.at(0),
             ContainsSubstring("no settings"));
}

TEST_CASE("a flood of problems is cut short", "[config]") {
  std::string keys;
  for (int key = 0; key < 3000; ++key) {
    keys += concat("key", key, ": 1\n");
  }
  for (const char* name : {"run.yaml", "neox.yml"}) {
    const std::string message = test::refusal_of([&] { typed_into(name, keys); });
    CHECK_THAT(message, ContainsSubstring("more than 20 problems") && ContainsSubstring("key0"));
    CHECK(std::ranges::count(message, '\n') == 20);
  }
  std::string value(100001, 'x');
  value[0] = '\x1b';
  const std::string message = test::refusal_of([&] { parse(Program::gpt, {"--lr", value}); });
  CHECK((message.starts_with("--lr takes a number, not '?xx") && message.size() < 1000));
}

TEST_CASE("a name is suggested only where it is plausible", "[config]") {
  for (const auto& [typed, meant] : Cases{{"hiden-size", "--hidden-size"},
                                          {"numlayers", "--num-layers"},
                                          {"num-heads", "--num-attention-heads"},
                                          {"seq-len", "--seq-length"},
                                          {"tensor-parallel-size", "--tensor-model-parallel-size"},
                                          {"warmup-iters", "--lr-warmup-iters"},
                                          {"weight-decya", "--weight-decay"},
                                          {"adam-beta", "--adam-beta1 or --adam-beta2"}}) {
    CHECK_THROWS_WITH(test::gpt_settings("--" + typed),
                      concat("unknown flag --", typed, "; did you mean ", meant, "?"));
  }
  for (const std::string typed : {"bucket-count", "kernel-size", "size", "fp8", "adam-beta3",
                                  "bias-linear", "num-gpus", "log-level", "model"}) {
    CHECK_THROWS_WITH(test::gpt_settings("--" + typed + " 1"), !ContainsSubstring("did you mean"));
  }
}

TEST_CASE("a URL is no path, unless it is one", "[config]") {
  for (const std::string flag :
       {"--save s3://bucket/run", "--load gs://b", "--data-path a hf://b/c",
        "--config https://example.org/a.yaml", "--neox-config s3://a"}) {
    CHECK_THROWS_WITH(test::gpt_settings(flag),
                      ContainsSubstring("local files only") && !ContainsSubstring("problems"));
  }
  CHECK_THROWS_WITH(test::command_of(Program::convert, "--input hf://a/b"),
                    ContainsSubstring("local files only"));
  const test::Scratch scratch;
  scratch.write("s3:/bucket/run/file", "");
  const auto before = std::filesystem::current_path();
  current_path(scratch.path());
  CHECK_NOTHROW(test::gpt_settings("--load s3://bucket/run --sample-prompt https://a --save a//b"));
  current_path(before);
}

TEST_CASE("advice fits where a value came from", "[config]") {
  const std::string run = "--preset gpt-tiny --mock-data ";
  const auto with = [&](const std::string& flags, const std::string& name, const std::string& value,
                        const Origin& origin) {
    Settings s = test::gpt_settings(run + flags);
    set_value(s, name, {value}, origin);
    return s;
  };
  const std::vector<std::pair<Origin, std::string>> endings{
      {{},
       "8 is below --seq-length 16; give --max-position-embeddings 16, or leave out "
       "--max-position-embeddings"},
      {{Origin::user, "a.yaml:3"},
       "give --max-position-embeddings 16, or remove the setting at a.yaml:3"},
      {{Origin::preset},
       "(from the preset) is below --seq-length 16; give --max-position-embeddings 16"},
      {{Origin::checkpoint}, "no more positions, so give at most --seq-length 8"}};
  for (const auto& [origin, ending] : endings) {
    CHECK_THAT(problem_with(with("--seq-length 16", "max-position-embeddings", "8", origin)),
               Catch::Matchers::EndsWith(ending));
  }
  CHECK(problem_with(with("--fp16", "bf16", "true", {Origin::checkpoint})) ==
        "--bf16 (from the checkpoint) and --fp16 exclude each other; give --bf16=false, or leave "
        "out --fp16");
  CHECK_THAT(problem_with(with("", "global-batch-size", "4", {Origin::checkpoint}), 3),
             ContainsSubstring("the run stays the same on 1, 2, 4 data-parallel ranks"));
  CHECK_THAT(problem_with(test::gpt_settings(run + "--profile --train-iters 5")),
             ContainsSubstring("--profile-step-start 10 (the default)"));
  CHECK_THAT(problem_with(typed_into("neox.yml", "finetune: true", run)),
             ContainsSubstring("give --finetune=false"));
}

TEST_CASE("an evaluation keeps no rule of training", "[config]") {
  const std::string model =
      "--num-layers 4 --hidden-size 8 --num-attention-heads 2 --seq-length 8 --mock-data "
      "--skip-train --load a ";
  for (const std::string flags :
       {"", "--global-batch-size 7", "--global-batch-size 7 --micro-batch-size 5",
        "--global-batch-size 12 --micro-batch-size 1 --gradient-accumulation-steps 5",
        ("--pipeline-model-parallel-size 2 --pipeline-schedule zb-v --global-batch-size 99999999 "
         "--micro-batch-size 1"),
        "--lr 0.1 --min-lr 1 --lr-warmup-init 1 --train-iters 2 --lr-warmup-iters 5 --keep-last 1",
        "--train-samples 1 --global-batch-size 8"}) {
    CHECK(problem_with(test::gpt_settings(model + flags), 6).empty());
  }
  const auto notes = resolve(test::gpt_settings(model + "--ema-decay 0"), 1).notes;
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0],
             Catch::Matchers::ContainsSubstring("--ema-decay has no effect with --skip-train"));
}

TEST_CASE("flags that name other data override a run's file", "[config]") {
  CHECK(typed_into("a.yaml", "data-path: a", "--skip-train --valid-data-path b").data_path.empty());
  CHECK(typed_into("a.yaml", "train-data-path: a\nvalid-data-path: b", "--data-path c")
            .valid_data_path.empty());
}

TEST_CASE("GPT-NeoX's tokenizer follows the files that are there", "[config]") {
  const test::Scratch scratch;
  const std::string vocabulary = scratch.write("vocab.json", "{\n  \"\\\"\": 0, \"model\": 1}");
  const std::string whole = scratch.write("tokenizer.json", R"({"version": "1.0", "model": {}})");
  const std::string keys =
      concat("{tokenizer_type: HFTokenizer, merge_file: m.txt, vocab_file: ", vocabulary, "}");
  const Settings pair = typed_into("neox.yml", keys);
  CHECK((pair.tokenizer_type == "GPT2BPETokenizer" && pair.vocab_file == vocabulary &&
         pair.merge_file == "m.txt" && pair.ignored.size() == 1));
  CHECK(typed_into("neox.yml", keys, "--vocab-file " + whole).tokenizer_type == "HFTokenizer");
  CHECK_FALSE(
      typed_into("neox.yml", "{tokenizer_type: SPMTokenizer, vocab_file: a}", "--vocab-file b")
          .tokenizer_model);
}

}  // namespace vitpar::config
