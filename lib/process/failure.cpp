// Lets the ranks of a failed job agree, through its store, on one message and one exit status.

#include "failure.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <future>
#include <iostream>
#include <thread>

#include "vitpar/dist/group.h"

namespace vitpar::train {
namespace {

using namespace std::chrono_literals;

std::string message_of(const std::exception& error, const dist::Job& job) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const bool names_no_rank =
      job.size > 1 && job.rank >= 0 && dynamic_cast<const Error*>(&error) == nullptr;
  return fmt::format("{}{}", names_no_rank ? fmt::format("rank {}: ", job.rank) : "",
                     from_torch != nullptr ? from_torch->what_without_backtrace() : error.what());
}

// Every rank may ask at once, so the ranks of a large job ask less often.
bool appears(const dist::Job& job, const std::vector<std::string>& keys,
             std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!job.store->check(keys)) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(10ms + 1ms * job.size / 16);
  }
  return true;
}

std::vector<std::string> keys_of_ranks(const char* prefix, int size) {
  std::vector<std::string> keys(size);
  for (int rank = 0; rank < size; ++rank) {
    keys[rank] = fmt::format("{}{}", prefix, rank);
  }
  return keys;
}

// The ranks that a failed operation was probably waiting for.
std::string suspects(const dist::Job& job) {
  const auto keys = keys_of_ranks("failure/answer/", job.size);
  std::vector<int> silent;
  std::vector<int> busy;
  for (int rank = 0; rank < job.size; ++rank) {
    if (!job.store->check({keys[rank]})) {
      silent.push_back(rank);
    } else if (job.store->get_to_str(keys[rank]) == "busy") {
      busy.push_back(rank);
    }
  }
  const auto& ranks = silent.empty() ? busy : silent;
  return ranks.empty()
             ? ""
             : fmt::format("{} {}; ", dist::name_ranks(ranks),
                           silent.empty() ? "stalled outside any operation" : "did not answer");
}

// What this process has decided, shared with a thread that may never come back from the store.
struct Failure {
  std::string message;
  std::atomic<int> status = 1;
  std::atomic<bool> settled = false;  // whether the job's one message is taken care of

  void print(const std::string& preface) {
    if (!settled.exchange(true)) {
      std::cout.flush();
      std::cerr << fmt::format("error: {}{}\n", preface, message);
    }
  }
};

void agree_on_failure(const dist::Job& job, bool is_symptom,
                      const std::shared_ptr<Failure>& failure) {
  c10d::Store& store = *job.store;
  store.set(kFailureKey, "");
  if (is_symptom) {
    // Whoever knows the cause speaks first. Meanwhile the others' watches answer.
    answer_roll_call(job, /*is_waiting=*/true);
    appears(job, {kStatusKey}, 1500ms + 1ms * job.size / 2);
  }
  if (store.add("failure/claims", 1) == 1) {
    failure->print(is_symptom ? suspects(job) : "");
    store.set(kStatusKey, std::to_string(failure->status));
  } else {
    // A launcher ends every rank as soon as one exits, and reports that one's status.
    failure->settled = true;
    failure->status = appears(job, {kStatusKey}, 2s) && store.get_to_str(kStatusKey) == "2" ? 2 : 1;
  }
  store.set(fmt::format("failure/done/{}", job.rank), "");
  if (job.rank == 0) {
    // This process may serve the store, which those who fail a moment later still need.
    appears(job, keys_of_ranks("failure/done/", job.size), 1s + 1ms * job.size / 2);
  }
}

}  // namespace

void answer_roll_call(const dist::Job& job, bool is_waiting) {
  const auto key = fmt::format("failure/answer/{}", job.rank);
  if (is_waiting || !job.store->check({key})) {
    job.store->set(key, is_waiting ? "waiting" : "busy");
  }
}

int report_failure(const std::exception& error, const dist::Job& job) {
  // The watch and the main thread may both come here; the first speaks for the process.
  static std::mutex first;
  static std::optional<int> reported;
  const std::scoped_lock lock(first);
  if (reported && job.store) {
    return *reported;
  }
  const auto failure = std::make_shared<Failure>(
      message_of(error, job), dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1);
  const bool is_symptom = dynamic_cast<const dist::CommunicationError*>(&error) != nullptr;
  if (job.store) {
    std::packaged_task<void()> talk([=] { agree_on_failure(job, is_symptom, failure); });
    const auto done = talk.get_future();
    std::thread(std::move(talk)).detach();
    done.wait_for(5s + 1ms * job.size);
  }
  // If the store has gone with its host, better a second message than none.
  failure->print(job.store && is_symptom && job.rank > 0 ? "rank 0's machine did not answer; "
                                                         : "");
  reported = failure->status;
  return *reported;
}

bool is_out_of_memory(const std::exception& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         std::string_view(error.what()).find("can't allocate memory") != std::string_view::npos;
}

}  // namespace vitpar::train
