#pragma once

#include <nlohmann/json.hpp>
#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "support/scratch.h"

namespace vitpar::test {

// The path of one of the built programs.
std::string program(const std::string& name);

// A command that runs in a folder of its own. It is killed if it is not waited for.
class Process {
 public:
  // The words that come first and look like NAME=value set variables.
  explicit Process(const std::vector<std::string>& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }
  // The exit status, or 128 + the signal. Throws if that takes more than two minutes.
  int wait();
  std::string output() const;
  std::string errors() const;
  // The complete rows that `--metrics-file metrics.jsonl` has written so far.
  std::vector<nlohmann::json> metrics() const;
  // Throws if the first of them takes more than two minutes.
  void wait_for_first_step() const;

 private:
  Scratch folder_;
  pid_t id_ = 0;
};

std::string read_file(const std::filesystem::path& path);
// The complete rows of a file of JSON Lines.
std::vector<nlohmann::json> read_rows(const std::filesystem::path& path);

}  // namespace vitpar::test
