#include "vitpar/train/report.h"

#include "event_file.h"
#include "log_line.h"
#include "metrics_file.h"
#include "progress.h"
#include "vitpar/core/error.h"

namespace vitpar::train {

struct Reporter::State {
  ReporterOptions options;
  LogInterval interval;
  std::optional<ProgressBar> bar;
  std::optional<MetricsFile> metrics;
  std::optional<EventFile> events;
};

Reporter::Reporter(const ReporterOptions& options) : state_(std::make_unique<State>()) {
  require(options.total_iterations >= 0, "Reporter: total_iterations ", options.total_iterations,
          " is negative");
  require(options.log_interval >= 1, "Reporter: log_interval ", options.log_interval,
          " must be at least 1");
  require(options.out != nullptr, "Reporter: there is no output stream");
  state_->options = options;
  if (options.terminal) {
    state_->bar.emplace(options);
  }
  if (!options.tensorboard_dir.empty()) {
    state_->events.emplace(options.tensorboard_dir,
                           options.only_adds ? INT32_MAX : options.resumed_iteration.value_or(0));
  }
  if (!options.metrics_file.empty()) {
    const MetricsFile& metrics = state_->metrics.emplace(options);
    if (!metrics.earlier_run().empty()) {
      note("an earlier run's metrics are kept in " + metrics.earlier_run().string());
    }
  }
}

Reporter::~Reporter() = default;

void Reporter::step(const StepRecord& record) {
  auto& [options, interval, bar, metrics, events] = *state_;
  if (events) {
    events->write(record);
  }
  if (metrics) {
    metrics->write(record);
  }
  if (bar) {
    bar->update(record);
  }
  interval.add(record);
  if (record.iteration % options.log_interval == 0 ||
      record.iteration == options.total_iterations || record.stop) {
    note(bar ? terminal_line(interval, options) : log_line(interval, options));
    interval = {};
  }
}

void Reporter::evaluation(const EvalRecord& record) {
  if (state_->events) {
    state_->events->write(record);
  }
  if (state_->metrics) {
    state_->metrics->write(record);
  }
  note(state_->bar ? terminal_line(record, state_->options) : log_line(record));
}

void Reporter::note(std::string_view text) {
  if (state_->bar) {
    state_->bar->print_above(text);
  } else {
    *state_->options.out << concat(text, "\n") << std::flush;
  }
}

}  // namespace vitpar::train
