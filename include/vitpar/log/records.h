#pragma once

// What a run reports of its updates and evaluations, and where the reports go.

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <string>

namespace vitpar::train {

// The means of a task's own metrics, by their names.
using Metrics = std::map<std::string, double>;

// One update. Rates are for the whole job, except `tflops_per_rank`.
struct StepRecord {
  int64_t iteration = 0;  // counted from 1
  double loss = 0;
  double grad_norm = 0;  // before clipping
  double lr = 0;         // the rate that this update used
  double loss_scale = 1;
  bool skipped = false;
  int64_t consumed_samples = 0;
  double step_seconds = 0;
  double data_seconds = 0;  // of those, waiting for batches
  double samples_per_second = 0;
  double tokens_per_second = 0;
  double tflops_per_rank = 0;
  int64_t peak_memory_bytes = 0;  // the largest over ranks
  // Of a pipeline, at the end of each log interval and over that interval.
  std::optional<double> idle_share, simulated_idle_share;
  bool replanned = false;  // after this update, from measured times
  bool stop = false;       // some rank has asked for this update to be the last
  bool save = false;       // some rank has asked for a checkpoint after this update
  Metrics metrics;
  int64_t global_batch_size = 0;  // of this update; 0 stands for the reporter's
};

struct EvalRecord {
  std::string split = "valid";  // or "test"
  int64_t iteration = 0;
  double loss = 0;
  Metrics metrics;
  std::string part = split;  // what the data call it: "test" where that stands in for valid
  int64_t samples = 0;       // those that were scored
  int64_t targets = 0;       // their tokens or labels; with none, there is no loss to report
};

// A picture of an evaluation.
struct PictureRecord {
  std::string name;  // such as "valid_0"; the same in each evaluation, and fit for a file's name
  int64_t height = 0, width = 0;
  std::string png;  // the bytes of an RGB file
};

struct ReporterOptions {
  int64_t total_iterations = 0;  // of the whole run, which may take several jobs
  std::string run;               // a name for its rows of metrics, the same in all of its jobs
  std::optional<int64_t> resumed_iteration;  // rows of the metrics file up to this one stay,
  std::string resumed_run;                   // if they are this run's or that one's
  bool only_adds = false;                    // whether all rows stay, whoever's they are
  int64_t global_batch_size = 0;
  int64_t log_interval = 100;
  bool log_throughput = false;
  std::filesystem::path metrics_file;     // empty for none
  std::filesystem::path tensorboard_dir;  // likewise
  std::ostream* out = &std::cout;         // must outlive the reporter
  bool terminal = false;                  // whether `out` is one; see stdout_is_terminal
  int columns = 0;                        // the terminal's width; 0 follows standard output's
  // For a language model, evaluations show the perplexity, and a terminal counts tokens per second
  // and not samples.
  bool is_language_model = true;
  // Of the whole run. With it, the time that is left allows for a global batch that changes.
  int64_t total_samples = 0;
  std::string loss_name = "lm loss";  // in log lines and TensorBoard
  std::filesystem::path picture_dir;  // empty for none; it is made for the first picture
};

// Returns whether standard output is a terminal on which a line can be redrawn.
bool stdout_is_terminal();

}  // namespace vitpar::train
