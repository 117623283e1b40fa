// Starts the ranks of a local job as child processes, forwards signals, and collects their status.

#include "vitpar/process/launcher.h"

#include <ATen/Parallel.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <system_error>

#include "failure.h"
#include "machine.h"
#include "stop_signals.h"
#include "vitpar/core/error.h"
#include "vitpar/dist/launchers.h"

namespace vitpar::train {
namespace {

std::string last_system_error() { return std::generic_category().message(errno); }

std::vector<char*> as_c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

// This process's environment with `changes`.
std::vector<std::string> environment_with(const std::map<std::string, std::string>& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "=")))) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : changes) {
    entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

// The ranks' processes and their folder, both gone after the destructor.
class LocalJob {
 public:
  LocalJob() {
    std::string pattern = (std::filesystem::temp_directory_path() / "vitpar-XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) {
      throw Error(fmt::format("cannot make the folder {}: {}", pattern, last_system_error()));
    }
    folder_ = pattern;
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGCHLD);
    for (const int number : kStopSignals) {
      if (number != SIGPIPE && !is_left_ignored(number)) {
        sigaddset(&signals_, number);
      }
    }
    pthread_sigmask(SIG_BLOCK, &signals_, &outer_mask_);
  }

  LocalJob(const LocalJob&) = delete;
  LocalJob& operator=(const LocalJob&) = delete;

  ~LocalJob() {
    signal_all(SIGKILL);
    for (const auto& [process, rank] : running_) {
      waitpid(process, nullptr, 0);
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
    pthread_sigmask(SIG_SETMASK, &outer_mask_, nullptr);
  }

  std::string store_file() const { return (folder_ / "store").string(); }

  void start(int rank, std::vector<std::string> command, std::vector<std::string> environment) {
    const auto arguments = as_c_strings(command);
    const auto variables = as_c_strings(environment);
    std::array<int, 2> pipe_ends{};  // closed by a successful exec, or given its errno
    const pid_t parent = getpid();
    const pid_t process = pipe2(pipe_ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (process < 0) {
      throw Error(fmt::format("cannot start rank {}: {}", rank, last_system_error()));
    }
    int cause = 0;
    if (process == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      pthread_sigmask(SIG_SETMASK, &outer_mask_, nullptr);
      if (getppid() == parent) {
        execvpe(arguments[0], arguments.data(), variables.data());
      }
      cause = errno;
      _exit(write(pipe_ends[1], &cause, sizeof(cause)) > 0 ? 2 : 1);
    }
    running_[process] = rank;
    close(pipe_ends[1]);
    const bool failed = read(pipe_ends[0], &cause, sizeof(cause)) > 0;
    close(pipe_ends[0]);
    require(!failed, "cannot run ", command[0], ": ", std::generic_category().message(cause));
  }

  // Waits until all ranks have succeeded or one has failed. Returns that rank's status, or minus
  // the signal if the signal came from the user, as with Ctrl-C or a closed pipe.
  int wait(const dist::Job& job, const DeathAdvice& advice) {
    int passed_on = 0;
    while (!running_.empty()) {
      // Another thread of this process may take SIGCHLD, so look now and then in any case.
      const timespec patience{.tv_sec = 0, .tv_nsec = 100'000'000};
      if (const int number = sigtimedwait(&signals_, nullptr, &patience);
          number > 0 && number != SIGCHLD) {
        if (number == SIGINT && is_second_interrupt()) {
          return -SIGINT;
        }
        passed_on = number;
        signal_all(number);
      }
      for (const auto& [process, rank] : std::map(running_)) {
        int status = 0;
        if (waitpid(process, &status, WNOHANG) == 0) {
          continue;
        }
        running_.erase(process);
        if (WIFSIGNALED(status)) {
          const int number = WTERMSIG(status);
          const bool is_users =
              std::ranges::count(kStopSignals, number) > 0 && !is_planned_stop(number);
          if (number == passed_on || is_users) {
            return -number;
          }
          // Advice on memory may take seconds, in which the others would report their loss instead.
          if (number == SIGKILL) {
            signal_all(SIGKILL);
          }
          return report_failure(killed(rank, number, advice), job);
        }
        if (WEXITSTATUS(status) != 0) {
          return WEXITSTATUS(status);
        }
      }
    }
    return 0;
  }

 private:
  static Error killed(int rank, int number, const DeathAdvice& advice) {
    std::string text =
        fmt::format("rank {} was killed by signal {} ({})", rank, number, strsignal(number));
    if (number == SIGKILL) {
      text +=
          "; the machine may be out of memory" + (advice.memory ? ", and " + advice.memory() : "");
    } else if (number == SIGSEGV && !advice.crash.empty()) {
      text += "; " + advice.crash;
    }
    return Error{text};
  }

  void signal_all(int number) const {
    for (const auto& [process, rank] : running_) {
      kill(process, number);
    }
  }

  std::filesystem::path folder_;
  sigset_t signals_{};
  sigset_t outer_mask_{};
  std::map<pid_t, int> running_;
};

// Starts the ranks, and returns the result of `LocalJob::wait`.
int run_local_job(int ranks, const std::vector<std::string>& command, const DeathAdvice& advice) {
  LocalJob local;
  // The launcher is one more user of the store, so that it and the ranks print one error in all.
  const dist::Job job{.rank = -1,
                      .size = ranks,
                      .store = c10::make_intrusive<c10d::FileStore>(local.store_file(), ranks + 1)};
  const auto size = std::to_string(ranks);
  // Threads that outnumber the cores spin while they wait for each other.
  const int fair = std::clamp(usable_cores() / ranks, 1, at::get_num_threads());
  const char* asked = std::getenv("OMP_NUM_THREADS");
  for (int rank = 0; rank < ranks; ++rank) {
    local.start(
        rank, command,
        environment_with({{"RANK", std::to_string(rank)},
                          {"LOCAL_RANK", std::to_string(rank)},
                          {"WORLD_SIZE", size},
                          {"LOCAL_WORLD_SIZE", size},
                          {"OMP_NUM_THREADS", asked != nullptr ? asked : std::to_string(fair)},
                          {dist::kStoreFileVariable, local.store_file()}}));
  }
  return local.wait(job, advice);
}

}  // namespace

int launch_local(int ranks, const std::vector<std::string>& command, const DeathAdvice& advice) {
  require(ranks > 0 && !command.empty(), "launch_local: needs a rank and a program");
  const dist::Place outer = dist::find_place();
  require(outer.size == 1, "--nproc starts a whole job on this machine, but ", outer.launcher,
          " says that this is already one of ", outer.size, " processes; leave out --nproc");
  const int status = run_local_job(ranks, command, advice);
  // The shell should see the job end as a single process would.
  return status < 0 ? die_by_signal(-status) : status;
}

}  // namespace vitpar::train
