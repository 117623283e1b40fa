#pragma once

// Records timestamps on a device's stream, or on the host for the CPU. Recording one never waits
// for the device.

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <vector>

namespace vitpar::pipeline {

class Stopwatch {
 public:
  explicit Stopwatch(c10::Device device) : device_(device) {}

  void mark() {
    if (device_.is_cpu()) {
      host_.push_back(std::chrono::steady_clock::now());
    } else {
      events_.emplace_back(device_.type(), c10::EventFlag::BACKEND_DEFAULT)
          .record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
    }
  }

  // Returns the time of each mark, in seconds since the first.
  std::vector<double> seconds() const {
    std::vector<double> times;
    times.reserve(host_.size() + events_.size());
    for (const auto& time : host_) {
      times.push_back(std::chrono::duration<double>(time - host_.front()).count());
    }
    for (const auto& event : events_) {
      event.synchronize();
      times.push_back(events_.front().elapsedTime(event) / 1000);
    }
    return times;
  }

 private:
  c10::Device device_;
  std::vector<std::chrono::steady_clock::time_point> host_;
  std::vector<c10::Event> events_;
};

}  // namespace vitpar::pipeline
