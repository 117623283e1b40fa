#include "vitpar/config/command.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <utility>

#include "command_line.h"

namespace vitpar::config {

using Catch::Matchers::ContainsSubstring;
using test::command_of;
using test::gpt_settings;
using test::refusal_of;
using test::vit_settings;

TEST_CASE("defaults are Megatron-LM's", "[config]") {
  const Settings s = gpt_settings("");
  CHECK(s == Settings{});
  CHECK(s.hidden_dropout == 0.1);
  CHECK(s.adam_beta2 == 0.999);
  CHECK(s.weight_decay == 0.01);
  CHECK(s.lr_decay_style == "linear");
  CHECK(s.split == "969,30,1");
  CHECK(s.seed == 1234);
  CHECK_FALSE(s.lr);
}

TEST_CASE("flags set typed members, and the last repeat wins", "[config]") {
  const Settings s = gpt_settings(
      "--num-layers 2 --lr=1e-4 --num-layers=3 --swiglu --eval-iters -1 --device cpu --bf16 "
      "--bf16=false --fp64=true --data-path old --data-path a,b.txt - --train-samples 5000000000");
  CHECK(s.num_layers == 3);
  CHECK(s.lr == 1e-4);
  CHECK(s.swiglu);
  CHECK(s.eval_iters == -1);
  CHECK(s.device == "cpu");
  CHECK_FALSE(s.bf16);
  CHECK(s.fp64);
  CHECK(s.data_path == std::vector<std::string>{"a,b.txt", "-"});
  CHECK(s.train_samples == 5'000'000'000);
  CHECK(vit_settings("--data-mean -0.5 -.25 1 --patch-dim 4").data_mean ==
        std::vector{-0.5, -0.25, 1.0});
}

TEST_CASE("text arrives unchanged", "[config]") {
  for (const std::string& text :
       {std::string("a=b, c\nd"), std::string("--lr"), std::string(100000, 'x')}) {
    CHECK(parse(Program::gpt, {"--sample-prompt=" + text}).settings.sample_prompt == text);
  }
  CHECK(parse(Program::gpt, {"--data-path", "my book.txt"}).settings.data_path ==
        std::vector<std::string>{"my book.txt"});
}

TEST_CASE("a path that no shell has expanded is refused", "[config]") {
  for (const char* path : {"~/runs", "$SCRATCH/run", "/tmp/run_${JOB}"}) {
    CHECK_THROWS_WITH(parse(Program::gpt, {"--save", path}),
                      ContainsSubstring("spell the path out"));
  }
  CHECK(parse(Program::gpt, {"--save", "runs/a~", "--sample-prompt", "~$x"}).settings.save ==
        "runs/a~");
}

TEST_CASE("bad flags and values are refused by name", "[config]") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--lr 1e-4x", "--lr takes a number, not '1e-4x'"},
      {"--lr nan", "--lr takes a finite number, not nan"},
      {"--lr=inf", "--lr takes a finite number, not inf"},
      {"--lr=", "--lr takes a number, not ''"},
      {"--lr 1e999", "--lr 1e999 does not fit in 64 bits"},
      {"--num-layers 2.5", "--num-layers takes a whole number, not '2.5'"},
      {"--hidden-size -8", "--hidden-size -8 must be at least 1"},
      {"--seed 1e30", "--seed 1e30 does not fit in 64 bits"},
      {"--seed 1__0", "--seed takes a whole number, not '1__0'"},
      {"--mtp-num-layers 2",
       "--mtp-num-layers is not supported: vitpar has no multi-token prediction"},
      {"--learning-rate 0.1", "--learning-rate is not supported; use --lr"},
      {"--hidden-size 2147483648", "--hidden-size 2147483648 must be at most 2147483647"},
      {"--seed 99999999999999999999", "--seed 99999999999999999999 does not fit in 64 bits"},
      {"--hidden-dropout 1", "--hidden-dropout 1 must be at least 0 and below 1"},
      {"--rotary-percent 0", "--rotary-percent 0 must be above 0 and at most 1"},
      {"--device gpu", "--device takes one of auto, cpu, cuda, xpu, not 'gpu'"},
      {"--metrics-file=", "--metrics-file is empty; give it a value or leave it out"},
      {"--metrics-file --bf16", "--metrics-file needs a value: --metrics-file FILE"},
      {"--data-path", "--data-path needs a value: --data-path PATH..."},
      {"--bf16=maybe", "--bf16 takes true or false, not 'maybe'"},
      {"--bf16 false", "'false' belongs to no flag; a switch takes its value as --flag=false"},
      {"--lr 1 2", "'2' belongs to no flag"},
      {"--num-layer 2", "unknown flag --num-layer; did you mean --num-layers?"},
      {"--hidden_size=8", "unknown flag --hidden_size; did you mean --hidden-size?"},
      {"--untie", "unknown flag --untie; did you mean --untie-embeddings-and-output-weights?"},
      {"-lr 1", "unknown flag -lr; did you mean --lr?"},
      {"--xyzzy 1 2", "unknown flag --xyzzy; --help lists the flags"},
      {"--", "unknown flag --; --help lists the flags"},
      {"--patch-dim 4", "--patch-dim is a flag of pretrain_vit, not of pretrain_gpt"},
      {"--preset vit-tiny", "--preset vit-tiny is for pretrain_vit, not pretrain_gpt"},
  };
  for (const auto& entry : cases) {
    CHECK(refusal_of([&] { gpt_settings(entry.first); }) == entry.second);
  }
  CHECK_THROWS_WITH(gpt_settings("--preset huge"), ContainsSubstring("gpt-tiny"));
  CHECK_THROWS_WITH(vit_settings("--data-std 1 0"), "--data-std 0 must be above 0");
  CHECK_NOTHROW(gpt_settings("--hidden-dropout 0 --rotary-percent 1 --hidden-size 2147483647"));
}

TEST_CASE("bad flags are reported together", "[config]") {
  CHECK_THROWS_WITH(gpt_settings("--lr x --bogus --seed -1"),
                    ContainsSubstring("3 problems") && ContainsSubstring("--lr") &&
                        ContainsSubstring("--bogus") && ContainsSubstring("--seed"));
}

TEST_CASE("help, version and presets are answered instead of a run", "[config]") {
  const Command help = command_of(Program::vit, "--bogus --help");
  CHECK(help.action == Command::Action::print);
  CHECK_THAT(help.text,
             ContainsSubstring("Training options:") && ContainsSubstring("--patch-dim N") &&
                 ContainsSubstring("Default: 16.") && !ContainsSubstring("--seq-length N") &&
                 ContainsSubstring("pretrain_vit --preset vit-tiny"));
  CHECK(command_of(Program::vit, "-h").text == help.text);
  CHECK(command_of(Program::gpt, "--version").action == Command::Action::version);
  const Command presets = command_of(Program::gpt, "--list-presets");
  CHECK(presets.action == Command::Action::print);
  CHECK_THAT(presets.text, ContainsSubstring("gpt-tiny") && ContainsSubstring("--seq-length 64") &&
                               !ContainsSubstring("vit-tiny"));
}

TEST_CASE("docs/options.md is current", "[config]") {
  const std::string path = VITPAR_SOURCE_DIR "/docs/options.md";
  const std::string marker = "<!-- The rest of this page is generated. -->\n";
  std::ifstream file(path);
  const std::string page(std::istreambuf_iterator<char>(file), {});
  const size_t at = page.find(marker);
  REQUIRE(at != std::string::npos);
  const std::string current = page.substr(0, at) + marker + reference_markdown();
  if (page != current && std::getenv("VITPAR_UPDATE_DOCS") != nullptr) {
    REQUIRE((std::ofstream(path) << current << std::flush).good());
  } else if (page != current) {
    FAIL("docs/options.md is stale; run this test with VITPAR_UPDATE_DOCS=1 to rewrite it");
  }
}

}  // namespace vitpar::config
