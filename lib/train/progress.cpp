#include "progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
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

// Asked at each redraw, so that the bar follows a resized window.
int terminal_columns() {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string iteration_text(int64_t iteration, const ReporterOptions& options) {
  return fmt::format("{:{}}/{}", iteration, std::to_string(options.total_iterations).size(),
                     options.total_iterations);
}

std::string throughput_text(double samples, double tokens, const ReporterOptions& options) {
  const double rate = options.show_samples ? samples : tokens;
  const std::string_view unit = options.show_samples ? "samples/s" : "tokens/s";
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

}  // namespace

bool stdout_is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDOUT_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

ProgressBar::ProgressBar(ReporterOptions options) : options_(std::move(options)) {}

ProgressBar::~ProgressBar() {
  if (shown_) {
    *options_.out << kEraseLine << std::flush;
  }
}

void ProgressBar::update(const StepRecord& step) {
  if (step.iteration >= options_.total_iterations) {
    shown_.reset();
    *options_.out << kEraseLine << std::flush;
    return;
  }
  const StepRecord before = shown_.value_or(step);
  weight_ = (weight_ * kSmoothing) + 1;
  shown_ = step;
  for (const auto field : {&StepRecord::step_seconds, &StepRecord::samples_per_second,
                           &StepRecord::tokens_per_second}) {
    (*shown_).*field = std::lerp(before.*field, step.*field, 1 / weight_);
  }
  if (const auto now = std::chrono::steady_clock::now(); now >= next_draw_) {
    next_draw_ = now + kRedrawPeriod;
    *options_.out << concat(kEraseLine, render()) << std::flush;
  }
}

void ProgressBar::print_above(std::string_view text) {
  *options_.out << concat(kEraseLine, text, "\n", render()) << std::flush;
}

std::string ProgressBar::render() const {
  if (!shown_) {
    return "";
  }
  const StepRecord& step = *shown_;
  // A line that reaches the last column wraps, and could not be erased.
  const int64_t width = (options_.columns > 0 ? options_.columns : terminal_columns()) - 1;
  const auto steps_left = static_cast<double>(options_.total_iterations - step.iteration);
  const std::string count = iteration_text(step.iteration, options_);
  const std::string loss = fmt::format("  loss {:.4f}", step.loss);
  const std::string rate =
      "  " + throughput_text(step.samples_per_second, step.tokens_per_second, options_);
  const std::string left = "  " + duration_text(steps_left * step.step_seconds) + " left";

  // A narrow terminal loses the bar, then the rate, then the end of the line.
  const int64_t room = width - std::ssize(count + loss + rate + left);
  if (room < 0) {
    return (count + loss + left).substr(0, static_cast<size_t>(width));
  }
  const int64_t cells = std::min(room - std::ssize(std::string_view(" []")), kWidestBar);
  if (cells < kNarrowestBar) {
    return count + loss + rate + left;
  }
  const double done = 1 - (steps_left / static_cast<double>(options_.total_iterations));
  const auto filled =
      std::clamp<int64_t>(static_cast<int64_t>(done * static_cast<double>(cells)), 0, cells - 1);
  return fmt::format("{} [{:<{}}]{}{}{}", count,
                     std::string(static_cast<size_t>(filled), '=') + ">", cells, loss, rate, left);
}

std::string terminal_line(const LogInterval& interval, const ReporterOptions& options) {
  const StepRecord& last = interval.last();
  std::string line = iteration_text(last.iteration, options);
  if (interval.has_loss()) {
    line += fmt::format("  loss {:.4f}", interval.loss());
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
  const std::string line =
      fmt::format("{}  {} loss {:.4f}", iteration_text(record.iteration, options),
                  record.split == "valid" ? "validation" : record.split, record.loss);
  return record.accuracy ? fmt::format("{}  accuracy {:.2f}%", line, *record.accuracy * 100) : line;
}

}  // namespace vitpar::train
