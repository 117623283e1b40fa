// Writes --metrics-file, and decides which of its rows a resumed run keeps.

#include "metrics_file.h"

#include <nlohmann/json.hpp>

#include <array>
#include <fstream>

#include "io/json_fields.h"
#include "log_line.h"
#include "vitpar/core/error.h"

namespace vitpar::train {
namespace {

// Keeps keys in order, prints numbers so that they read back exactly, and writes null for those
// that JSON lacks.
using MetricsRow = nlohmann::ordered_json;

std::string line_of(MetricsRow row, const std::string& run) {
  if (!run.empty()) {
    row["run"] = run;
  }
  return io::dump_json(row) + "\n";
}

bool starts_with_metrics_row(const std::filesystem::path& path) {
  std::array<char, 4096> line{};  // some other file may be one huge line
  std::ifstream(path).getline(line.data(), line.size());
  const auto row = MetricsRow::parse(line.data(), nullptr, /*allow_exceptions=*/false);
  return row.contains("split") && row.contains("iteration") && row.contains("loss");
}

// What a file holds for a run that resumes.
struct History {
  uintmax_t bytes = 0;          // of the rows up to its checkpoint; 0 if those are another run's
  bool has_other_rows = false;  // beyond those bytes
};

// A job that was killed may have left half a row.
History history_in(const ReporterOptions& options) {
  History history;
  bool is_past = false, is_ancestor = true;
  std::ifstream file(options.metrics_file);
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const auto row = MetricsRow::parse(line, nullptr, /*allow_exceptions=*/false);
    const MetricsRow run = row.contains("run") ? row["run"] : "";
    is_past |= !options.only_adds && row.contains("iteration") &&
               row["iteration"] > options.resumed_iteration.value_or(0);
    if (is_past) {
      history.has_other_rows |= run != options.run;
      continue;
    }
    history.bytes += line.size() + 1;
    if (row.contains("grad_norm")) {
      is_ancestor = run == options.run || run == options.resumed_run;
    }
  }
  return is_ancestor || options.only_adds ? history : History{0, true};
}

}  // namespace

MetricsFile::MetricsFile(const ReporterOptions& options)
    : run_(options.run),
      file_("--metrics-file", options.metrics_file, [&] { make_room(options); }) {}

void MetricsFile::make_room(const ReporterOptions& options) {
  const std::filesystem::path& path = options.metrics_file;
  require(starts_with_metrics_row(path), "--metrics-file ", path.string(),
          " exists and is not a metrics file; choose another name");
  const History history =
      options.resumed_iteration || options.only_adds ? history_in(options) : History{0, true};
  if (history.has_other_rows) {
    earlier_run_ = move_to_numbered_name(path);
    if (history.bytes == 0) {
      return;
    }
    copy_file(earlier_run_, path);
  }
  resize_file(path, history.bytes);
}

void MetricsFile::write(const StepRecord& record) {
  MetricsRow row{
      {"split", "train"},
      {"iteration", record.iteration},
      {"loss", record.loss},
      {"grad_norm", record.grad_norm},
      {"lr", record.lr},
      {"loss_scale", record.loss_scale},
      {"skipped", record.skipped},
      {"consumed_samples", record.consumed_samples},
      {"step_seconds", record.step_seconds},
      {"samples_per_second", record.samples_per_second},
      {"tokens_per_second", record.tokens_per_second},
      {"tflops_per_rank", record.tflops_per_rank},
      {"peak_memory_bytes", record.peak_memory_bytes},
      {"data_seconds", record.data_seconds},
  };
  if (record.global_batch_size > 0) {
    row["global_batch_size"] = record.global_batch_size;
  }
  if (record.idle_share && record.simulated_idle_share) {
    row["idle_share"] = *record.idle_share;
    row["simulated_idle_share"] = *record.simulated_idle_share;
  }
  for (const auto& [name, value] : record.metrics) {
    row[name] = value;
  }
  file_.write(line_of(row, run_));
}

void MetricsFile::write(const EvalRecord& record) {
  const auto score = [&](double value) {
    return has_score(record) ? MetricsRow(value) : MetricsRow();
  };
  MetricsRow row{
      {"split", record.split}, {"iteration", record.iteration}, {"loss", score(record.loss)}};
  for (const auto& [name, value] : record.metrics) {
    row[name] = score(value);
  }
  row["part"] = record.part;
  if (record.samples > 0) {
    row["samples"] = record.samples;
    row["targets"] = record.targets;
  }
  file_.write(line_of(row, run_));
}

}  // namespace vitpar::train
