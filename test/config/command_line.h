#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "vitpar/config/command.h"
#include "vitpar/config/resolve.h"
#include "vitpar/core/error.h"

namespace vitpar::test {

// `line` is cut into words at spaces.
inline config::Command command_of(config::Program program, const std::string& line) {
  std::istringstream stream(line);
  std::vector<std::string> args;
  for (std::string word; stream >> word;) {
    args.push_back(word);
  }
  return config::parse(program, args);
}

inline config::Settings gpt_settings(const std::string& line) {
  return command_of(config::Program::gpt, line).settings;
}

inline config::Settings vit_settings(const std::string& line) {
  return command_of(config::Program::vit, line).settings;
}

// The message of the InputError that `work` throws; empty if there is none.
template <typename Work>
std::string refusal_of(Work work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace vitpar::test
