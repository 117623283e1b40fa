// The `main` of every trainer: a dry run, a verification of the layout, or the run itself.

#include <fmt/format.h>

#include <iostream>

#include "agreement.h"
#include "dry_run.h"
#include "job.h"
#include "process/stop_signals.h"
#include "vitpar/dist/launchers.h"
#include "vitpar/train/pretrain.h"
#include "vitpar/train/verify.h"

namespace vitpar::train {
namespace {

JobResult verify(const Recipe& recipe, const Rank& rank) {
  auto notes = rank.notes;
  notes.push_back(agreed_kernels(rank.settings, rank.world));
  for (const std::string& note : notes) {
    std::cout << (note.empty() || rank.job.rank > 0 ? "" : note + "\n");
  }
  const Verdict verdict = verify_layout(recipe, rank.settings, rank.world);
  std::cout << verdict.report << std::flush;
  if (verdict.kept) {
    return {};
  }
  if (verdict.precision != "fp64") {
    return {
        fmt::format("this layout is right in fp64 but not in {}. Over 10 iterations that points to "
                    "a kernel or a collective; vitpar selftest checks them",
                    verdict.precision)};
  }
  return {fmt::format(
      "this layout does not give one rank's run. Within 10 iterations that is a fault and not "
      "rounding{}",
      rank.settings.schema ? ". Check that the task's `Targets` are right, that its loss is a sum, "
                             "that it reads each "
                             "rank's own tokens, that it draws no random numbers from LibTorch, "
                             "and that no sample's loss depends on the others in its microbatch"
                           : "")};
}

JobResult run_training(const Recipe& recipe, const Rank& rank,
                       std::chrono::steady_clock::time_point started,
                       std::optional<Flags>& chosen) {
  const config::Settings& settings = rank.settings;
  const auto on_start = [&] {
    // Until now there was nothing to save, and a signal could end the process.
    note_stop_signals(
        /*counts_interrupts=*/!rank.is_launched_locally,
        /*tells_of_interrupt=*/rank.job.rank == 0 && settings.save && !settings.skip_train);
    rank.watch.expect_operations(rank.world.all().backend() == "nccl");
  };
  const auto [finished, signal] =
      pretrain(recipe, settings, rank.world,
               {.notes = rank.notes,
                .ranks_per_node = rank.job.local_size,
                .stop_signal = noted_stop_signal,
                .on_start = on_start,
                .on_end = [&] { rank.watch.expect_operations(false); },
                .refuses_generator = true,
                .started = started,
                .on_layout = [&](const Flags& flags) { chosen = flags; }});
  // An evaluation cannot be resumed, so one that was stopped must not pass for a success.
  const bool succeeds = is_planned_stop(signal) && (finished || !settings.skip_train);
  return {.fatal_signal = succeeds ? 0 : signal};
}

}  // namespace

int main(int argc, char** argv, const Recipe& recipe) {
  const auto started = std::chrono::steady_clock::now();
  const auto prepare = [&](const config::Settings& settings) {
    if (settings.is_dry() || settings.print_config) {
      dry_run(recipe, settings);
      return true;
    }
    if (settings.nproc > 1 && std::getenv(dist::kStoreFileVariable) == nullptr) {
      find_start(settings,
                 static_cast<int>(*settings.nproc));  // fails sooner here than in the ranks
    }
    return false;
  };
  std::optional<Flags> chosen;  // by --auto-layout
  const auto run = [&](const Rank& rank) {
    return rank.settings.verify_layout ? verify(recipe, rank)
                                       : run_training(recipe, rank, started, chosen);
  };
  const auto find_room = [&](const Shortage& shortage) {
    return describe_room(
        recipe, chosen ? with_layout(shortage.settings, *chosen) : shortage.settings, shortage);
  };
  return run_job({[&] { return recipe.blank_settings(); }, {}, prepare, run, find_room},
                 {argv + 1, argv + argc});
}

}  // namespace vitpar::train
