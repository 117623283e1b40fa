#include <regex>

#include "layouts/planned_run.h"

namespace vitpar::test {
namespace {

std::string two_nodes() { return read_file(VITPAR_SOURCE_DIR "/test/layouts/two_nodes.yaml"); }

std::string edited(const std::string& pattern, const std::string& replacement) {
  return std::regex_replace(two_nodes(), std::regex(pattern), replacement);
}

train::Hardware hardware_of(const std::string& text) {
  const Scratch scratch;
  return train::find_hardware(scratch.write("figures.yaml", text));
}

}  // namespace

TEST_CASE("a file of the self-test gives its figures, however an editor saved it", "[layouts]") {
  const train::Hardware found =
      hardware_of(GENERATE(two_nodes(), "\xEF\xBB\xBF" + two_nodes(), edited("\n", "\r\n"),
                           edited("\"", ""), two_nodes() + "a_later_key: 1"));
  CHECK(found.ranks_per_node == 4);
  CHECK(found.device_bytes == 32e9);
  CHECK(found.memory_bytes_per_second == 1e12);
  CHECK(found.operation_seconds == 3e-5);
  CHECK(found.overlap_cost == 0.25);
  // Four ranks take two hops.
  CHECK(found.within_node.of(train::Collective::all_reduce).latency_seconds == 1e-5);
  CHECK(found.between_nodes.of(train::Collective::all_reduce).bytes_per_second == 1e10);
  const train::Rate& matmul = found.speeds.at(at::kFloat).matmul;
  CHECK_THAT(matmul.at(256), WithinRel(1e13, 1e-12));
  CHECK_THAT(matmul.at(512), WithinRel(1.5e13, 1e-12));
  CHECK_THAT(matmul.at(128), WithinRel(0.6e13, 1e-12));
  CHECK(matmul.at(1e6) == 2e13);
}

TEST_CASE("a file with only square matmuls, or only one node, still predicts", "[layouts]") {
  const train::Hardware squares = hardware_of(
      edited("operations:\n(  - .*\n)+", "matrix_flops_per_second: {fp32: {median: 4.0e+13}}\n"));
  CHECK_THAT(squares.speeds.at(at::kFloat).matmul.at(4096), WithinRel(4e13, 1e-9));
  const Scratch scratch;
  const std::string dry = concat(
      "pretrain_gpt --preset opt-125m --dry-run --hardware ",
      scratch.write("one.yaml", edited(".*between_nodes.*\n", "")).string(), " --world-size ");
  CHECK_THAT(output_of(dry + "8"), ContainsSubstring("not checked: the links between nodes"));
  CHECK_THAT(output_of(dry + "4"), !ContainsSubstring("the links"));
}

TEST_CASE("the file that the self-test writes predicts, and has each figure measured",
          "[layouts]") {
  const Scratch scratch;
  const std::string file = scratch / "figures.yaml";
  output_of("vitpar selftest --nproc 2 --device cpu --output " + file);
  const train::Hardware found = train::find_hardware(file);
  CHECK(found.is_cpu);
  CHECK(found.ranks_per_node == 2);
  CHECK(!found.within_node.is_assumed);
  CHECK(found.between_nodes.is_assumed);
  const train::Hardware typical = train::typical_hardware(true);
  CHECK(found.operation_seconds != typical.operation_seconds);
  CHECK(found.speeds.at(at::kFloat).elementwise != typical.speeds.at(at::kFloat).elementwise);
  CHECK_THAT(output_of("pretrain_gpt --preset gpt-tiny --mock-data --search-layouts --nproc 2 "
                       "--hardware " +
                       file),
             ContainsSubstring(" 1. --") && !ContainsSubstring("the links"));
}

TEST_CASE("the example file is an h100 with a faster network", "[layouts]") {
  const train::Hardware file = train::find_hardware(VITPAR_SOURCE_DIR "/examples/hardware.yaml");
  const train::Hardware h100 = train::find_hardware("h100");
  const auto seconds = [](int ranks, const train::Hardware& hardware) {
    return PlannedRun("--preset opt-1.3b --zero-stage 3 --global-batch-size 64", ranks)
        .time(hardware)
        .total();
  };
  CHECK_THAT(seconds(8, file), WithinRel(seconds(8, h100), 0.02));
  CHECK(seconds(64, file) < 0.95 * seconds(64, h100));
  CHECK(file.has_assumed_speeds);
}

TEST_CASE("a wrong file of hardware is refused with its line and cause", "[layouts]") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {"", "not a file of vitpar selftest"},
      {"lr: 0.1\n", "not a file of vitpar selftest"},
      {"job: {ranks", "not valid YAML"},
      {edited("format: 1", "format: 2"), "figures.yaml:2: its format is not 1"},
      {edited("median: 1.0e.12", "median: fast"), "figures.yaml:8: median must be a number"},
      {edited("per_second: 2.0e.13", "per_second: 0"), "figures.yaml:11: per_second must be"},
      {edited("0.25", ".nan"), "overlap_cost must be a number from 0 to 1"},
      {two_nodes().substr(0, two_nodes().find("collectives")), "collectives is missing"},
  }));
  CHECK_THROWS_WITH(hardware_of(text), ContainsSubstring(cause));
}

TEST_CASE("an unknown name of hardware lists the known ones", "[layouts]") {
  CHECK_THAT(error_of("pretrain_gpt --preset opt-125m --dry-run --hardware h10"),
             ContainsSubstring("h10 is neither a file nor one of a100"));
}

}  // namespace vitpar::test
