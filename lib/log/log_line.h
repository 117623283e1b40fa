#pragma once

// The lines of a log, and the means over the updates that each line covers.

#include <cmath>
#include <cstdint>
#include <string>

#include "vitpar/log/records.h"

namespace vitpar::train {

// The updates since the last log line. Rates are weighted by time.
class LogInterval {
 public:
  void add(const StepRecord& step) {
    last_ = step;
    steps_ += 1;
    skipped_ += step.skipped ? 1 : 0;
    not_finite_ += std::isfinite(step.loss) ? 0 : 1;
    loss_sum_ += step.skipped ? 0 : step.loss;
    for (const auto& [name, value] : step.skipped ? Metrics() : step.metrics) {
      metric_sums_[name].first += value;
      metric_sums_[name].second += 1;
    }
    seconds_ += step.step_seconds;
    samples_ += step.samples_per_second * step.step_seconds;
    tokens_ += step.tokens_per_second * step.step_seconds;
    teraflops_ += step.tflops_per_rank * step.step_seconds;
  }

  const StepRecord& last() const { return last_; }
  int64_t skipped() const { return skipped_; }
  int64_t not_finite() const { return not_finite_; }
  bool has_loss() const { return steps_ > skipped_; }
  double loss() const { return loss_sum_ / static_cast<double>(steps_ - skipped_); }
  double step_seconds() const { return seconds_ / static_cast<double>(steps_); }
  double samples_per_second() const { return per_second(samples_); }
  double tokens_per_second() const { return per_second(tokens_); }
  double tflops_per_rank() const { return per_second(teraflops_); }

  Metrics metrics() const {
    Metrics means;
    for (const auto& [name, sum] : metric_sums_) {
      means[name] = sum.first / sum.second;
    }
    return means;
  }

 private:
  double per_second(double amount) const { return seconds_ > 0 ? amount / seconds_ : 0; }

  StepRecord last_;
  std::map<std::string, std::pair<double, double>> metric_sums_;  // with their counts
  int64_t steps_ = 0;
  int64_t skipped_ = 0;
  int64_t not_finite_ = 0;
  double loss_sum_ = 0;
  double seconds_ = 0;
  double samples_ = 0;
  double tokens_ = 0;
  double teraflops_ = 0;
};

// A record without counts is that of a trainer that keeps none.
inline bool has_score(const EvalRecord& record) {
  return record.samples == 0 || record.targets > 0;
}

// What logs call a split, or a part of the data.
inline std::string long_name(const std::string& part) {
  return part == "valid" ? "validation" : part;
}

// Returns the metrics that a line has room for. Of a large family, such as "rmse/t2m", "rmse/u10"
// and so on, those are the first few.
Metrics shown_metrics(const Metrics& all);

// Megatron-LM's lines, which existing scripts parse.
std::string log_line(const LogInterval& interval, const ReporterOptions& options);
std::string log_line(const EvalRecord& record, const ReporterOptions& options);

}  // namespace vitpar::train
