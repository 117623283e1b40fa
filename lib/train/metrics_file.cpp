#include "metrics_file.h"

#include <nlohmann/json.hpp>

#include <array>
#include <fstream>

#include "vitpar/core/error.h"

namespace vitpar::train {
namespace {

// Keeps keys in order, prints numbers so that they read back exactly, and writes null for those
// that JSON lacks.
using MetricsRow = nlohmann::ordered_json;

bool starts_with_metrics_row(const std::filesystem::path& path) {
  std::array<char, 4096> line{};  // some other file may be one huge line
  std::ifstream(path).getline(line.data(), line.size());
  const auto row = MetricsRow::parse(line.data(), nullptr, /*allow_exceptions=*/false);
  return row.contains("split") && row.contains("iteration") && row.contains("loss");
}

// Of the rows up to an iteration. A job that was killed may have left half a row.
uintmax_t bytes_up_to(const std::filesystem::path& path, int64_t iteration) {
  uintmax_t bytes = 0;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line) && !file.eof(); bytes += line.size() + 1) {
    const auto row = MetricsRow::parse(line, nullptr, /*allow_exceptions=*/false);
    if (row.contains("iteration") && row["iteration"] > iteration) {
      break;
    }
  }
  return bytes;
}

}  // namespace

MetricsFile::MetricsFile(const std::filesystem::path& path,
                         std::optional<int64_t> resumed_iteration, bool branches_off)
    : file_("--metrics-file", path, [&] {
        require(starts_with_metrics_row(path), "--metrics-file ", path.string(),
                " exists and is not a metrics file; choose another name");
        const uintmax_t kept = resumed_iteration ? bytes_up_to(path, *resumed_iteration) : 0;
        if (!resumed_iteration || (branches_off && kept < file_size(path))) {
          earlier_run_ = move_to_numbered_name(path);
        }
        if (resumed_iteration) {
          if (!earlier_run_.empty()) {
            copy_file(earlier_run_, path);
          }
          resize_file(path, kept);
        }
      }) {}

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
  if (record.idle_share && record.simulated_idle_share) {
    row["idle_share"] = *record.idle_share;
    row["simulated_idle_share"] = *record.simulated_idle_share;
  }
  file_.write(row.dump() + "\n");
}

void MetricsFile::write(const EvalRecord& record) {
  MetricsRow row{{"split", record.split}, {"iteration", record.iteration}, {"loss", record.loss}};
  if (record.accuracy) {
    row["accuracy"] = *record.accuracy;
  }
  file_.write(row.dump() + "\n");
}

}  // namespace vitpar::train
