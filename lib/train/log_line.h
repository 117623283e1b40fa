#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "vitpar/train/report.h"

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

 private:
  double per_second(double amount) const { return seconds_ > 0 ? amount / seconds_ : 0; }

  StepRecord last_;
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

// Megatron-LM's lines, which existing scripts parse.
std::string log_line(const LogInterval& interval, const ReporterOptions& options);
std::string log_line(const EvalRecord& record);

}  // namespace vitpar::train
