// Draws the progress bar, and the short log lines of a terminal.

#include "progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::train {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::chrono::milliseconds kRedrawPeriod{100};
constexpr double kSmoothing = 0.95;  // about the last 20 steps
constexpr int64_t kNarrowestBar = 8;
constexpr int64_t kWidestBar = 40;

// Such as " [==>  ]" within `room` columns, or nothing if those are too few.
std::string bar_text(double done, int64_t room) {
  const int64_t cells = std::min(room - std::ssize(std::string_view(" []")), kWidestBar);
  if (cells < kNarrowestBar) {
    return "";
  }
  const auto filled =
      std::clamp<int64_t>(static_cast<int64_t>(done * static_cast<double>(cells)), 0, cells - 1);
  return fmt::format(" [{:<{}}]", std::string(static_cast<size_t>(filled), '=') + ">", cells);
}

std::string iteration_text(int64_t iteration, const ReporterOptions& options) {
  return fmt::format("{:{}}/{}", iteration, std::to_string(options.total_iterations).size(),
                     options.total_iterations);
}

std::string throughput_text(double samples, double tokens, const ReporterOptions& options) {
  const double rate = !options.is_language_model ? samples : tokens;
  const std::string_view unit = !options.is_language_model ? "samples/s" : "tokens/s";
  if (rate >= 1e6) {
    return fmt::format("{:.2f}M {}", rate / 1e6, unit);
  }
  if (rate >= 1e4) {
    return fmt::format("{:.1f}k {}", rate / 1e3, unit);
  }
  return fmt::format("{:.{}f} {}", rate, rate < 100 ? 2 : 0, unit);
}

std::string duration_text(double seconds) {
  const int64_t whole = seconds < 1e12 ? std::llround(seconds) : 0;
  if (whole >= 86400) {
    return fmt::format("{}d {}h", whole / 86400, whole / 3600 % 24);
  }
  if (whole >= 3600) {
    return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
  }
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

// The loss of a regression may be far below 1.
std::string loss_text(double loss) {
  return loss != 0 && std::abs(loss) < 0.01 ? fmt::format("{:.2e}", loss)
                                            : fmt::format("{:.4f}", loss);
}

// A terminal has room only for the range of the experts' loads.
std::string take_expert_loads(Metrics& metrics) {
  if (!metrics.contains("expert_load_min")) {
    return "";
  }
  std::string text = fmt::format("  loads {:.2f} to {:.2f}", metrics["expert_load_min"],
                                 metrics["expert_load_max"]);
  std::erase_if(metrics, [](const auto& metric) {
    const std::string& name = metric.first;
    return name.starts_with("expert_load") || name == "seq_load_balancing_loss" || name == "z_loss";
  });
  return text;
}

std::string metrics_text(Metrics all) {
  std::string text = take_expert_loads(all);
  const Metrics shown = shown_metrics(all);
  for (const auto& [name, value] : shown) {
    text += name.ends_with("accuracy") ? fmt::format("  {} {:.2f}%", name, value * 100)
                                       : fmt::format("  {} {:.4g}", name, value);
  }
  return shown.size() < all.size() ? fmt::format("{}  and {} more", text, all.size() - shown.size())
                                   : text;
}

}  // namespace

bool stdout_is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDOUT_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

bool StatusLine::is_due() {
  const auto now = std::chrono::steady_clock::now();
  const bool due = now >= next_draw_;
  next_draw_ = due ? now + kRedrawPeriod : next_draw_;
  return due;
}

void StatusLine::draw(std::string_view text) {
  if (!std::exchange(is_blank_, text.empty() || text.ends_with('\n')) || !text.empty()) {
    out_ << fmt::format("{}{}", kEraseLine, text) << std::flush;
  }
}

std::string work_line(int64_t done, int64_t total, double seconds, const std::string& count,
                      int width) {
  const double share =
      total > 0 ? std::min(static_cast<double>(done) / static_cast<double>(total), 1.0) : 0;
  const std::string start = total > 0 ? fmt::format("{:3.0f}%", 100 * share) : "";
  const std::string end =
      fmt::format("  {}  {:.1f} MB/s{}", count, static_cast<double>(done) / seconds / 1e6,
                  share > 0 ? "  " + duration_text(seconds / share - seconds) + " left" : "");
  const std::string line =
      start + bar_text(share, total > 0 ? width - std::ssize(start + end) : 0) + end;
  return width > 0 ? line.substr(0, width) : line;
}

ProgressBar::ProgressBar(ReporterOptions options)
    : options_(std::move(options)), line_(*options_.out) {}

void ProgressBar::update(const StepRecord& step) {
  if (step.iteration >= options_.total_iterations || step.stop) {
    shown_.reset();
    line_.draw("");
    return;
  }
  StepRecord before = shown_.value_or(step);
  if (before.global_batch_size > 0) {  // a step's time grows with its batch
    before.step_seconds *=
        static_cast<double>(step.global_batch_size) / static_cast<double>(before.global_batch_size);
  }
  weight_ = (weight_ * kSmoothing) + 1;
  shown_ = step;
  for (const auto field : {&StepRecord::step_seconds, &StepRecord::samples_per_second,
                           &StepRecord::tokens_per_second}) {
    (*shown_).*field = std::lerp(before.*field, step.*field, 1 / weight_);
  }
  if (line_.is_due()) {
    line_.draw(render());
  }
}

void ProgressBar::print_above(std::string_view text) {
  line_.draw(fmt::format("{}\n{}", text, render()));
}

std::string ProgressBar::render() const {
  if (!shown_) {
    return "";
  }
  const StepRecord& step = *shown_;
  // A line that reaches the last column wraps, and could not be erased.
  const int64_t width =
      (options_.columns > 0 ? options_.columns : config::terminal_columns(80)) - 1;
  // The work that is left and the whole, in steps of the present size.
  const bool has_samples = options_.total_samples > 0 && step.global_batch_size > 0;
  const auto in_steps = [&](int64_t iterations, int64_t samples) {
    return has_samples ? static_cast<double>(samples) / static_cast<double>(step.global_batch_size)
                       : static_cast<double>(iterations);
  };
  const double all_steps = in_steps(options_.total_iterations, options_.total_samples);
  const double steps_left = all_steps - in_steps(step.iteration, step.consumed_samples);
  const std::string count = iteration_text(step.iteration, options_);
  const std::string loss = "  loss " + loss_text(step.loss);
  const std::string rate =
      "  " + throughput_text(step.samples_per_second, step.tokens_per_second, options_);
  const std::string left = "  " + duration_text(steps_left * step.step_seconds) + " left";

  // A narrow terminal loses the bar, then the rate, then the end of the line.
  const int64_t room = width - std::ssize(count + loss + rate + left);
  if (room < 0) {
    return (count + loss + left).substr(0, static_cast<size_t>(width));
  }
  return count + bar_text(1 - steps_left / all_steps, room) + loss + rate + left;
}

std::string terminal_line(const LogInterval& interval, const ReporterOptions& options) {
  const StepRecord& last = interval.last();
  std::string line = iteration_text(last.iteration, options);
  if (interval.has_loss()) {
    line += "  loss " + loss_text(interval.loss()) + metrics_text(interval.metrics());
  }
  line += fmt::format(
      "  lr {:.2e}  grad norm {:.3f}  {}", last.lr, last.grad_norm,
      throughput_text(interval.samples_per_second(), interval.tokens_per_second(), options));
  if (options.log_throughput) {
    line += fmt::format("  {:.2f} TFLOP/s", interval.tflops_per_rank());
  }
  if (interval.skipped() > 0) {
    line += fmt::format("  {} skipped", interval.skipped());
  }
  if (last.idle_share && last.simulated_idle_share) {
    line += fmt::format("  idle {:.0f}% (simulated {:.0f}%)", *last.idle_share * 100,
                        *last.simulated_idle_share * 100);
  }
  return line;
}

std::string terminal_line(const EvalRecord& record, const ReporterOptions& options) {
  std::string line = fmt::format("{}  {} loss ", iteration_text(record.iteration, options),
                                 long_name(record.part));
  line += has_score(record) ? loss_text(record.loss) : "unknown";
  line += has_score(record) ? metrics_text(record.metrics) : "";
  if (record.samples > 0) {
    line += fmt::format("  on {} sample{}", record.samples, record.samples == 1 ? "" : "s");
  }
  if (record.targets != record.samples) {
    line += fmt::format(" with {} target{}", record.targets, record.targets == 1 ? "" : "s");
  }
  return line;
}

}  // namespace vitpar::train
