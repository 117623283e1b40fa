// Takes a process from its command line into a job, and out again with one error and one status.

#include "job.h"

#include <c10/util/Logging.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/version.h>

#include <iostream>

#include "process/failure.h"
#include "process/machine.h"
#include "process/mapped_files.h"
#include "process/stop_signals.h"
#include "vitpar/config/command.h"
#include "vitpar/dist/launchers.h"
#include "vitpar/estimate/estimate.h"
#include "vitpar/process/launcher.h"

namespace vitpar::train {
namespace {

// c10d logs stack traces while it waits for a rank that is not there, ahead of our one error.
template <typename Start>
auto quietly(const Start& start) {
  const int level = std::exchange(FLAGS_caffe2_log_level, c10::GLOG_FATAL);
  const auto restore = c10::make_scope_exit([level] { FLAGS_caffe2_log_level = level; });
  return start();
}

// The job, for a rank that failed before it joined and would like to print its error only once.
dist::Job job_for_reporting() {
  try {
    return quietly([] { return dist::find_job({.timeout = std::chrono::seconds(5)}); });
  } catch (const std::exception&) {
    return {};
  }
}

std::string advise_on(const Shortage& shortage, const JobProgram& program) {
  std::string nearest;
  try {
    nearest = program.find_room ? program.find_room(shortage) : "";
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it must not hide the cause
  }
  return nearest.empty() ? memory_advice(shortage.settings) : nearest;
}

int start_ranks(const JobProgram& program, const config::Settings& settings,
                const std::vector<std::string>& args) {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe").string()};
  command.insert(command.end(), program.subcommand.begin(), program.subcommand.end());
  command.insert(command.end(), args.begin(), args.end());
  const bool has_own_stages = settings.schema && settings.pipeline_model_parallel_size > 1;
  const auto ranks = static_cast<int>(*settings.nproc);
  // The kernel kills a process for the host's memory, on which a GPU job's layout has no effect.
  const auto on_memory = [&] {
    return runs_on_cuda(settings)
               ? memory_advice(settings)
               : advise_on({settings, ranks, ranks, true, memory_for_rank(at::kCPU, ranks)},
                           program);
  };
  return launch_local(
      ranks, command,
      {.memory = on_memory,
       .crash = has_own_stages
                    ? "a module is null on the ranks that lack its stage, so check that `embed` "
                      "uses only those of `first_stage()`, and `loss` only those of `last_stage()`"
                    : ""});
}

// Returns the exit status, or minus the signal by which the process is to end.
int run_rank(const JobProgram& program, const std::vector<std::string>& args) {
  // These outlive the try block: a failure is reported before the peers lose this rank.
  std::optional<config::Settings> settings;
  std::optional<dist::Job> job;
  std::optional<Watch> watch;
  std::optional<dist::World> world;
  std::optional<Shortage> shortage;  // in case it comes to that
  try {
    settings = settings_to_run(program.blank_settings(), args);
    if (!settings || (program.prepare && program.prepare(*settings))) {
      return 0;
    }
    const bool is_local_rank = std::getenv(dist::kStoreFileVariable) != nullptr;
    if (settings->nproc.value_or(1) > 1 && !is_local_rank) {
      return start_ranks(program, *settings, args);
    }
    note_early_signals();
    MappedFiles::survive_bus_errors();
    job.emplace();
    job = quietly([&] { return dist::find_job(job_options(*settings)); });
    require(settings->nproc.value_or(job->size) == job->size, "--nproc ",
            settings->nproc.value_or(0), " contradicts the launcher, which has started ", job->size,
            " ranks; ", config::way_to_drop(*settings, "nproc"));
    prepare_determinism(*settings);
    auto connection = world_options(*settings);
    connection.observer = [&](dist::Operation& operation) { watch->note(operation); };
    connection.observer_keeps_deadline = settings->program != config::Program::selftest;
    watch.emplace(*job, connection.observer_keeps_deadline);
    world = quietly([&] { return dist::World(*job, connection); });

    Rank rank{*settings,
              *job,
              *world,
              *watch,
              connection.observer,
              prepare_process(*settings, *job, world->device()),
              is_local_rank};
    shortage.emplace(*settings, job->size, job->local_size, world->device().is_cpu(),
                     memory_for_rank(world->device(), job->local_size));
    if (const auto place = dist::find_place(); !place.note.empty()) {
      rank.notes.push_back(place.note);
    }
    const auto [failure, fatal_signal] = program.run(rank);

    // Rank 0 may serve the job's store, and no rank may close while another still reads from it.
    watch->stop();
    world->all().barrier();
    if (!failure.empty()) {
      throw Error(failure);
    }
    return -fatal_signal;
  } catch (const std::exception& error) {
    std::optional<Error> no_memory;
    if (is_out_of_memory(error)) {
      no_memory.emplace(fmt::format("rank {} is out of memory; {}", job ? job->rank : 0,
                                    shortage
                                        ? advise_on(*shortage, program)
                                        : memory_advice(settings.value_or(config::Settings{}))));
    }
    const int status =
        report_failure(no_memory ? *no_memory : error, job ? *job : job_for_reporting());
    if (job && job->size > 1) {
      std::cout.flush();
      std::_Exit(status);  // an orderly exit would wait for operations or connections in flight
    }
    return status;
  }
}

}  // namespace

std::string version_text() {
  return fmt::format("vitpar {} (LibTorch {}; back ends: gloo{})\n", VITPAR_VERSION, TORCH_VERSION,
                     dist::has_nccl() ? ", nccl" : "");
}

std::optional<config::Settings> settings_to_run(const config::Settings& blank,
                                                const std::vector<std::string>& args) {
  const auto command = config::parse(blank, args);
  if (command.action == config::Command::Action::run) {
    return command.settings;
  }
  std::cout << (command.action == config::Command::Action::print ? command.text : version_text());
  return std::nullopt;
}

int run_job(const JobProgram& program, const std::vector<std::string>& args) {
  const int status = run_rank(program, args);
  return status < 0 ? die_by_signal(-status) : status;
}

}  // namespace vitpar::train
