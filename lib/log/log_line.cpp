// Formats Megatron-LM's log lines.

#include "log_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>

namespace vitpar::train {
namespace {

std::string local_timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::localtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &parts)};
}

}  // namespace

std::string log_line(const LogInterval& interval, const ReporterOptions& options) {
  const StepRecord& last = interval.last();
  std::string line = fmt::format(
      "[{}] iteration {:8}/{:8} | consumed samples: {:12} | elapsed time per iteration (ms): "
      "{:.1f} |",
      local_timestamp(), last.iteration, options.total_iterations, last.consumed_samples,
      interval.step_seconds() * 1000);
  if (options.log_throughput) {
    line += fmt::format(" throughput per GPU (TFLOP/s/GPU): {:.1f} |", interval.tflops_per_rank());
  }
  line +=
      fmt::format(" learning rate: {:.6E} | global batch size: {:5} |", last.lr,
                  last.global_batch_size > 0 ? last.global_batch_size : options.global_batch_size);
  if (interval.has_loss()) {
    line += fmt::format(" lm loss: {:.6E} |", interval.loss());
  }
  line += fmt::format(
      " loss scale: {:.1f} | grad norm: {:.3f} | number of skipped iterations: {:3} |"
      " number of nan iterations: {:3} |",
      last.loss_scale, last.grad_norm, interval.skipped(), interval.not_finite());
  if (last.idle_share && last.simulated_idle_share) {
    line += fmt::format(" pipeline idle share: {:.3f} | simulated idle share: {:.3f} |",
                        *last.idle_share, *last.simulated_idle_share);
  }
  for (const auto& [name, value] : interval.metrics()) {
    line += fmt::format(" {}: {:.6E} |", name, value);
  }
  return line;
}

// What is vitpar's own comes last, where it moves no field that a script looks for.
std::string log_line(const EvalRecord& record, const ReporterOptions& options) {
  std::string line =
      fmt::format("{} loss at iteration {} |", long_name(record.split), record.iteration);
  if (has_score(record)) {
    line += fmt::format(" lm loss value: {:.6E} |", record.loss);
    if (options.is_language_model) {
      line += fmt::format(" lm loss PPL: {:.6E} |", std::exp(std::min(record.loss, 20.0)));
    }
    for (const auto& [name, value] : record.metrics) {
      line += name.ends_with("accuracy") ? fmt::format(" {}: {:.4f} |", name, value)
                                         : fmt::format(" {}: {:.6E} |", name, value);
    }
  } else {
    line += " none, since no sample has a target |";
  }
  line += fmt::format(" scored part: {} |", record.part);
  if (record.samples > 0) {
    line +=
        fmt::format(" scored samples: {} | scored targets: {} |", record.samples, record.targets);
  }
  return line;
}

}  // namespace vitpar::train
