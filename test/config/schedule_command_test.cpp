#include "vitpar/config/schedule_command.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <fstream>

#include "command_line.h"
#include "support/scratch.h"
#include "vitpar/core/error.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::config {
namespace {

std::string schedule_output(const std::string& line) {
  const Command command = test::command_of(Program::schedule, line);
  return command.action == Command::Action::run ? schedule_command(command.settings) : command.text;
}

std::string small_schedule(const std::string& flags) {
  return schedule_output("--kind 1f1b --stages 2 --microbatches 2 " + flags);
}

}  // namespace

TEST_CASE("vitpar schedule prints a picture and the figures", "[config]") {
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(schedule_output("--kind gpipe --stages=8 --microbatches 24 --time-f 18522 --time-b "
                             "18086 --time-w 9337 --comm 601 --mem-f 201216 --mem-b -127488 "
                             "--mem-w=-73728 --kind 1f1b"),
             ContainsSubstring("rank 7 ") && ContainsSubstring("\nspan          1456749\n") &&
                 ContainsSubstring("makespan      1456749\n") &&
                 ContainsSubstring("bubble rate   0.243054\n") &&
                 ContainsSubstring("peak memory   1609728\n"));
  CHECK_THAT(small_schedule("--kind zb-2p"), ContainsSubstring("memory limit  4\n"));
  CHECK_THAT(small_schedule("--kind zb-2p --mem-limit 1"), ContainsSubstring("peak memory   1\n"));
  CHECK_THAT(small_schedule("--kind interleaved --chunks 3"), ContainsSubstring("memory   6\n"));
  for (const char* flags : {"--mem-f 5", "--mem-w -5", "--mem-b -2 --mem-w -3"}) {
    CHECK_THAT(small_schedule(flags), ContainsSubstring("peak memory   10\n"));
  }
}

TEST_CASE("vitpar schedule writes SVG and CSV", "[config]") {
  const test::Scratch scratch;
  schedule_command(
      parse(Program::schedule, {"--kind=1f1b", "--stages=1", "--microbatches=2", "--svg",
                                scratch / "a, b.svg", "--csv", scratch / "a.csv"})
          .settings);
  const auto first_line = [&](const char* name) {
    std::string line;
    std::getline(std::ifstream(scratch / name), line);
    return line;
  };
  CHECK(first_line("a, b.svg").starts_with("<svg "));
  CHECK(first_line("a.csv") == "0F0,0B0,0F1,0B1");
  CHECK_THROWS_AS(small_schedule("--csv " + (scratch / "absent/a.csv").string()), InputError);
}

TEST_CASE("vitpar schedule refuses bad values and names them", "[config]") {
  const auto [flags, message] = GENERATE(table<std::string, std::string>({
      {"--kind zbv", "v-min, not 'zbv'"},
      {"--stages 0", "--stages 0 must be at least 1 and at most 1024"},
      {"--microbatches 2.5", "'2.5'"},
      {"--microbatches 99999999999999999999", "does not fit in 64 bits"},
      {"--stages 1024 --microbatches 2000", "at most 1048576"},
      {"--time-f nan", "--time-f takes a finite number"},
      {"--time-b -1", "--time-b -1 must be at least 0"},
      {"--time-w 1e-4x", "'1e-4x'"},
      {"--comm inf", "not inf"},
      {"--mem-f 3 --mem-b -1 --mem-w -1", "must add up to 0"},
      {"--mem-b -2", "--mem-w not positive"},
      {"--mem-w 1", "at most 0"},
      {"--mem-limit 1", "rank 0 holds 2"},
      {"--kind zb-v --mem-limit 1", "cannot hold one microbatch, which needs 2"},
      {"--chunks 2", "--chunks 2 needs --kind interleaved"},
      {"--width 3", "--width 3 must be"},
      {"--svg --csv a", "--svg needs a value"},
      {"--comm=", "--comm takes a number"},
      {"--ranks 2", "unknown flag --ranks"},
      {"extra", "'extra' belongs to no flag"},
  }));
  CHECK_THROWS_AS(small_schedule(flags), InputError);
  CHECK_THROWS_WITH(small_schedule(flags), Catch::Matchers::ContainsSubstring(message));
}

TEST_CASE("vitpar schedule says what it needs", "[config]") {
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(schedule_output("--kind 1f1b"), ContainsSubstring("--stages is missing"));
  const std::string help = schedule_output("--stages 0 --help");
  CHECK_THAT(help, ContainsSubstring("Default: 1.") && ContainsSubstring("Example:"));
  for (const schedule::Kind kind : schedule::all_kinds) {
    CHECK_THAT(help, ContainsSubstring(std::string(name_of(kind))));
  }
}

TEST_CASE("vitpar schedule adds vocabulary passes and raises the limit", "[config]") {
  using Catch::Matchers::ContainsSubstring;
  CHECK_THAT(small_schedule("--microbatches 8 --vocab 2 --mem-limit 2 --mem-s 0.5"),
             ContainsSubstring("S softmax") && ContainsSubstring("memory limit  3.5\n"));
  CHECK_THAT(small_schedule("--microbatches 8 --vocab 1"), ContainsSubstring("peak memory   4\n"));
  CHECK_THROWS_WITH(small_schedule("--vocab 3"), ContainsSubstring("1, 2, interlaced"));
  CHECK_THROWS_WITH(small_schedule("--time-s 2"), "--time-s needs --vocab");
  CHECK_THROWS_WITH(small_schedule("--vocab interlaced --csv a"),
                    ContainsSubstring("PyTorch has no"));
}

}  // namespace vitpar::config
