#include "vitpar/dist/job.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <system_error>

#include "backends.h"
#include "vitpar/dist/group.h"

namespace vitpar::dist {
namespace {

constexpr int kLargestPort = std::numeric_limits<uint16_t>::max();

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<int> number(const char* name, int least, int most = std::numeric_limits<int>::max()) {
  const auto text = variable(name);
  if (!text) {
    return std::nullopt;
  }
  int value = 0;
  const char* end = text->data() + text->size();
  const auto [stop, status] = std::from_chars(text->data(), end, value);
  require(status == std::errc() && stop == end && value >= least && value <= most, "the variable ",
          name, " is '", *text, "'; it must be a whole number from ", least, " to ", most);
  return value;
}

// Left to itself, TCPStore listens on every interface.
int listen_on_loopback(int port) {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(static_cast<uint16_t>(port)),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    const int cause = errno;
    close(listener);
    throw std::system_error(cause, std::generic_category());
  }
  return listener;
}

bool is_loopback(const std::string& host) { return host == "127.0.0.1" || host == "localhost"; }

c10::intrusive_ptr<c10d::Store> meet_at_master(Job& job, const JobOptions& options) {
  const auto given_host = variable("MASTER_ADDR");
  const auto given_port = number("MASTER_PORT", 1, kLargestPort);
  std::string host = options.master_addr.value_or(given_host.value_or(""));
  const int port = options.master_port.value_or(given_port.value_or(29500));
  require(!host.empty(), "rank ", job.rank, " of ", job.size,
          " does not know where to meet the others; set MASTER_ADDR or --master-addr");
  require(port > 0 && port <= kLargestPort, "the master port ", port, " is not from 1 to 65535");

  // torchrun's agent serves the store itself, and then rank 0 is a client too.
  const bool served = variable("TORCHELASTIC_USE_AGENT_STORE") == "True" && port == given_port;
  c10d::TCPStoreOptions tcp;
  tcp.port = static_cast<uint16_t>(port);
  tcp.isServer = job.rank == 0 && !served;
  tcp.waitWorkers = false;
  tcp.timeout = options.timeout;
  if (is_loopback(host) && !variable("LOCAL_WORLD_SIZE")) {
    job.local_size = job.size;
    job.local_rank = number("LOCAL_RANK", 0).value_or(job.rank);
  }
  try {
    if (!served && (is_loopback(host) || job.local_size == job.size)) {
      host = "127.0.0.1";
      tcp.masterListenFd = tcp.isServer ? std::optional(listen_on_loopback(port)) : std::nullopt;
    }
    return c10::make_intrusive<c10d::TCPStore>(host, tcp);
  } catch (const std::exception& cause) {
    throw CommunicationError(concat("rank ", job.rank, " cannot ",
                                    tcp.isServer ? "listen" : "reach the master", " at ", host, ":",
                                    port, ": ", first_line(cause)));
  }
}

}  // namespace

std::string name_ranks(const std::vector<int>& ascending) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ascending.size(); first = ++last) {
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) {
      ++last;
    }
    runs.push_back(concat(ascending[first], last > first ? concat(" to ", ascending[last]) : ""));
  }
  return (ascending.size() == 1 ? "rank " : "ranks ") + c10::Join(", ", runs);
}

std::optional<std::string> launcher_variable() {
  for (const char* name :
       {"WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const auto size = number(name, 1)) {
      return *size > 1 ? std::optional<std::string>(name) : std::nullopt;
    }
  }
  return std::nullopt;
}

Job find_job(const JobOptions& options) {
  Job job{.timeout = options.timeout};
  const auto size = number("WORLD_SIZE", 1);
  // Otherwise each of that launcher's processes would train alone, with no sign of it.
  const auto launcher = launcher_variable();
  require(
      size || !launcher, launcher.value_or(""),
      " says that this is one of several processes, but WORLD_SIZE is not set; start them with "
      "torchrun, or set RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE and MASTER_ADDR for each");
  job.size = size.value_or(1);
  if (job.size == 1) {
    return job;
  }
  job.rank = number("RANK", 0, job.size - 1).value_or(-1);
  require(job.rank >= 0, "WORLD_SIZE is ", job.size, " but RANK is not set");
  job.local_rank = number("LOCAL_RANK", 0).value_or(0);
  job.local_size = number("LOCAL_WORLD_SIZE", 1, job.size).value_or(1);

  if (const auto file = variable(kStoreFileVariable)) {
    job.store = c10::make_intrusive<c10d::FileStore>(*file, job.size + 1);  // and the launcher
    job.store->setTimeout(options.timeout);
  } else {
    // The agent's store outlives a restart of its workers, and so do its keys.
    const auto attempt = variable("TORCHELASTIC_RESTART_COUNT").value_or("0");
    job.store =
        c10::make_intrusive<c10d::PrefixStore>("vitpar/" + attempt, meet_at_master(job, options));
  }
  return job;
}

}  // namespace vitpar::dist
