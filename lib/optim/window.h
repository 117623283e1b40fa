#pragma once

// A limit on the memory of reductions in flight.

#include <cstdint>
#include <deque>
#include <utility>

#include "vitpar/dist/group.h"

namespace vitpar::optim {

// Operations in flight, each of which holds some memory until it is waited for. Over NCCL a wait
// stalls the stream that computes, so it is put off for as long as that memory fits in the window.
// They are waited for in the order in which they were added.
class Window {
 public:
  explicit Window(int64_t bytes = 0) : room_(bytes) {}

  // Waits until an operation that holds `bytes` fits, or would be the only one.
  void make_room(int64_t bytes) {
    while (!flights_.empty() && room_ < bytes) {
      wait_for_oldest();
    }
  }

  void add(dist::Work work, int64_t bytes) {
    flights_.push_back({std::move(work), bytes});
    room_ -= bytes;
  }

  void wait_for_all() {
    while (!flights_.empty()) {
      wait_for_oldest();
    }
  }

 private:
  struct Flight {
    dist::Work work;
    int64_t bytes = 0;
  };

  void wait_for_oldest() {
    Flight oldest = std::move(flights_.front());
    flights_.pop_front();
    room_ += oldest.bytes;
    oldest.work.wait();
  }

  std::deque<Flight> flights_;
  int64_t room_;
};

}  // namespace vitpar::optim
