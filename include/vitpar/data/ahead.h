#pragma once

// Prefetching: worker threads that prepare batches, or any other values, before they are needed.

#include <c10/core/thread_pool.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>

namespace vitpar::data {

// A thread pool that starts functions in the order given. With no threads, a function runs when its
// result is asked for. The destructor waits for running functions and drops the queued ones.
class Workers {
 public:
  explicit Workers(int count) {
    if (count > 0) {
      pool_.emplace(count);
    }
  }

  template <typename Function>
  auto start(Function function) {
    if (!pool_) {
      return std::async(std::launch::deferred, std::move(function));
    }
    const auto task =
        std::make_shared<std::packaged_task<std::invoke_result_t<Function>()>>(std::move(function));
    auto result = task->get_future();
    pool_->run([task] { (*task)(); });
    return result;
  }

 private:
  std::optional<c10::ThreadPool> pool_;
};

// Prefetches make(0), make(1) and so on up to `end` on worker threads. An exception from `make` is
// rethrown by the `take` for that value.
template <typename Value>
class Ahead {
 public:
  Ahead(std::function<Value(int64_t)> make, int64_t end, int workers)
      : make_(std::move(make)), end_(end), depth_(workers + 1), workers_(workers) {}

  // Indices may be taken in any order, but ascending order waits least.
  Value take(int64_t index) {
    for (int64_t next = index; next == index || next < std::min(index + depth_ + 1, end_); ++next) {
      if (!started_.contains(next)) {
        started_[next] = workers_.start([this, next] { return make_(next); });
      }
    }
    auto result = std::move(started_.at(index));
    started_.erase(started_.begin(), started_.upper_bound(index));
    return result.get();
  }

  // Whether a worker has finished that value, so that `take` would not wait.
  bool is_ready(int64_t index) const {
    return started_.contains(index) &&
           started_.at(index).wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

 private:
  std::function<Value(int64_t)> make_;
  int64_t end_;
  int64_t depth_;
  std::map<int64_t, std::future<Value>> started_;
  Workers workers_;  // last, so that its threads end first
};

}  // namespace vitpar::data
