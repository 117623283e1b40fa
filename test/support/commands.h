#pragma once

// Running the programs, and checking how they end.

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

}  // namespace vitpar::test
