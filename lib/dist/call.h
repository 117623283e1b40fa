#pragma once

#include <ATen/ATen.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "backends.h"
#include "vitpar/dist/group.h"

namespace vitpar::dist {

struct Group::Link {
  c10::intrusive_ptr<c10d::Backend> backend;
  bool gloo = false;
  std::vector<Observer> observers;
  std::vector<int> ranks;
};

// One operation: stages its tensors, keeps them alive and turns the back end's failures into errors
// that name it.
class Group::Call {
 public:
  Call(const Group& group, Operation operation)
      : link_(group.link_),
        wire_(link_->gloo ? at::kCPU : group.device_),
        operation_(std::move(operation)) {
    operation_.group = group.name_;
    if (!link_->observers.empty()) {
      operation_.ranks = link_->ranks;
      for (const auto& send : operation_.sends) {
        operation_.sent_bytes += send.peer == group.rank_ ? 0 : send.bytes;
      }
      for (const Observer& observer : link_->observers) {
        observer(operation_);
      }
    }
  }

  at::Tensor input(const at::Tensor& tensor) {
    return inputs_.emplace_back(tensor.detach().to(wire_).contiguous());
  }

  at::Tensor output(const at::Tensor& tensor, bool is_input_too = false) {
    const auto target = tensor.detach();
    if (target.device() == wire_ && target.is_contiguous()) {
      return inputs_.emplace_back(target);
    }
    auto staged =
        is_input_too ? input(target) : at::empty(target.sizes(), target.options().device(wire_));
    then([target, staged] { target.copy_(staged); });
    return staged;
  }

  void then(std::function<void()> step) { after_.push_back(std::move(step)); }

  template <typename Start>
  void issue(const Start& start) {
    guarded([&] { works_.push_back(start(*link_->backend)); });
  }

  // Over Gloo: sends row r of `sent` to rank r, and fills row r of `received` from it. Gloo's own
  // all-gather and reduce-scatter are several times slower, and hold more buffers for longer.
  void trade_rows(const at::Tensor& received, const at::Tensor& sent) {
    const int rank = link_->backend->getRank();
    const int size = link_->backend->getSize();
    for (int hop = 1; hop < size && received.numel() > 0; ++hop) {
      const int source = (rank + size - hop) % size;
      const int target = (rank + hop) % size;
      Tensors theirs{received[source]};
      Tensors own{sent[target]};
      issue([&](c10d::Backend& gloo) { return gloo.recv(theirs, source, /*tag=*/0); });
      issue([&](c10d::Backend& gloo) { return gloo.send(own, target, /*tag=*/0); });
    }
    if (received[rank].const_data_ptr() != sent[rank].const_data_ptr()) {
      received[rank].copy_(sent[rank]);
    }
  }

  // Leaves only the work that stands for the whole batch.
  void keep_last_work() { works_.erase(works_.begin(), works_.end() - 1); }

  Work finish() {
    return Work([call = std::move(*this)] {
      call.tell(/*ends=*/false);
      call.guarded([&] {
        for (const auto& work : call.works_) {
          if (work) {
            work->wait();
          }
        }
      });
      for (const auto& step : call.after_) {
        step();
      }
      call.tell(/*ends=*/true);
    });
  }

 private:
  void tell(bool ends) const {
    for (const auto& hook : operation_.on_wait) {
      hook(ends);
    }
  }

  template <typename Action>
  void guarded(const Action& action) const {
    try {
      action();
    } catch (const std::exception& cause) {
      throw CommunicationError(concat(operation_.name, " failed on rank ",
                                      link_->backend->getRank(), " of the ", operation_.group,
                                      " group: ", first_line(cause)));
    }
  }

  std::shared_ptr<const Link> link_;
  at::Device wire_;
  Operation operation_;
  Tensors inputs_;
  std::vector<c10::intrusive_ptr<c10d::Work>> works_;
  std::vector<std::function<void()>> after_;
};

}  // namespace vitpar::dist
