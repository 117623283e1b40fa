// Writes a job's median step time, or a predicted one, with the layout as a row of JSON.

#include "results.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "estimate/describe.h"
#include "io/json_fields.h"
#include "io/units.h"
#include "vitpar/config/values.h"
#include "vitpar/dist/device.h"

namespace vitpar::train {

namespace {

std::optional<LogFile> open_results(const config::Settings& settings) {
  const auto path = settings.results_file;
  if (!path) {
    return std::nullopt;
  }
  return LogFile("--results-file", *path, [&] {
    constexpr std::string_view kOpening = R"({"model":)";
    std::string opening(kOpening.size(), ' ');
    std::ifstream(*path).read(opening.data(), std::ssize(opening));
    require(opening == kOpening, "--results-file ", *path,
            " exists and is not a results file; choose another name");
  });
}

// What has been measured or predicted of a step.
struct Speed {
  std::string device;
  double peak_flops = 0;  // for the run's type; 0 if it is not known
  int64_t samples = 0;
  double seconds = 0;
  int64_t memory_bytes = 0;
  size_t iterations = 0;  // none for a prediction
  double loss = NAN;
};

double flops_per_rank(const config::Resolved& r, const Estimate& needs, int64_t samples) {
  return needs.flops * (static_cast<double>(samples) / static_cast<double>(r.global_batch_size)) /
         static_cast<double>(r.world_size);
}

nlohmann::ordered_json row_of(const config::Settings& s, const config::Resolved& r,
                              const Estimate& needs, const Speed& speed) {
  const double rate = static_cast<double>(speed.samples) / speed.seconds;
  const double flops = flops_per_rank(r, needs, speed.samples) / speed.seconds;
  return {{"model", s.preset.value_or(config::stored_name(s))},
          {"parameters", std::llround(needs.parameters)},
          {"tokens_per_sample", needs.tokens},
          {"precision", precision_name(compute_type(s))},
          {"device", speed.device},
          {"world_size", r.world_size},
          {"data_parallel_size", r.data_parallel_size},
          {"pipeline_size", s.pipeline_model_parallel_size},
          {"ring_size", r.ring_size},
          {"ulysses_size", s.ulysses_size},
          {"tensor_size", s.tensor_model_parallel_size},
          {"expert_size", s.expert_model_parallel_size},
          {"sequence_parallel", s.sequence_parallel},
          {"schedule", schedule::name_of(r.schedule)},
          {"zero_stage", r.zero_stage},
          {"recompute", s.recompute_granularity.value_or("none")},
          {"global_batch_size", speed.samples},
          {"micro_batch_size", r.micro_batch_size},
          {"iterations", speed.iterations},
          {"loss", speed.loss},
          {"step_seconds", speed.seconds},
          {"samples_per_second", rate},
          {"tokens_per_second", rate * static_cast<double>(needs.tokens)},
          {"tflops_per_rank", flops / 1e12},
          {"utilisation", speed.peak_flops > 0 ? flops / speed.peak_flops : NAN},
          {"peak_memory_bytes", speed.memory_bytes},
          {"predicted", speed.iterations == 0}};
}

std::string as_line(const nlohmann::ordered_json& row) { return io::dump_json(row) + "\n"; }

}  // namespace

void write_prediction(const config::Settings& settings, const config::Resolved& resolved,
                      const nn::Inventory& model, const Hardware& hardware,
                      const Candidate& layout) {
  auto file = open_results(settings);
  if (!file) {
    return;
  }
  const Estimate needs{
      model.parameters(), model.tokens,
      nn::Costs(model).training_flops() * static_cast<double>(resolved.global_batch_size)};
  auto row = row_of(
      settings, resolved, needs,
      {hardware.name, settings.bf16 || settings.fp16 ? hardware.peak_flops : 0,
       resolved.global_batch_size, layout.time.total(), std::llround(layout.memory.total())});
  for (size_t activity = 0; activity < kActivityNames.size(); ++activity) {
    row["seconds_by_activity"][kActivityNames[activity]] = layout.time.seconds[activity];
  }
  if (!layout.flags.empty()) {
    row["flags"] = command_line(layout.flags);
  }
  file->write(as_line(row));
}

Results::Results(const config::Settings& settings, const config::Resolved& resolved,
                 const Estimate& needs, at::Device device)
    : settings_(settings),
      resolved_(resolved),
      needs_(needs),
      device_(device),
      file_(open_results(settings)) {}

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
  const auto tokens = static_cast<double>(last_.global_batch_size * needs_.tokens);
  const double flops = flops_per_rank(r, needs_, last_.global_batch_size);
  const auto device = dist::device_info(device_);
  const double peak = s.bf16 || s.fp16 ? device.peak_flops : 0;

  if (file_) {
    file_->write(as_line(row_of(s, r, needs_,
                                {device.name, peak, last_.global_batch_size, median,
                                 last_.peak_memory_bytes, seconds_.size(), last_.loss})));
  }
  if (!s.benchmark) {
    return "";
  }
  return fmt::format(
      "benchmark: {:.0f} {} per second, {:.4g} TFLOP/s per rank{}, peak memory {}", tokens / wall,
      is_language_model ? "words" : "tokens", flops / wall / 1e12,
      peak > 0 ? fmt::format(" ({:.1f}% of the peak of {})", 100 * flops / wall / peak, device.name)
               : "",
      io::in_bytes(static_cast<double>(last_.peak_memory_bytes)));
}

}  // namespace vitpar::train
