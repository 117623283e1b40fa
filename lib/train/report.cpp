// Hands each record to the terminal or the log, the metrics file and TensorBoard.

#include "vitpar/train/report.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "io/files.h"
#include "log/event_file.h"
#include "log/event_folder.h"
#include "log/log_line.h"
#include "log/metrics_file.h"
#include "log/progress.h"
#include "vitpar/core/error.h"

namespace vitpar::train {

struct Reporter::State {
  ReporterOptions options;
  LogInterval interval;
  std::optional<ProgressBar> bar;
  std::optional<MetricsFile> metrics;
  std::optional<EventFile> events;
  bool out_has_failed = false;

  template <typename Write>
  void print(const Write& write) {
    if (out_has_failed) {
      return;
    }
    errno = 0;
    write();
    const int cause = errno;
    out_has_failed = options.out->fail();
    if (out_has_failed) {
      throw Error(fmt::format("cannot write the log to {}{}",
                              options.out == &std::cout ? "standard output" : "its stream",
                              cause != 0 ? ": " + std::generic_category().message(cause) : ""));
    }
  }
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
  if (!options.metrics_file.empty()) {
    const MetricsFile& metrics = state_->metrics.emplace(options);
    if (!metrics.earlier_run().empty()) {
      note("an earlier run's metrics are kept in " + metrics.earlier_run().string());
    }
  }
  if (!options.tensorboard_dir.empty()) {
    const auto path = place_event_file(options);
    state_->events.emplace(path,
                           options.only_adds ? INT32_MAX : options.resumed_iteration.value_or(0),
                           options.loss_name);
    if (!equivalent(path.parent_path(), options.tensorboard_dir)) {
      note(fmt::format(
          "this run's events go to {}, so that TensorBoard still shows the earlier ones",
          path.parent_path().string()));
    }
  }
}

Reporter::~Reporter() = default;

void Reporter::step(const StepRecord& record) {
  State& state = *state_;
  if (state.events) {
    state.events->write(record);
  }
  if (state.metrics) {
    state.metrics->write(record);
  }
  if (state.bar) {
    state.print([&] { state.bar->update(record); });
  }
  state.interval.add(record);
  if (record.iteration % state.options.log_interval == 0 ||
      record.iteration == state.options.total_iterations || record.stop) {
    const LogInterval interval = std::exchange(state.interval, {});
    note(state.bar ? terminal_line(interval, state.options) : log_line(interval, state.options));
  }
}

void Reporter::evaluation(const EvalRecord& record) {
  if (state_->events && has_score(record)) {
    state_->events->write(record);
  }
  if (state_->metrics) {
    state_->metrics->write(record);
  }
  note(state_->bar ? terminal_line(record, state_->options) : log_line(record, state_->options));
}

void Reporter::picture(int64_t iteration, const PictureRecord& record) {
  if (state_->events) {
    state_->events->write(iteration, record);
  }
  if (const auto& folder = state_->options.picture_dir; !folder.empty()) {
    std::error_code error;
    if (create_directories(folder, error); error) {
      throw Error(fmt::format("cannot make the folder {} for pictures: {}; see --picture-dir",
                              folder.string(), error.message()));
    }
    io::write_file(folder / fmt::format("{}_iter_{:07}.png", record.name, iteration), record.png);
  }
}

void Reporter::note(std::string_view text) {
  state_->print([&] {
    if (state_->bar) {
      state_->bar->print_above(text);
    } else {
      *state_->options.out << fmt::format("{}\n", text) << std::flush;
    }
  });
}

}  // namespace vitpar::train
