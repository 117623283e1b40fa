#include <set>

#include "support/commands.h"

namespace vitpar::test {
namespace {

// The words after `label` in the last line that has it.
std::vector<std::string> after_label(const std::string& text, const std::string& label) {
  const size_t at = text.rfind(label);
  REQUIRE(at != std::string::npos);
  return words(text.substr(at + label.size(), text.find('\n', at + 1) - at - label.size()));
}

}  // namespace

TEST_CASE("the OPT benchmark's figures follow the formulas", "[train]") {
  constexpr int64_t kLayers = 2, kWidth = 32, kTokens = 16, kBatch = 4, kVocabulary = 51200;
  const Scratch scratch;
  const std::string output = output_of(
      concat("pretrain_gpt --preset opt-125m --benchmark --num-layers 2 --hidden-size 32 "
             "--num-attention-heads 4 --seq-length 16"
             " --global-batch-size 4 --fp16=false --nproc 2 --tensor-model-parallel-size 2 "
             "--log-comms --log-flops --device cpu --results-file ",
             (scratch / "results").string(), " --metrics-file ", (scratch / "metrics").string()));
  const auto rows = read_rows(scratch / "metrics");
  REQUIRE(rows.size() == 50);
  std::vector<double> seconds;
  for (size_t i = 1; i < rows.size(); ++i) {
    seconds.push_back(rows[i]["step_seconds"]);
  }
  std::ranges::sort(seconds);

  constexpr int64_t kFlops =
      6 * kBatch * kTokens * kWidth * (kLayers * (12 * kWidth + kTokens) + kVocabulary);
  constexpr int64_t kParameters =
      kLayers * (12 * kWidth + 13) * kWidth + (kVocabulary + kTokens + 2) * kWidth;
  CHECK(after_label(output, "\ntotal") == words(concat(kParameters, " ", kFlops, " 100.0%")));
  CHECK(after_label(output, "layers.*.mlp.down")[1] ==
        concat(6 * kBatch * kTokens * kLayers * 4 * kWidth * kWidth));

  const auto result = read_rows(scratch / "results").at(0);
  CHECK((result["model"] == "opt-125m" && result["tensor_size"] == 2 &&
         result["parameters"] == kParameters));
  CHECK(result["step_seconds"] == seconds[24]);
  CHECK_THAT(result["tokens_per_second"].get<double>(),
             WithinRel(kBatch * kTokens / seconds[24], 1e-12));
  CHECK_THAT(result["tflops_per_rank"].get<double>(),
             WithinRel(kFlops / seconds[24] / 2e12, 1e-12));

  // The wall time is the steps' and a little more.
  const auto summary = after_label(output, "benchmark:");
  const double rate = std::stod(summary[0]);
  CHECK(rate <= 49 * kBatch * kTokens / std::reduce(seconds.begin(), seconds.end()) + 1);
  CHECK_THAT(std::stod(summary[4]), WithinRel(rate / (kBatch * kTokens) * kFlops / 2e12, 0.01));

  // In each of 5 steps: 4 for a layer, the embedding's and the head's. Two ranks send it all once.
  constexpr int64_t kReductions = 5 * (4 * kLayers + 2);
  const auto tensor = after_label(output, "tensor             all_reduce");
  CHECK(tensor[0] == concat(kReductions));
  CHECK(tensor[1] == concat(kReductions * kBatch * kTokens * kWidth * 4));
}

TEST_CASE("a results file is appended to, and no other file is", "[train]") {
  const Scratch scratch;
  const std::string run =
      "pretrain_gpt --preset gpt-tiny --mock-data --train-iters 1 --eval-iters 0 --results-file ";
  output_of(run + (scratch / "results").string());
  output_of(run + (scratch / "results").string());
  CHECK(read_rows(scratch / "results").size() == 2);
  CHECK_THAT(error_of(run + scratch.write("notes", "mine").string()),
             ContainsSubstring("not a results file"));
}

TEST_CASE("a trace has every rank's passes, operators and collectives on one time line",
          "[train][device]") {
  const Scratch scratch;
  const auto path = scratch.write("trace.json", "earlier");
  output_of(
      "pretrain_gpt --preset gpt-tiny --mock-data --train-iters 4 --eval-iters 0 --nproc 2 "
      "--pipeline-model-parallel-size 2"
      " --profile --profile-step-start 2 --profile-step-end 3 --profile-file " +
      path.string());
  CHECK(read_file(scratch / "trace.1.json") == "earlier");
  std::map<std::string, nlohmann::json> passes;
  std::set<std::pair<int, std::string>> kinds;
  const auto trace = nlohmann::json::parse(read_file(path));
  for (const auto& event : trace["traceEvents"]) {
    kinds.emplace(event["pid"], event.value("cat", "label"));
    if (event.value("cat", "") == "pass" && event["name"] != "reduce, clip and update") {
      CHECK(passes.emplace(event["name"], event).second);
    }
  }
  CHECK(kinds.size() == 8);
  REQUIRE(passes.size() == 4);
  const auto end_of = [&](const std::string& name) {
    return passes.at(name)["ts"].get<double>() + passes.at(name)["dur"].get<double>();
  };
  CHECK(end_of("F of stage 0, microbatch 0") < end_of("F of stage 1, microbatch 0"));
}

}  // namespace vitpar::test
