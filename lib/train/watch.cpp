#include "watch.h"

#include <atomic>
#include <map>

#include "failure.h"
#include "vitpar/dist/group.h"

namespace vitpar::train {

// The thread shares this and is never joined: a store whose host is gone may not answer at all.
struct Watch::State {
  using Clock = std::chrono::steady_clock;

  dist::Job job;
  std::atomic<bool> stopped = false;
  std::atomic<bool> expects_operations = false;
  std::atomic<int> waits = 0;
  std::mutex polling;
  std::mutex mutex;  // of the rest
  std::string last_operation;
  Clock::time_point last_issued = Clock::now();
  int64_t issued = 0;
  std::map<int64_t, std::string> unfinished;  // of the queued operations, by their number

  void run() {
    // The store serves every rank's thread.
    const auto period = std::chrono::milliseconds(250 + job.size / 4);
    for (bool answered = false; std::this_thread::sleep_for(period), !stopped;) {
      try {
        const std::scoped_lock lock(polling);
        if (!stopped && job.store->check({kFailureKey})) {
          if (!std::exchange(answered, true)) {
            answer_roll_call(job, is_waiting());
          }
          if (job.store->check({kStatusKey})) {
            end(Error("another rank failed"));
          }
        }
      } catch (const std::exception&) {
        end(dist::CommunicationError(concat("rank ", job.rank, " lost the job ", position())));
      }
      // An operation that cannot connect throws at the timeout, and its error has the advice.
      if (expects_operations && is_silent(job.timeout + std::chrono::seconds(2))) {
        end(dist::CommunicationError(
            concat("rank ", job.rank, " made no progress within the timeout ", position())));
      }
    }
  }

  std::string position() {
    const std::scoped_lock lock(mutex);
    if (!unfinished.empty()) {
      return "during " + unfinished.begin()->second;
    }
    return "after " + (last_operation.empty() ? "it joined" : last_operation);
  }

  bool is_waiting() {
    const std::scoped_lock lock(mutex);
    return waits > 0 || !unfinished.empty();
  }

  bool is_silent(std::chrono::milliseconds time) {
    const std::scoped_lock lock(mutex);
    return Clock::now() - last_issued > time;
  }

  void end(const std::exception& error) const {
    if (!stopped) {
      std::_Exit(report_failure(error, job));
    }
  }
};

Watch::Watch(dist::Job job) : state_(std::make_shared<State>(std::move(job))) {
  if (state_->job.store) {
    std::thread([state = state_] { state->run(); }).detach();
  }
}

void Watch::note(dist::Operation& operation) {
  const std::scoped_lock lock(state_->mutex);
  state_->last_operation = concat(operation.name, " in the ", operation.group, " group");
  state_->last_issued = State::Clock::now();
  operation.on_wait.emplace_back([state = state_](bool ends) { state->waits += ends ? -1 : 1; });
  if (operation.is_queued) {
    const int64_t number = state_->issued++;
    state_->unfinished[number] = state_->last_operation;
    operation.on_done.emplace_back([state = state_, number] {
      const std::scoped_lock done(state->mutex);
      state->unfinished.erase(number);
    });
  }
}

std::string Watch::position() const { return state_->position(); }

void Watch::expect_operations(bool on) {
  const std::scoped_lock lock(state_->mutex);
  state_->last_issued = State::Clock::now();
  state_->expects_operations = on;
}

void Watch::stop() {
  state_->stopped = true;
  for (int attempt = 0; attempt < 100; ++attempt) {
    if (const std::unique_lock lock(state_->polling, std::try_to_lock); lock) {
      state_->job.store.reset();  // so that the thread does not keep its server alive
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace vitpar::train
