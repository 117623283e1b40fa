// The watchdog's two threads: one polls the store for failures, and one enforces the timeout.

#include "watch.h"

#include <fmt/format.h>

#include <atomic>
#include <map>

#include "dist/awake_time.h"
#include "failure.h"
#include "vitpar/dist/group.h"

namespace vitpar::train {

// The threads share this and are never joined: a store whose host is gone may not answer at all.
struct Watch::State {
  dist::Job job;
  bool keeps_deadline = false;
  std::atomic<bool> closed = false;
  std::atomic<bool> stopped = false;
  std::atomic<bool> expects_operations = false;
  std::mutex polling;
  std::mutex mutex;  // guards the members below
  std::string last_operation;
  int64_t events = 0;                         // counts operations issued, and waits begun or ended
  std::map<int64_t, std::string> waits;       // the host's waits, as an error would name them
  std::map<int64_t, std::string> unfinished;  // the queued operations, by their number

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
        end(dist::CommunicationError(fmt::format("rank {} lost the job {}", job.rank, position())));
      }
    }
  }

  // This has its own thread, since a store that does not answer blocks the thread of `run`.
  void keep_deadlines() {
    dist::AwakeTime silence;
    for (int64_t seen = -1; std::this_thread::sleep_for(dist::AwakeTime::kPeriod), !closed;) {
      std::unique_lock lock(mutex);
      if (std::exchange(seen, events) != events) {
        silence = {};
      }
      const auto time = silence.read();
      const bool host_is_late = keeps_deadline && !waits.empty() && time > job.timeout;
      // An operation that cannot connect throws at the timeout, and its error has the advice.
      const bool device_is_late = (expects_operations || (keeps_deadline && !unfinished.empty())) &&
                                  time > job.timeout + std::chrono::seconds(2);
      if (host_is_late || device_is_late) {
        const dist::Job own = job;
        const std::string failed = host_is_late && unfinished.empty() ? waits.begin()->second : "";
        lock.unlock();
        std::_Exit(report_failure(
            dist::CommunicationError(
                failed.empty() ? fmt::format("rank {} made no progress within the timeout {}",
                                             own.rank, position())
                               : failed + ": it did not end within --distributed-timeout-minutes"),
            own));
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
    return !waits.empty() || !unfinished.empty();
  }

  void end(const std::exception& error) const {
    if (!stopped) {
      std::_Exit(report_failure(error, job));
    }
  }
};

Watch::Watch(dist::Job job, bool keeps_deadline)
    : state_(std::make_shared<State>(std::move(job), keeps_deadline)) {
  if (state_->job.store) {
    std::thread([state = state_] { state->run(); }).detach();
    std::thread([state = state_] { state->keep_deadlines(); }).detach();
  }
}

Watch::~Watch() {
  state_->closed = true;
  stop();
}

void Watch::note(dist::Operation& operation) {
  const std::scoped_lock lock(state_->mutex);
  state_->last_operation = fmt::format("{} in the {} group", operation.name, operation.group);
  const int64_t number = state_->events++;
  operation.on_wait.emplace_back([state = state_, number,
                                  failure = operation.name + " failed on rank " +
                                            std::to_string(state_->job.rank) + " in the " +
                                            operation.group + " group"](bool ends) {
    const std::scoped_lock waiting(state->mutex);
    ++state->events;
    if (ends) {
      state->waits.erase(number);
    } else {
      state->waits[number] = failure;
    }
  });
  if (operation.is_queued) {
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
  ++state_->events;
  state_->expects_operations = on;
}

void Watch::stop() {
  state_->stopped = true;
  for (int attempt = 0; attempt < 100; ++attempt) {
    if (const std::unique_lock lock(state_->polling, std::try_to_lock); lock) {
      const std::scoped_lock copying(state_->mutex);
      state_->job.store.reset();  // so that the thread does not keep its server alive
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace vitpar::train
