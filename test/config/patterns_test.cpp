#include "vitpar/config/patterns.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "command_line.h"
#include "support/scratch.h"

namespace vitpar::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string as_digits(const std::vector<bool>& marks) {
  std::string digits;
  for (const bool mark : marks) {
    digits += mark ? '1' : '0';
  }
  return digits;
}

}  // namespace

TEST_CASE("a pattern of layers means what it means in Megatron-LM", "[config]") {
  const auto [pattern, windowed, rotated] = GENERATE(table<std::string, std::string, std::string>({
      {"1", "000000", "000000"},
      {"4", "111011", "111011"},
      {"7", "111111", "111111"},
      {"[0, 0, 1]*2", "001001", "110110"},
      {"([1]*2+[0]*1)*1+[0,1]+[1]", "110011", "001100"},
  }));
  const config::Settings settings{
      .num_layers = 6, .no_rope_freq = pattern, .window_attn_skip_freq = pattern};
  CHECK(as_digits(config::windowed_layers(settings)) == windowed);
  CHECK(as_digits(config::rotated_layers(settings)) == rotated);
}

TEST_CASE("a wrong pattern of layers is refused", "[config]") {
  const auto rotated = [](const std::string& pattern) {
    return config::rotated_layers({.num_layers = 6, .no_rope_freq = pattern});
  };
  for (const std::string& pattern :
       std::vector<std::string>{"0", "-2", "2x", "[2]", "[0,1", "[1]*", "[0,1]*3 1", "[1]*0",
                                "[1]*2000000000*2000000000", std::string(100000, '(')}) {
    CHECK_THROWS_WITH(rotated(pattern), ContainsSubstring("is unreadable"));
  }
  CHECK_THROWS_WITH(rotated("[0,1]*2"), ContainsSubstring("marks 4 layers, but there are 6"));
}

TEST_CASE("a window counts the query itself", "[config]") {
  const auto window = [](const char* text) { return config::window_of({.window_size = text}); };
  CHECK(window("127,0") == 128);
  CHECK(window("(127, -1)") == 128);
  CHECK(window("0,0") == 1);
  CHECK(window("-1,-1") == std::nullopt);
  for (const char* text : {"128", "127,0,0", "-2,0", "(127,0", "a,0"}) {
    CHECK_THROWS_WITH(window(text), ContainsSubstring("such as 4095,0"));
  }
}

TEST_CASE("experts are in the first layer and in every Nth after it", "[config]") {
  CHECK(config::expert_layers({.num_layers = 5, .moe_layer_freq = "2"}) ==
        std::vector{true, false, true, false, true});
}

TEST_CASE("a pattern may be a YAML sequence", "[config]") {
  const test::Scratch scratch;
  const std::string file = scratch.write(
      "a.yaml",
      "moe_layer_freq: [0, 1, 1]\nno_rope_freq:\n  - 1\n  - 0\n  - 0\nwindow_size: [7, 0]\n");
  const auto settings = test::gpt_settings("--num-layers 3 --config " + file);
  CHECK(config::expert_layers(settings) == std::vector{false, true, true});
  CHECK(config::rotated_layers(settings) == std::vector{false, true, true});
  CHECK(config::window_of(settings) == 8);
}

}  // namespace vitpar::test
