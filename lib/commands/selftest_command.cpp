// `vitpar selftest`.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <span>

#include "commands.h"
#include "io/files.h"
#include "vitpar/config/resolve.h"
#include "vitpar/fused/check.h"

namespace vitpar::train {
namespace {

constexpr size_t kMostFailuresInError = 8;

// Writes the first version of the file, and returns where that is once links are followed.
std::filesystem::path start_figures(const std::string& name, const std::string& yaml) {
  std::error_code ignored;
  // Each version replaces the file, which must not happen to a device.
  require(
      !std::filesystem::exists(name, ignored) || std::filesystem::is_regular_file(name, ignored),
      "--output ", name, " is not a regular file; name one");
  try {
    auto path = std::filesystem::weakly_canonical(name);
    io::write_file(path, yaml);
    return path;
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("{}; name another file with --output", error.what()));
  }
}

}  // namespace

std::string selftest_command(const config::Settings& settings, SelfTest& test, const dist::Job& job,
                             const std::vector<std::string>& notes) {
  const std::string name = settings.output.value_or("vitpar-selftest.yaml");
  std::filesystem::path path;
  if (job.rank == 0) {
    path = start_figures(name, test.yaml());
    for (const auto& lines : {notes, config::derive(settings, job.size).notes}) {
      for (const std::string& line : lines) {
        std::cout << line << '\n';
      }
    }
    std::cout << test.take_report() << std::flush;
  }
  if (settings.kernels == "reference") {
    fused::choose_kernels({}, at::kFloat, fused::Kernels::reference);
  }
  // A job that hangs or dies in one part leaves the report and the figures of those before it.
  const auto publish = [&] {
    if (job.rank == 0) {
      std::cout << test.take_report() << std::flush;
      io::write_file(path, test.yaml());
    }
  };
  for (const SelfTest::Part part : SelfTest::kParts) {
    try {
      test.run(part);
    } catch (const std::exception&) {
      publish();
      throw;
    }
    publish();
  }
  const std::span failures(test.failures());
  if (job.rank == 0) {
    std::cout << (failures.empty() ? "passed" : "FAILED") << "; the figures are in " << name << '\n'
              << std::flush;
  }
  if (failures.empty()) {
    return "";
  }
  const size_t shown = std::min(failures.size(), kMostFailuresInError);
  return fmt::format(
      "the self-test failed:\n  - {}{}", fmt::join(failures.first(shown), "\n  - "),
      shown < failures.size() ? fmt::format("\n  and {} more", failures.size() - shown) : "");
}

}  // namespace vitpar::train
