// Takes the median of a job's step times, and writes it with the layout as a row of JSON.

#include "results.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "estimate/describe.h"
#include "vitpar/config/values.h"
#include "vitpar/dist/device.h"

namespace vitpar::train {

Results::Results(const config::Settings& settings, const config::Resolved& resolved,
                 const Estimate& needs, at::Device device)
    : settings_(settings), resolved_(resolved), needs_(needs), device_(device) {
  if (const auto path = settings.results_file) {
    file_.emplace("--results-file", *path, [&] {
      constexpr std::string_view kOpening = R"({"model":)";
      std::string opening(kOpening.size(), ' ');
      std::ifstream(*path).read(opening.data(), std::ssize(opening));
      require(opening == kOpening, "--results-file ", *path,
              " exists and is not a results file; choose another name");
    });
  }
}

void Results::add(const StepRecord& record) {
  if (record.global_batch_size != last_.global_batch_size) {
    seconds_.clear();
  }
  last_end_ = std::chrono::steady_clock::now();
  first_end_ = seconds_.empty() ? last_end_ : first_end_;
  seconds_.push_back(record.step_seconds);
  last_ = record;
}

std::string Results::finish(bool is_language_model) {
  if (seconds_.empty()) {
    return "";
  }
  const config::Settings& s = settings_;
  const config::Resolved& r = resolved_;
  const bool is_only = seconds_.size() == 1;
  std::vector timed(seconds_.begin() + (is_only ? 0 : 1), seconds_.end());
  std::ranges::sort(timed);
  const double median = (timed[timed.size() / 2] + timed[(timed.size() - 1) / 2]) / 2;
  const double wall = is_only ? median
                              : std::chrono::duration<double>(last_end_ - first_end_).count() /
                                    static_cast<double>(timed.size());
  const auto samples = static_cast<double>(last_.global_batch_size);
  const double tokens = samples * static_cast<double>(needs_.tokens);
  const double flops = needs_.flops * (samples / static_cast<double>(r.global_batch_size)) /
                       static_cast<double>(r.world_size);
  const auto device = dist::device_info(device_);
  const double peak = s.bf16 || s.fp16 ? device.peak_flops : 0;

  if (file_) {
    const nlohmann::ordered_json row{{"model", s.preset.value_or(config::stored_name(s))},
                                     {"parameters", std::llround(needs_.parameters)},
                                     {"tokens_per_sample", needs_.tokens},
                                     {"precision", precision_name(compute_type(s))},
                                     {"device", device.name},
                                     {"world_size", r.world_size},
                                     {"data_parallel_size", r.data_parallel_size},
                                     {"pipeline_size", s.pipeline_model_parallel_size},
                                     {"ring_size", r.ring_size},
                                     {"ulysses_size", s.ulysses_size},
                                     {"tensor_size", s.tensor_model_parallel_size},
                                     {"sequence_parallel", s.sequence_parallel},
                                     {"schedule", schedule::name_of(r.schedule)},
                                     {"zero_stage", r.zero_stage},
                                     {"recompute", s.recompute_granularity.value_or("none")},
                                     {"global_batch_size", last_.global_batch_size},
                                     {"micro_batch_size", r.micro_batch_size},
                                     {"iterations", seconds_.size()},
                                     {"loss", last_.loss},
                                     {"step_seconds", median},
                                     {"samples_per_second", samples / median},
                                     {"tokens_per_second", tokens / median},
                                     {"tflops_per_rank", flops / median / 1e12},
                                     {"utilisation", peak > 0 ? flops / median / peak : NAN},
                                     {"peak_memory_bytes", last_.peak_memory_bytes}};
    file_->write(row.dump() + "\n");
  }
  if (!s.benchmark) {
    return "";
  }
  return fmt::format(
      "benchmark: {:.0f} {} per second, {:.4g} TFLOP/s per rank{}, peak memory {}", tokens / wall,
      is_language_model ? "words" : "tokens", flops / wall / 1e12,
      peak > 0 ? fmt::format(" ({:.1f}% of the peak of {})", 100 * flops / wall / peak, device.name)
               : "",
      in_bytes(static_cast<double>(last_.peak_memory_bytes)));
}

}  // namespace vitpar::train
