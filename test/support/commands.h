#pragma once

// Running the programs, and checking how they end.

#include <thread>

#include "support/check.h"
#include "support/process.h"
#include "support/run.h"

namespace vitpar::test {

// `line` starts with the name of a built program, and is cut into words at spaces.
inline std::vector<std::string> command_line(const std::string& line) {
  auto command = words(line);
  auto name = std::ranges::find_if(
      command, [](const auto& word) { return word.find('=') == std::string::npos; });
  *name = program(*name);
  return command;
}

inline std::string output_of(const std::string& line) {
  Process process(command_line(line));
  const int status = process.wait();
  CAPTURE(line, process.errors());
  REQUIRE(status == 0);
  return process.output();
}

inline std::string error_of(const std::string& line, int status = 2) {
  Process process(command_line(line));
  const int ended = process.wait();
  CAPTURE(line, process.errors());
  CHECK(ended == status);
  CHECK(process.errors().starts_with("error: "));
  return process.errors();
}

// Returns the training losses of a job that writes metrics.jsonl, once it has ended well.
inline std::vector<double> losses_of(Process& process) {
  const int status = process.wait();
  CAPTURE(process.errors());
  REQUIRE(status == 0);
  std::vector<double> losses;
  for (const auto& row : process.metrics()) {
    if (row.contains("grad_norm")) {
      losses.push_back(row["loss"]);
    }
  }
  return losses;
}

inline std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto fields = words(read_file(entry.path() / "stat"));
    if (fields.size() > 3 && fields[3] == std::to_string(parent)) {
      children.push_back(std::stoi(fields[0]));
    }
  }
  std::ranges::sort(children);
  return children;
}

inline bool ends_soon(pid_t process) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const auto fields = words(read_file(concat("/proc/", process, "/stat")));
    if (fields.size() < 3 || fields[2] == "Z") {
      return true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

}  // namespace vitpar::test
