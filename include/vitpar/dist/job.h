#pragma once

// The rendezvous: how a process finds the other ranks of its job.

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace vitpar::dist {

inline constexpr std::chrono::milliseconds kDefaultTimeout = std::chrono::minutes(10);

// The environment variable that names the file through which the local launcher's ranks meet.
inline constexpr const char* kStoreFileVariable = "VITPAR_STORE_FILE";

// This process's place in a job, and the store through which the job's ranks meet.
struct Job {
  int rank = 0;
  int size = 1;
  c10::intrusive_ptr<c10d::Store> store;  // null when alone
  int local_rank = 0;                     // among the ranks on this machine; picks the GPU
  int local_size = 1;                     // if it equals `size`, Gloo listens on loopback only
  std::chrono::milliseconds timeout = kDefaultTimeout;  // of every wait for another rank
  std::string address;  // at which the other machines reach this one; default: the host's name
};

// Settings of the rendezvous that override the launcher's.
struct JobOptions {
  std::optional<std::string>
      master_addr;                 // default: MASTER_ADDR, or the first of Slurm's or PBS's hosts
  std::optional<int> master_port;  // default: MASTER_PORT, or one made from the job's id
  std::chrono::milliseconds timeout = kDefaultTimeout;
};

// Formats ranks as "rank 3" or "ranks 1, 4 to 7". A long list ends in a count of the rest.
std::string name_ranks(const std::vector<int>& ascending);

// Returns the job that `find_place` describes, once all its ranks have arrived. Without a launcher,
// the job is this process alone.
Job find_job(const JobOptions& options = {});

}  // namespace vitpar::dist
