// The program `vitpar`: finds the subcommand and runs it.

#include "vitpar/commands/programs.h"

#include <charconv>
#include <iostream>

#include "commands.h"
#include "process/failure.h"
#include "process/tensor_heap.h"
#include "train/job.h"
#include "vitpar/config/schedule_command.h"
#include "vitpar/process/launcher.h"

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
  predict --load DIR --input FILE... --output FILE [FLAG...]
      Write a ViT's forecasts, fields, masks or vectors in the format of the input.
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

int selftest_main(const std::vector<std::string>& args) {
  std::optional<SelfTest> test;  // a failure is reported before its connections close
  const auto run = [&](const Rank& rank) {
    rank.watch.expect_operations(rank.world.all().backend() == "nccl");
    test.emplace(rank.job, rank.world, SelfTestOptions{.observer = rank.observer});
    return JobResult{selftest_command(rank.settings, *test, rank.job, rank.notes)};
  };
  return run_job({[] { return config::Settings{.program = config::Program::selftest}; },
                  {"selftest"},
                  {},
                  run},
                 args);
}

}  // namespace

int vitpar_main(const std::vector<std::string>& args) {
  try {
    require(!args.empty(), "a command is missing; see vitpar --help");
    if (args[0] == "selftest") {
      return selftest_main({args.begin() + 1, args.end()});
    }
    if (args[0] == "predict") {
      return predict_main({args.begin() + 1, args.end()});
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
      if (const auto settings =
              settings_to_run({.program = program}, {args.begin() + 1, args.end()})) {
        if (program == config::Program::convert || program == config::Program::inspect) {
          install_tensor_heap();  // each tensor then takes the pages of the one before
        }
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
