// The rendezvous: opens the job's store and waits until every rank has arrived.

#include "vitpar/dist/job.h"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <numeric>
#include <system_error>
#include <thread>

#include "backends.h"
#include "open_files.h"
#include "vitpar/core/random.h"
#include "vitpar/dist/group.h"
#include "vitpar/dist/launchers.h"

namespace vitpar::dist {
namespace {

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

bool is_loopback(const std::string& host) {
  return host.starts_with("127.") || host == "localhost" || host == "::1";
}

// Derives a port from the job's key, below Linux's range of ephemeral ports.
int port_of(const std::string& job_key) {
  return job_key.empty() ? 29500
                         : 10'000 + static_cast<int>(Random(0, job_key).bits(0, 0) % 22'000);
}

// Returns this machine's address on its route to `host`, or "" if there is none. Nothing is sent.
std::string address_toward(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), "9", &hints, &found) != 0) {
    return "";
  }
  std::array<char, NI_MAXHOST> name{};
  for (const addrinfo* peer = found; peer != nullptr && name[0] == 0; peer = peer->ai_next) {
    const int probe = socket(peer->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sockaddr_storage own{};
    socklen_t size = sizeof(own);
    auto* address = reinterpret_cast<sockaddr*>(&own);
    if (connect(probe, peer->ai_addr, peer->ai_addrlen) == 0 &&
        getsockname(probe, address, &size) == 0) {
      getnameinfo(address, size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
    }
    close(probe);
  }
  freeaddrinfo(found);
  // A link-local address means nothing without its interface.
  return std::string_view(name.data()).starts_with("fe80") ? "" : name.data();
}

c10::intrusive_ptr<c10d::Store> open_store(const Job& job, std::string& host, int port,
                                           bool served) {
  c10d::TCPStoreOptions tcp;
  tcp.port = static_cast<uint16_t>(port);
  tcp.isServer = job.rank == 0 && !served;
  tcp.waitWorkers = false;
  tcp.timeout = job.timeout;
  try {
    if (!served && (is_loopback(host) || job.local_size == job.size)) {
      host = "127.0.0.1";
      tcp.masterListenFd = tcp.isServer ? std::optional(listen_on_loopback(port)) : std::nullopt;
    }
    return c10::make_intrusive<c10d::TCPStore>(host, tcp);
  } catch (const std::exception& cause) {
    throw CommunicationError(
        tcp.isServer
            ? fmt::format("rank 0 cannot listen at {}:{}: {}; choose another --master-port", host,
                          port, first_line(cause))
            : fmt::format("the job did not form: rank 0 is missing, or rank {} cannot reach the "
                          "master at {}:{}: {}",
                          job.rank, host, port, first_line(cause)));
  }
}

// Waits for all ranks, and returns a name for this attempt. torchrun's store outlives a restart
// with all its keys, and its agents do not agree on the count of restarts. So rank 0 numbers the
// attempts, and a rank skips an attempt in which an earlier process has taken its place.
std::string call_the_roll(const Job& job, c10d::Store& store) {
  const auto deadline = std::chrono::steady_clock::now() + job.timeout;
  const auto pause = std::chrono::milliseconds(2 + job.size / 16);
  int64_t attempt = job.rank == 0 ? store.add("attempts", 1) : 0;
  const auto key = [&](const auto& name) { return fmt::format("{}/roll/{}", attempt, name); };
  std::vector<int> missing(job.rank == 0 ? job.size - 1 : 1);
  std::iota(missing.begin(), missing.end(), job.rank == 0 ? 1 : 0);
  std::string verdict;
  // The others wait a little longer, to hear from rank 0 who is missing.
  const auto grace =
      job.rank == 0 ? std::chrono::milliseconds(0) : std::chrono::seconds(1) + 10 * pause;
  for (bool has_place = false;
       verdict.empty() && std::chrono::steady_clock::now() < deadline + grace;
       std::this_thread::sleep_for(pause)) {
    if (job.rank == 0) {
      while (!missing.empty() && store.check({key(missing.back())})) {
        missing.pop_back();
      }
      if (missing.empty()) {
        store.set(key("missing"), "none");
        return fmt::to_string(attempt);
      }
    } else if (const int64_t latest = store.add("attempts", 0); latest != attempt) {
      attempt = latest;
      has_place = store.add(key(job.rank), 1) == 1;
    } else if (has_place && store.check({key("missing")})) {
      verdict = store.get_to_str(key("missing"));
    }
  }
  if (verdict == "none") {
    return fmt::to_string(attempt);
  }
  if (job.rank == 0) {
    std::erase_if(missing, [&](int rank) { return store.check({key(rank)}); });
    verdict = missing.empty() ? "some rank" : name_ranks(missing);
    store.set(key("missing"), verdict);
    std::this_thread::sleep_for(10 * pause);
  }
  throw CommunicationError(
      fmt::format("the job of {} ranks did not form: {} did not come within the timeout", job.size,
                  verdict.empty() ? "rank 0, or a rank that it still waits for," : verdict));
}

void meet_at_master(Job& job, const Place& place, const JobOptions& options) {
  std::string host = options.master_addr.value_or(place.master);
  const int port = options.master_port.value_or(place.port.value_or(port_of(place.key)));
  if (is_loopback(host) && !place.local_size) {
    job.local_size = job.size;
    job.local_rank = place.local_rank.value_or(job.rank);
  }
  require(!host.empty() || job.local_size == job.size, "rank ", job.rank, " of ", job.size,
          " does not know where to meet the others; set MASTER_ADDR or --master-addr");
  require(port > 0 && port <= UINT16_MAX, "the master port ", port, " is not from 1 to 65535");

  // torchrun's agent serves the store itself, and then rank 0 is a client too.
  const char* agent = std::getenv("TORCHELASTIC_USE_AGENT_STORE");
  const bool served = agent != nullptr && agent == std::string_view("True") && port == place.port;
  allow_sockets_for(job.size, /*serves_store=*/job.rank == 0 && !served);
  const auto tcp = open_store(job, host, port, served);
  // The key keeps apart two jobs that were given one port.
  const auto store =
      c10::make_intrusive<c10d::PrefixStore>("vitpar/" + (served ? "" : place.key), tcp);

  // On the master, its own name often resolves to loopback. So the master takes the address on its
  // route to another machine.
  job.address = job.local_size == job.size ? "127.0.0.1" : address_toward(host);
  try {
    if (!job.address.empty() && !is_loopback(job.address)) {
      store->set("address", job.address);
    }
    job.store = c10::make_intrusive<c10d::PrefixStore>(call_the_roll(job, *store), store);
    if (is_loopback(job.address) && store->check({"address"})) {
      job.address = address_toward(store->get_to_str("address"));
    }
  } catch (const c10::Error& cause) {
    throw CommunicationError(fmt::format("the job did not form: rank {} lost rank 0 at {}:{}: {}",
                                         job.rank, host, port, first_line(cause)));
  }
}

}  // namespace

std::string name_ranks(const std::vector<int>& ascending) {
  constexpr size_t kMostRuns = 16;
  std::vector<std::string> runs;
  size_t first = 0;
  for (size_t last = 0; first < ascending.size() && runs.size() < kMostRuns; first = ++last) {
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) {
      ++last;
    }
    runs.push_back(fmt::format("{}{}", ascending[first],
                               last > first ? fmt::format(" to {}", ascending[last]) : ""));
  }
  return (ascending.size() == 1 ? "rank " : "ranks ") + c10::Join(", ", runs) +
         (first < ascending.size() ? fmt::format(" and {} more", ascending.size() - first) : "");
}

Job find_job(const JobOptions& options) {
  const Place place = find_place();
  Job job{.rank = place.rank,
          .size = place.size,
          .local_rank = place.local_rank.value_or(0),
          .local_size = place.local_size.value_or(1),
          .timeout = options.timeout};
  if (job.size == 1) {
    return job;
  }
  if (const char* file = std::getenv(kStoreFileVariable)) {
    allow_sockets_for(job.size, /*serves_store=*/false);
    job.store = c10::make_intrusive<c10d::FileStore>(file, job.size + 1);  // and the launcher
    job.store->setTimeout(options.timeout);
  } else {
    meet_at_master(job, place, options);
  }
  return job;
}

}  // namespace vitpar::dist
