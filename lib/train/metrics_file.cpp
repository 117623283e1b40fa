#include "metrics_file.h"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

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

// Renames metrics.jsonl to metrics.1.jsonl, or to the first such name that is free.
std::filesystem::path move_to_numbered_name(const std::filesystem::path& path) {
  const auto file = std::filesystem::is_symlink(path) ? std::filesystem::canonical(path) : path;
  for (int number = 1;; ++number) {
    auto target = file;
    target.replace_filename(concat(file.stem().string(), ".", number, file.extension().string()));
    if (!std::filesystem::exists(std::filesystem::symlink_status(target))) {
      std::filesystem::rename(file, target);
      return target;
    }
  }
}

// Null, with errno set, on failure. A named pipe with no reader fails, where fopen would hang.
std::FILE* open_for_appending(const std::filesystem::path& path) {
  const int descriptor =
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor < 0) {
    return nullptr;
  }
  ::fcntl(descriptor, F_SETFL, O_APPEND);  // writes may wait for a slow reader
  return ::fdopen(descriptor, "a");
}

}  // namespace

MetricsFile::MetricsFile(std::filesystem::path path, std::optional<int64_t> resumed_iteration)
    : path_(std::move(path)) {
  try {
    if (std::filesystem::is_regular_file(path_) && std::filesystem::file_size(path_) > 0) {
      require(starts_with_metrics_row(path_), "--metrics-file ", path_.string(),
              " exists and is not a metrics file; choose another name");
      if (resumed_iteration) {
        std::filesystem::resize_file(path_, bytes_up_to(path_, *resumed_iteration));
      } else {
        earlier_run_ = move_to_numbered_name(path_);
      }
    }
    if (path_.has_parent_path()) {
      std::filesystem::create_directories(path_.parent_path());
    }
    file_.reset(open_for_appending(path_));
    if (!file_) {
      throw std::system_error(errno, std::generic_category());
    }
  } catch (const std::system_error& error) {
    throw InputError(
        concat("cannot write --metrics-file ", path_.string(), ": ", error.code().message()));
  }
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
  if (record.idle_share && record.simulated_idle_share) {
    row["idle_share"] = *record.idle_share;
    row["simulated_idle_share"] = *record.simulated_idle_share;
  }
  write_line(row.dump());
}

void MetricsFile::write(const EvalRecord& record) {
  MetricsRow row{{"split", record.split}, {"iteration", record.iteration}, {"loss", record.loss}};
  if (record.accuracy) {
    row["accuracy"] = *record.accuracy;
  }
  write_line(row.dump());
}

void MetricsFile::write_line(const std::string& row) {
  if (std::fputs((row + "\n").c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw Error(concat("cannot write --metrics-file ", path_.string(), ": ", cause));
  }
}

}  // namespace vitpar::train
