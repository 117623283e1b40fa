#include "vitpar/train/programs.h"

#include <c10/util/Logging.h>
#include <c10/util/ScopeExit.h>
#include <torch/version.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>

#include "agreement.h"
#include "commands.h"
#include "failure.h"
#include "machine.h"
#include "mapped_files.h"
#include "stop_signals.h"
#include "translate.h"
#include "vitpar/config/command.h"
#include "vitpar/config/schedule_command.h"
#include "vitpar/dist/launchers.h"
#include "vitpar/train/launcher.h"
#include "vitpar/train/pretrain.h"
#include "vitpar/train/verify.h"
#include "watch.h"

namespace vitpar::train {
namespace {

constexpr const char* kToolHelp = R"(Usage: vitpar COMMAND [ARGUMENTS]

Commands:
  preprocess --input FILE... --output-prefix P --tokenizer-type T [FLAG...]
      Turn JSON Lines or texts into token files.
  inspect PATH [FLAG...]
      Describe and verify token files, images or a checkpoint, or print an iteration's samples.
  convert --input DIR --output DIR --to hf|safetensors|vitpar
      Convert between checkpoints and Hugging Face models.
  generate --load DIR --prompt TEXT [FLAG...]
      Sample text from a GPT's checkpoint.
  launch --nproc N PROGRAM [ARGUMENTS]
      Run N ranks of a program that calls vitpar::dist::join(), on this machine.
  schedule --kind KIND --stages P --microbatches M [FLAG...]
      Plan, simulate and draw a pipeline schedule.
  selftest [--nproc N] [--threads N] [--output FILE]
      Check and time this machine, or the ranks of a launcher's job.

Options:
  --help, --version. Each command but launch has a --help of its own.

Example:
  vitpar launch --nproc 2 build/examples/data_parallel
)";

std::string version_text() {
  return concat("vitpar ", VITPAR_VERSION, " (LibTorch ", TORCH_VERSION, "; back ends: gloo",
                dist::has_nccl() ? ", nccl" : "", ")\n");
}

// Nothing if the command line asks only for a text, which has then been printed.
std::optional<config::Settings> settings_to_run(config::Program program,
                                                const std::vector<std::string>& args) {
  const auto command = config::parse(program, args);
  if (command.action == config::Command::Action::run) {
    return command.settings;
  }
  std::cout << (command.action == config::Command::Action::print ? command.text : version_text());
  return std::nullopt;
}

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

int start_ranks(const config::Settings& settings, const std::vector<std::string>& args) {
  const auto ranks = static_cast<int>(settings.nproc.value_or(1));
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe").string()};
  if (settings.program == config::Program::selftest) {
    command.emplace_back("selftest");
  } else {
    find_start(settings, ranks);  // fails sooner here
  }
  command.insert(command.end(), args.begin(), args.end());
  return launch_local(ranks, command, memory_advice(settings));
}

int launch_command(std::vector<std::string> args) {
  const std::string prefix = "--nproc=";
  if (!args.empty() && args[0].starts_with(prefix)) {
    args.insert(args.begin() + 1, args[0].substr(prefix.size()));
    args[0] = "--nproc";
  }
  require(args.size() >= 3 && args[0] == "--nproc",
          "usage: vitpar launch --nproc N PROGRAM [ARGUMENTS]");
  int ranks = 0;
  const char* end = args[1].data() + args[1].size();
  require(std::from_chars(args[1].data(), end, ranks).ptr == end && ranks >= 1 && ranks <= 1024,
          "--nproc must be a whole number from 1 to 1024, not '", args[1], "'");
  return launch_local(ranks, {args.begin() + 2, args.end()});
}

std::string explain(const Verdict& verdict) {
  return verdict.precision == "fp64"
             ? "this layout does not give one rank's run. Within 10 iterations that is a fault and "
               "not rounding"
             : concat("this layout is right in fp64 but not in ", verdict.precision,
                      ". Over 10 iterations that points to a kernel or a collective; vitpar "
                      "selftest checks them");
}

// One rank of a program that runs as a job: a trainer or the self-test. Returns the exit status,
// or minus the signal by which the process is to end.
int run_rank_of_job(config::Program program, const std::vector<std::string>& args) {
  // These outlive the try block: a failure is reported before the peers lose this rank.
  std::optional<config::Settings> settings;
  std::optional<dist::Job> job;
  std::optional<Watch> watch;
  std::optional<dist::World> world;
  std::optional<SelfTest> self_test;
  try {
    PretrainOptions options;
    settings = settings_to_run(program, args);
    if (!settings) {
      return 0;
    }
    if (settings->dry_run || settings->print_config) {
      dry_run_command(*settings);
      return 0;
    }
    const bool is_local_rank = std::getenv(dist::kStoreFileVariable) != nullptr;
    if (settings->nproc.value_or(1) > 1 && !is_local_rank) {
      return start_ranks(*settings, args);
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
    connection.observer_keeps_deadline = program != config::Program::selftest;
    watch.emplace(*job, connection.observer_keeps_deadline);
    world = quietly([&] { return dist::World(*job, connection); });

    options.notes = prepare_process(*settings, *job, world->device());
    if (const auto place = dist::find_place(); !place.note.empty()) {
      options.notes.push_back(place.note);
    }

    int fatal_signal = 0;
    std::string failure;  // of a check that has run to its end
    if (program == config::Program::selftest) {
      watch->expect_operations(world->all().backend() == "nccl");
      self_test.emplace(*job, *world, SelfTestOptions{.observer = connection.observer});
      failure = selftest_command(*settings, *self_test, *job, options.notes);
    } else if (settings->verify_layout) {
      options.notes.push_back(agreed_kernels(*settings, *world));
      for (const std::string& note : options.notes) {
        std::cout << (note.empty() || job->rank > 0 ? "" : note + "\n");
      }
      const Verdict verdict = verify_layout(*settings, *world);
      std::cout << verdict.report << std::flush;
      failure = verdict.kept ? "" : explain(verdict);
    } else {
      options.ranks_per_node = job->local_size;
      options.stop_signal = noted_stop_signal;
      options.on_start = [&] {
        // Until now there was nothing to save, and a signal could end the process.
        note_stop_signals(
            /*counts_interrupts=*/!is_local_rank,
            /*tells_of_interrupt=*/job->rank == 0 && settings->save && !settings->skip_train);
        watch->expect_operations(world->all().backend() == "nccl");
      };
      options.on_end = [&] { watch->expect_operations(false); };
      const auto [finished, signal] = pretrain(*settings, *world, options);
      // An evaluation cannot be resumed, so one that was stopped must not pass for a success.
      const bool succeeds = is_planned_stop(signal) && (finished || !settings->skip_train);
      fatal_signal = succeeds ? 0 : signal;
    }
    // Rank 0 may serve the job's store, and no rank may close while another still reads from it.
    watch->stop();
    world->all().barrier();
    if (!failure.empty()) {
      throw Error(failure);
    }
    return -fatal_signal;
  } catch (const std::exception& error) {
    const Error no_memory(concat("rank ", job ? job->rank : 0, " is out of memory; ",
                                 memory_advice(settings.value_or(config::Settings{}))));
    const int status = report_failure(is_out_of_memory(error) ? no_memory : error,
                                      job ? *job : job_for_reporting());
    if (job && job->size > 1) {
      std::cout.flush();
      std::_Exit(status);  // an orderly exit would wait for operations or connections in flight
    }
    return status;
  }
}

int job_main(config::Program program, const std::vector<std::string>& args) {
  const int status = run_rank_of_job(program, args);
  return status < 0 ? die_by_signal(-status) : status;
}

}  // namespace

int pretrain_main(config::Program program, const std::vector<std::string>& args) {
  return job_main(program, args);
}

int vitpar_main(const std::vector<std::string>& args) {
  try {
    require(!args.empty(), "a command is missing; see vitpar --help");
    if (args[0] == "selftest") {
      return job_main(config::Program::selftest, {args.begin() + 1, args.end()});
    }
    const std::map<std::string,
                   std::pair<config::Program, std::function<void(const config::Settings&)>>>
        commands{{"preprocess", {config::Program::preprocess, preprocess_command}},
                 {"inspect", {config::Program::inspect, inspect_command}},
                 {"convert", {config::Program::convert, convert_command}},
                 {"generate", {config::Program::generate, generate_command}},
                 {"schedule", {config::Program::schedule, [](const auto& settings) {
                                 std::cout << config::schedule_command(settings);
                               }}}};
    if (const auto found = commands.find(args[0]); found != commands.end()) {
      const auto& [program, run] = found->second;
      if (const auto settings = settings_to_run(program, {args.begin() + 1, args.end()})) {
        run(*settings);
      }
      return 0;
    }
    if (args[0] == "--version") {
      std::cout << version_text();
      return 0;
    }
    const std::string& last = args.size() <= 2 ? args.back() : args[0];
    if (last == "--help" || last == "-h") {
      std::cout << kToolHelp;
      return 0;
    }
    require(args[0] == "launch", "there is no command '", args[0], "'; see vitpar --help");
    return launch_command({args.begin() + 1, args.end()});
  } catch (const std::exception& error) {
    return report_failure(error);
  }
}

}  // namespace vitpar::train
