#pragma once

// The tensors that passes leave for each other, and the operations that carry them between ranks.

#include <deque>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "vitpar/dist/group.h"

namespace vitpar::pipeline {

class Messages {
 public:
  using Address = std::tuple<bool, int, int>;  // whether a gradient; for which stage and microbatch

  void put(const Address& address, Tensors tensors) { boxes_[address] = {std::move(tensors)}; }

  // Removes and returns the tensors, and waits for them if they are still in flight.
  Tensors take(const Address& address) {
    Box box = std::move(boxes_.extract(address).mapped());
    if (box.arrival) {
      box.arrival->wait();
    }
    return std::move(box.tensors);
  }

  // Records that `work` is filling the tensors that were put at the address.
  void expect(const Address& address, const std::shared_ptr<dist::Work>& work) {
    boxes_.at(address).arrival = work;
  }

  // Keeps a send in flight, whose tensors this rank no longer needs.
  void dispatch(const std::shared_ptr<dist::Work>& work) {
    departures_.emplace_back(passes_, work);
  }

  // Waiting for a send frees its tensors, but stalls this rank if the receiver is late. So each
  // send is given a few passes' time before the wait.
  void after_pass() { finish_before(++passes_ - kPatience); }
  void finish() { finish_before(passes_ + 1); }

 private:
  static constexpr int kPatience = 1;

  struct Box {
    Tensors tensors;
    std::shared_ptr<dist::Work> arrival;
  };

  void finish_before(int pass) {
    for (; !departures_.empty() && departures_.front().first < pass; departures_.pop_front()) {
      departures_.front().second->wait();
    }
  }

  std::map<Address, Box> boxes_;
  std::deque<std::pair<int, std::shared_ptr<dist::Work>>> departures_;
  int passes_ = 0;
};

}  // namespace vitpar::pipeline
