// Formats Megatron-LM's log lines.

#include "log_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <map>

namespace vitpar::train {
namespace {

std::string local_timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::localtime_r(&now, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &parts)};
}

std::string metric_fields(const Metrics& all, bool rounds_accuracy) {
  const Metrics shown = shown_metrics(all);
  std::string text;
  for (const auto& [name, value] : shown) {
    text += rounds_accuracy && name.ends_with("accuracy")
                ? fmt::format(" {}: {:.4f} |", name, value)
                : fmt::format(" {}: {:.6E} |", name, value);
  }
  return shown.size() < all.size()
             ? fmt::format("{} metrics not shown: {} |", text, all.size() - shown.size())
             : text;
}

}  // namespace

Metrics shown_metrics(const Metrics& all) {
  constexpr size_t kMostMetrics = 12;
  constexpr int kMostOfFamily = 2;
  if (all.size() <= kMostMetrics) {
    return all;
  }
  Metrics shown;
  std::map<std::string, int> members;
  for (const auto& [name, value] : all) {
    if (const size_t slash = name.find('/');
        slash == std::string::npos || ++members[name.substr(0, slash)] <= kMostOfFamily) {
      shown.emplace(name, value);
    }
  }
  return shown;
}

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
    line += fmt::format(" {}: {:.6E} |", options.loss_name, interval.loss());
  }
  line += fmt::format(
      " loss scale: {:.1f} | grad norm: {:.3f} | number of skipped iterations: {:3} |"
      " number of nan iterations: {:3} |",
      last.loss_scale, last.grad_norm, interval.skipped(), interval.not_finite());
  if (last.idle_share && last.simulated_idle_share) {
    line += fmt::format(" pipeline idle share: {:.3f} | simulated idle share: {:.3f} |",
                        *last.idle_share, *last.simulated_idle_share);
  }
  return line + metric_fields(interval.metrics(), /*rounds_accuracy=*/false);
}

// What is vitpar's own comes last, where it moves no field that a script looks for.
std::string log_line(const EvalRecord& record, const ReporterOptions& options) {
  std::string line =
      fmt::format("{} loss at iteration {} |", long_name(record.split), record.iteration);
  if (has_score(record)) {
    line += fmt::format(" {} value: {:.6E} |", options.loss_name, record.loss);
    if (options.is_language_model) {
      line += fmt::format(" lm loss PPL: {:.6E} |", std::exp(std::min(record.loss, 20.0)));
    }
    line += metric_fields(record.metrics, /*rounds_accuracy=*/true);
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
