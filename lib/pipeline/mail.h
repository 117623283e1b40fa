#pragma once

#include <deque>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "vitpar/dist/group.h"

namespace vitpar::pipeline {

// The tensors that passes leave for each other, and the operations that carry them between ranks.
class Mail {
 public:
  using Address = std::tuple<bool, int, int>;  // whether a gradient; for which stage and microbatch

  void put(const Address& address, Tensors tensors) { boxes_[address] = {std::move(tensors)}; }

  // Waits for them if they are on their way.
  Tensors take(const Address& address) {
    Box box = std::move(boxes_.extract(address).mapped());
    if (box.arrival) {
      box.arrival->wait();
    }
    return std::move(box.tensors);
  }

  // `work` fills what has been put at the address.
  void expect(const Address& address, const std::shared_ptr<dist::Work>& work) {
    boxes_.at(address).arrival = work;
  }

  // `work` holds tensors that this rank is done with.
  void dispatch(const std::shared_ptr<dist::Work>& work) {
    departures_.emplace_back(passes_, work);
  }

  // Waiting for a send frees its tensors, but it stalls this rank if the receiver is late. So each
  // is given the time of a few passes.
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
