#include "failure.h"

#include <chrono>
#include <iostream>
#include <string>
#include <thread>

#include "vitpar/dist/group.h"

namespace vitpar::train {
namespace {

using namespace std::chrono_literals;

void print_error(const std::exception& error, const dist::Job& job) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const bool names_no_rank = job.rank > 0 && dynamic_cast<const Error*>(&error) == nullptr;
  std::cout.flush();
  std::cerr << concat("error: ", names_no_rank ? concat("rank ", job.rank, ": ") : "",
                      from_torch != nullptr ? from_torch->what_without_backtrace() : error.what(),
                      "\n");
}

void wait_for_count(c10d::Store& store, const std::string& key, int64_t count,
                    std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (store.add(key, 0) < count && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(10ms);
  }
}

}  // namespace

int report_failure(const std::exception& error, const dist::Job& job) {
  int status = dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
  bool must_print = true;
  try {
    if (job.store) {
      if (dynamic_cast<const dist::CommunicationError*>(&error) != nullptr) {
        // A lost peer is a symptom. Let whoever knows the cause speak first.
        wait_for_count(*job.store, "failure/status", 1, 1s);
      }
      const bool first = job.store->add("failure/claims", 1) == 1;
      must_print = false;
      if (first) {
        print_error(error, job);
        job.store->add("failure/status", status);
      } else {
        // A launcher ends every rank as soon as one exits, and reports that one's status.
        wait_for_count(*job.store, "failure/status", 1, 2s);
        status = job.store->add("failure/status", 0) == 2 ? 2 : 1;
      }
      job.store->add("failure/done", 1);
      if (job.rank == 0) {
        // This process may serve the store, which those who fail a moment later still need.
        wait_for_count(*job.store, "failure/done", job.size, 1s);
      }
    }
  } catch (const std::exception&) {
    // The store went with its host. Better a second message than none.
    status = must_print ? status : 1;
  }
  if (must_print) {
    print_error(error, job);
  }
  return status;
}

}  // namespace vitpar::train
