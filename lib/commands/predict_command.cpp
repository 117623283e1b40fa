// `vitpar predict`: starts the ranks, shows their progress, and stops them on a signal.

#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "commands.h"
#include "log/progress.h"
#include "process/stop_signals.h"
#include "train/agreement.h"
#include "train/job.h"
#include "vitpar/tasks/predict.h"
#include "vitpar/train/trainer.h"

namespace vitpar::train {
namespace {

JobResult predict_on_rank(const Rank& rank) {
  StatusLine status(std::cout);
  const auto note = [&](const std::string& text) {
    status.draw("");
    std::cout << (text.empty() || rank.job.rank > 0 ? "" : text + "\n") << std::flush;
  };
  const auto progress = [&](int64_t done, int64_t total) {
    if (stdout_is_terminal() && status.is_due()) {
      status.draw(fmt::format("{}/{} predictions", done, total));
    }
  };
  std::ranges::for_each(rank.notes, note);
  note(agreed_kernels(rank.settings, rank.world));
  // A signal that ended the process at once would leave a partial file behind.
  note_stop_signals(/*counts_interrupts=*/!rank.is_launched_locally, /*tells_of_interrupt=*/false);
  try {
    tasks::predict_files(rank.settings, rank.world,
                         {.ranks_per_node = rank.job.local_size,
                          .wants_to_stop = [] { return noted_stop_signal() != 0; },
                          .note = note,
                          .progress = progress});
  } catch (const Stopped&) {
    const auto signal = at::tensor(noted_stop_signal(), at::kLong);
    rank.world.all().all_reduce(signal, dist::Reduce::max).wait();
    note(fmt::format("stopped, so {} was not written", *rank.settings.output));
    return {.fatal_signal = signal.item<int>()};
  }
  return {};
}

}  // namespace

int predict_main(const std::vector<std::string>& args) {
  return run_job({[] { return config::Settings{.program = config::Program::predict}; },
                  {"predict"},
                  {},
                  predict_on_rank},
                 args);
}

}  // namespace vitpar::train
