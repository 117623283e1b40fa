#include "vitpar/train/report.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <limits>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "support/scratch.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"

namespace vitpar::train {
namespace {

StepRecord step_record(int64_t iteration, double loss) {
  return {.iteration = iteration,
          .loss = loss,
          .grad_norm = 1.5,
          .lr = 0.001,
          .consumed_samples = 12 * iteration,
          .step_seconds = 0.5,
          .samples_per_second = 24,
          .tokens_per_second = 15360,
          .tflops_per_rank = 2.5,
          .peak_memory_bytes = 5'000'000'000};
}

template <typename Stream>
std::vector<std::string> read_lines(Stream stream) {
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) {
    lines.push_back(line);
  }
  return lines;
}

struct ReportFixture {
  std::ostringstream out;
  test::Scratch scratch;
  ReporterOptions options{.total_iterations = 5,
                          .global_batch_size = 12,
                          .log_interval = 2,
                          .out = &out,
                          .columns = 80};

  std::vector<std::string> rows() const { return read_lines(std::ifstream(options.metrics_file)); }

  // The lines that a terminal would show now, without an empty last one.
  std::vector<std::string> screen() const {
    const std::string erase = "\r\x1b[K";
    auto lines = read_lines(std::istringstream(out.str()));
    for (std::string& line : lines) {
      if (const size_t at = line.rfind(erase); at != std::string::npos) {
        line.erase(0, at + erase.size());
      }
    }
    if (!lines.empty() && lines.back().empty()) {
      lines.pop_back();
    }
    return lines;
  }
};

}  // namespace

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;

TEST_CASE_METHOD(ReportFixture, "a log gets Megatron-LM's line each interval and at the end",
                 "[train]") {
  Reporter reporter(options);
  for (int iteration = 1; iteration <= 5; ++iteration) {
    reporter.step(step_record(iteration, iteration));
  }
  reporter.evaluation({.iteration = 5, .loss = 1, .part = "test", .samples = 3, .targets = 24});
  options.is_language_model = false;
  Reporter(options).evaluation(
      {.split = "test", .iteration = 5, .loss = 1, .metrics = {{"accuracy", 0.875}}});
  const auto lines = read_lines(std::istringstream(out.str()));
  REQUIRE(lines.size() == 5);
  CHECK_THAT(lines[0],
             Catch::Matchers::Matches(R"(\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] iteration.*)"));
  CHECK_THAT(
      lines[1],
      EndsWith(
          "] iteration        4/       5 | consumed samples:           48 | elapsed time per "
          "iteration (ms): 500.0 | learning rate: 1.000000E-03 | global batch size:    12 | lm "
          "loss: 3.500000E+00 | loss scale: 1.0 | grad norm: 1.500 | number of skipped "
          "iterations:   0 | number of nan iterations:   0 |"));
  CHECK_THAT(lines[2], ContainsSubstring("lm loss: 5.000000E+00"));
  CHECK(lines[3] ==
        "validation loss at iteration 5 | lm loss value: 1.000000E+00 | lm loss PPL: 2.718282E+00 "
        "| scored part: test | scored samples: 3 | scored targets: 24 |");
  CHECK(lines[4] ==
        "test loss at iteration 5 | lm loss value: 1.000000E+00 | accuracy: 0.8750 | scored part: "
        "test |");
}

TEST_CASE_METHOD(ReportFixture, "skipped steps are counted but not averaged", "[train]") {
  options.log_throughput = true;
  Reporter reporter(options);
  for (int iteration = 1; iteration <= 4; ++iteration) {
    StepRecord record = step_record(iteration, iteration == 1 ? 3 : std::nan(""));
    record.skipped = iteration > 1;
    reporter.step(record);
  }
  REQUIRE(screen().size() == 2);
  CHECK_THAT(screen()[0],
             ContainsSubstring("lm loss: 3.000000E+00") &&
                 ContainsSubstring("throughput per GPU (TFLOP/s/GPU): 2.5 |") &&
                 EndsWith("skipped iterations:   1 | number of nan iterations:   1 |"));
  CHECK_THAT(screen()[1], !ContainsSubstring("lm loss") && ContainsSubstring("iterations:   2"));
}

TEST_CASE_METHOD(ReportFixture, "a terminal keeps its lines above the bar", "[train]") {
  options.terminal = true;
  std::vector<std::string> expected{
      "2/5  loss 3.5000  lr 1.00e-03  grad norm 1.500  15.4k tokens/s", "hello",
      "2/5  validation loss 2.0000  accuracy 87.50%"};
  {
    Reporter reporter(options);
    reporter.step(step_record(1, 4));
    reporter.step(step_record(2, 3));
    reporter.note("hello");
    reporter.evaluation({.iteration = 2, .loss = 2, .metrics = {{"accuracy", 0.875}}});
    expected.emplace_back(
        "2/5 [=============>                   ]  loss 3.0000  15.4k tokens/s  0:02 left");
    CHECK(screen() == expected);
  }
  expected.pop_back();
  CHECK(screen() == expected);
}

TEST_CASE_METHOD(ReportFixture, "the bar is gone after the last iteration", "[train]") {
  options.terminal = true;
  options.is_language_model = false;
  Reporter reporter(options);
  reporter.step(step_record(3, 1));
  reporter.step(step_record(5, 1));
  REQUIRE(screen().size() == 1);
  CHECK_THAT(screen()[0], EndsWith("grad norm 1.500  24.00 samples/s"));
}

TEST_CASE_METHOD(ReportFixture, "the time left allows for larger batches to come", "[train]") {
  options.terminal = true;
  options.total_samples = 492;
  StepRecord record = step_record(1, 1);
  record.global_batch_size = 12;
  Reporter reporter(options);
  reporter.step(record);
  CHECK_THAT(screen().back(), EndsWith("0:20 left"));
}

TEST_CASE_METHOD(ReportFixture, "the bar fits any width", "[train]") {
  options.terminal = true;
  options.total_iterations = 1'000'000;
  for (options.columns = 2; options.columns < 140; ++options.columns) {
    Reporter reporter(options);
    reporter.step(step_record(1, 10.5));
    const std::string bar = screen().back();
    CHECK(std::ssize(bar) < options.columns);
    if (options.columns > 42) {
      CHECK_THAT(bar, ContainsSubstring("loss 10.5000") && EndsWith("5d 18h left"));
    }
  }
}

TEST_CASE_METHOD(ReportFixture, "the bar is redrawn ten times a second at most", "[train]") {
  using namespace std::chrono_literals;
  options.terminal = true;
  options.total_iterations = options.log_interval = 10000;
  Reporter reporter(options);
  const auto start = std::chrono::steady_clock::now();
  for (int iteration = 1; iteration < 5000; ++iteration) {
    reporter.step(step_record(iteration, 1));
  }
  CHECK(std::ranges::count(out.str(), '\r') <=
        1 + (std::chrono::steady_clock::now() - start) / 100ms);
  std::this_thread::sleep_for(110ms);
  reporter.step(step_record(5000, 1));
  CHECK_THAT(screen().back(), ContainsSubstring("5000/10000"));
}

TEST_CASE_METHOD(ReportFixture, "each metrics row is in the file at once", "[train]") {
  options.metrics_file = scratch / "new/folder/metrics.jsonl";
  Reporter reporter(options);
  reporter.step(step_record(1, 4.25));
  reporter.evaluation({.iteration = 1, .loss = std::nan("")});
  reporter.evaluation({.split = "test",
                       .iteration = 1,
                       .loss = std::numeric_limits<double>::infinity(),
                       .metrics = {{"accuracy", 0.5}}});
  CHECK(rows() ==
        std::vector<std::string>{
            R"({"split":"train","iteration":1,"loss":4.25,"grad_norm":1.5,"lr":0.001,)"
            R"("loss_scale":1.0,"skipped":false,"consumed_samples":12,"step_seconds":0.5,)"
            R"("samples_per_second":24.0,"tokens_per_second":15360.0,"tflops_per_rank":2.5,)"
            R"("peak_memory_bytes":5000000000,"data_seconds":0.0})",
            R"({"split":"valid","iteration":1,"loss":null,"part":"valid"})",
            R"({"split":"test","iteration":1,"loss":null,"accuracy":0.5,"part":"test"})"});
}

TEST_CASE_METHOD(ReportFixture, "metrics read back exactly", "[train]") {
  options.metrics_file = scratch / "metrics.jsonl";
  const Random random(3, "loss");
  const auto loss = [&](uint64_t i) {
    return std::ldexp(random.uniform(0, i), static_cast<int>(i) - 100);
  };
  Reporter reporter(options);
  for (uint64_t i = 0; i < 200; ++i) {
    reporter.evaluation({.loss = loss(i)});
  }
  const auto written = rows();
  REQUIRE(written.size() == 200);
  for (uint64_t i = 0; i < 200; ++i) {
    REQUIRE(std::stod(written[i].substr(written[i].find("loss") + 6)) == loss(i));
  }
}

TEST_CASE_METHOD(ReportFixture, "earlier runs' metrics move to free numbered names", "[train]") {
  options.metrics_file = scratch.write("m.jsonl", "");
  scratch.write("m.1.jsonl", "taken");
  for (int run = 1; run <= 3; ++run) {
    Reporter(options).step(step_record(1, run));
  }
  const auto only_row = [&](const std::string& name) {
    const auto lines = read_lines(std::ifstream(scratch / name));
    REQUIRE(lines.size() == 1);
    return lines[0];
  };
  CHECK(only_row("m.1.jsonl") == "taken");
  CHECK_THAT(only_row("m.2.jsonl"), ContainsSubstring(R"("loss":1.0)"));
  CHECK_THAT(only_row("m.3.jsonl"), ContainsSubstring(R"("loss":2.0)"));
  CHECK_THAT(only_row("m.jsonl"), ContainsSubstring(R"("loss":3.0)"));
  REQUIRE(screen().size() == 2);
  CHECK_THAT(screen()[1], EndsWith("m.3.jsonl"));
}

TEST_CASE_METHOD(ReportFixture, "a file that holds anything else is refused and kept", "[train]") {
  for (const std::string& text : {std::string("First Citizen:"), std::string(10000, 'x'),
                                  std::string(R"({"split": "train", "text": "a document"})")}) {
    options.metrics_file = scratch.write("input", text);
    CHECK_THROWS_AS(Reporter(options), InputError);
    CHECK(rows() == std::vector{text});
  }
}

TEST_CASE_METHOD(ReportFixture, "an unwritable metrics path is an input error", "[train]") {
  REQUIRE(::mkfifo((scratch / "unread-pipe").c_str(), 0600) == 0);
  for (const auto& path :
       {scratch.path(), scratch.write("file", "") / "m", scratch / "unread-pipe"}) {
    options.metrics_file = path;
    CHECK_THROWS_AS(Reporter(options), InputError);
  }
}

TEST_CASE_METHOD(ReportFixture, "a failed write of metrics is an error", "[train]") {
  options.metrics_file = "/dev/full";
  if (!std::filesystem::is_character_file(options.metrics_file)) {
    SKIP("there is no /dev/full");
  }
  Reporter reporter(options);
  CHECK_THROWS_WITH(reporter.step(step_record(1, 1)),
                    ContainsSubstring("cannot write --metrics-file /dev/full"));
}

TEST_CASE_METHOD(ReportFixture, "an evaluation says which part it scored, and how much",
                 "[train]") {
  options.terminal = true;
  options.metrics_file = scratch / "metrics.jsonl";
  Reporter reporter(options);
  reporter.evaluation(
      {.loss = 2, .metrics = {{"accuracy", 0.5}}, .part = "test", .samples = 4, .targets = 4});
  reporter.evaluation({.loss = 2, .samples = 4, .targets = 30});
  reporter.evaluation({.samples = 4});
  CHECK(screen() ==
        std::vector<std::string>{"0/5  test loss 2.0000  accuracy 50.00%  on 4 samples",
                                 "0/5  validation loss 2.0000  on 4 samples with 30 targets",
                                 "0/5  validation loss unknown  on 4 samples with 0 targets"});
  CHECK(rows().at(0) == R"({"split":"valid","iteration":0,"loss":2.0,"accuracy":0.5,)"
                        R"("part":"test","samples":4,"targets":4})");
  CHECK_THAT(rows().at(2), ContainsSubstring(R"("loss":null)"));
}

TEST_CASE_METHOD(ReportFixture, "a failed write of the log is an error, once", "[train]") {
  for (const bool terminal : {false, true}) {
    std::ofstream full("/dev/full", std::ios::in);
    if (!full) {
      SKIP("there is no /dev/full");
    }
    options.out = &full;
    options.terminal = terminal;
    options.metrics_file = scratch / concat(terminal, ".jsonl");
    Reporter reporter(options);
    CHECK_THROWS_WITH(reporter.step(step_record(2, 1)), ContainsSubstring("No space left"));
    CHECK_NOTHROW(reporter.note("saved"));
    CHECK_NOTHROW(reporter.step(step_record(4, 1)));
    CHECK(rows().size() == 2);
  }
}

TEST_CASE_METHOD(ReportFixture, "each run has a folder of events, and keeps it", "[train]") {
  using Files = std::map<std::string, int>;
  const auto job = [&](const std::string& run, const std::string& resumed_run = "") {
    options.run = run;
    options.resumed_run = resumed_run;
    options.resumed_iteration = resumed_run.empty() ? std::nullopt : std::optional(1);
    Reporter(options).step(step_record(2, 1));
    Files files;
    for (const auto& file : std::filesystem::recursive_directory_iterator(scratch.path())) {
      if (file.is_regular_file()) {
        ++files[file.path().parent_path().lexically_relative(scratch.path())];
      }
    }
    return files;
  };
  options.tensorboard_dir = scratch.path();
  scratch.write("events.out.tfevents.1000000000.000000.7", "");  // as earlier versions named them
  CHECK(job("a", "a") == Files{{".", 2}});
  CHECK(job("b") == Files{{".", 2}, {"run-2", 1}});
  CHECK_THAT(out.str(), ContainsSubstring("run-2, so that"));
  CHECK(job("b", "b") == Files{{".", 2}, {"run-2", 2}});
  CHECK(job("a", "a") == Files{{".", 3}, {"run-2", 2}});
  CHECK(job("branch", "b") == Files{{".", 3}, {"run-2", 2}, {"run-3", 3}});
  CHECK(job("b", "b") == Files{{".", 3}, {"run-2", 3}, {"run-3", 3}});
  options.only_adds = true;
  CHECK(job("c").at("evaluation-2") == 1);
  options.total_iterations = 9;
  CHECK(job("d").at("evaluation-2") == 2);
  CHECK(job("e").at("evaluation-3") == 1);

  options.only_adds = false;
  options.tensorboard_dir = scratch.write("other/events.out.tfevents.1.host.7.0", "").parent_path();
  CHECK(job("a", "a").at("other/run-2") == 1);
}

}  // namespace vitpar::train
