#pragma once

// A stopwatch for deadlines, which stands still while the process is suspended. It takes a long gap
// between two readings for a suspension, so read it several times a second.

#include <algorithm>
#include <chrono>
#include <utility>

namespace vitpar::dist {

class AwakeTime {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod{100};

  Clock::duration read() {
    const auto now = Clock::now();
    return total_ += std::min<Clock::duration>(now - std::exchange(last_, now), 5 * kPeriod);
  }

 private:
  Clock::time_point last_ = Clock::now();
  Clock::duration total_{};
};

}  // namespace vitpar::dist
