// What logging adds to a step of gpt-tiny, the shortest that users run. Run it with no arguments.

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "counted_rank.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/report.h"
#include "vitpar/train/trainer.h"

namespace {

template <typename Work>
double seconds_each(int count, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) {
    work();
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count;
}

}  // namespace

int main() try {
  using namespace vitpar;
  train::Trainer trainer(tasks::gpt_recipe("GPT"),
                         bench::gpt_settings("--preset gpt-tiny --mock-data --device cpu"),
                         dist::World({}, {.device = at::kCPU}));
  train::StepRecord record = trainer.step();
  const double step = seconds_each(50, [&] { record = trainer.step(); });
  const auto folder = std::filesystem::temp_directory_path() / concat("vitpar-logging-", getpid());
  create_directory(folder);
  std::ofstream out(folder / "log");
  std::printf("| output | per step, µs | share of a step of %.0f ms |\n| --- | ---: | ---: |\n",
              step * 1e3);
  for (const auto& [name, options] :
       std::initializer_list<std::pair<const char*, train::ReporterOptions>>{
           {"log lines", {}},
           {"progress bar", {.terminal = true, .columns = 80}},
           {"log lines, `--metrics-file` and `--tensorboard-dir`",
            {.metrics_file = folder / "metrics.jsonl", .tensorboard_dir = folder}}}) {
    auto own = options;
    own.out = &out;
    own.total_iterations = 1'000'000;
    train::Reporter reporter(own);
    const double seconds = seconds_each(10'000, [&] {
      ++record.iteration;
      reporter.step(record);
    });
    std::printf("| %s | %.2f | **%.4f%%** |\n", name, seconds * 1e6, 100 * seconds / step);
  }
  remove_all(folder);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
