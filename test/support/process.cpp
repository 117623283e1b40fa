#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <sstream>
#include <thread>

#include "vitpar/core/error.h"

namespace vitpar::test {
namespace {

void poll_until(const char* what, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!done()) {
    require(std::chrono::steady_clock::now() < deadline, "timed out waiting for ", what);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

std::string program(const std::string& name) {
  const char* folder = std::getenv("VITPAR_BIN_DIR");
  return std::filesystem::absolute(folder != nullptr ? folder : VITPAR_BIN_DIR) / name;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

Process::Process(const std::vector<std::string>& command) {
  std::vector<std::string> line{"env", "-C", folder_.path().string()};
  line.insert(line.end(), command.begin(), command.end());
  std::vector<char*> arguments(line.size() + 1);
  for (size_t i = 0; i < line.size(); ++i) {
    arguments[i] = line[i].data();
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 1, (folder_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, 2, (folder_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  // The tests may run under nohup, or in the background, where Ctrl-C is ignored.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  const int failure = posix_spawnp(&id_, "env", &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  require(failure == 0, "cannot start ", command.front());
}

Process::~Process() {
  if (id_ != 0) {
    kill(id_, SIGTERM);
    waitpid(id_, nullptr, 0);
  }
}

int Process::wait() {
  int status = 0;
  poll_until("a process to end", [&] { return waitpid(id_, &status, WNOHANG) != 0; });
  id_ = 0;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::string Process::output() const { return read_file(folder_ / "out"); }
std::string Process::errors() const { return read_file(folder_ / "err"); }

std::vector<nlohmann::json> Process::metrics() const {
  return read_rows(folder_ / "metrics.jsonl");
}

std::vector<nlohmann::json> read_rows(const std::filesystem::path& path) {
  std::vector<nlohmann::json> rows;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line) && !file.eof();) {
    rows.push_back(nlohmann::json::parse(line));
  }
  return rows;
}

void Process::wait_for_first_step() const {
  poll_until("the first step", [&] { return !metrics().empty(); });
}

}  // namespace vitpar::test
