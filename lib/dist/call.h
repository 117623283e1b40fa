#pragma once

// The machinery that all of a group's operations share: staging, observers and error messages.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Utils.hpp>

#include "backends.h"
#include "communicator.h"
#include "deadline.h"
#include "vitpar/dist/group.h"

namespace vitpar::dist {

struct Group::Link {
  std::shared_ptr<Communicator> communicator;
  std::vector<Observer> observers;
  std::vector<int> ranks;
};

// One operation. It stages the tensors, keeps them alive, and turns the back end's failures into
// errors that name the operation.
class Group::Call {
 public:
  Call(const Group& group, Operation operation)
      : link_(group.link_),
        wire_(link_->communicator->is_gloo ? at::kCPU : group.device_),
        operation_(std::move(operation)),
        may_connect_(link_->communicator->takes_new_route(operation_)) {
    operation_.group = group.name_;
    operation_.is_queued = link_->communicator->is_nccl && !waits_on_host();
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

  // `start` calls the back end and returns its work. It must own the tensors that it uses, because
  // a call that has to connect first may never return, and is then abandoned.
  template <typename Start>
  void issue(Start start) {
    guarded([&] {
      Communicator& shared = *link_->communicator;
      if (shared.is_stuck) {
        throw Error("an earlier operation did not connect");
      }
      if (!may_connect_) {
        works_.push_back(start(*shared.backend));
        return;
      }
      auto work = run_within(shared.timeout, wire_, [link = link_, start]() mutable {
        return start(*link->communicator->backend);
      });
      if (!work) {
        shared.is_stuck = true;
        throw Error(fmt::format("no connection was made within the timeout; {}", kNcclAdvice));
      }
      works_.push_back(std::move(*work));
    });
  }

  // Over Gloo: sends row r of `sent` to rank r, and fills row r of `received` from it. Gloo's own
  // all-gather and reduce-scatter are several times slower, and hold more buffers for longer.
  void trade_rows(const at::Tensor& received, const at::Tensor& sent) {
    const int rank = link_->communicator->backend->getRank();
    const int size = link_->communicator->backend->getSize();
    for (int hop = 1; hop < size && received.numel() > 0; ++hop) {
      const int source = (rank + size - hop) % size;
      const int target = (rank + hop) % size;
      Tensors theirs{received[source]};
      Tensors own{sent[target]};
      issue([=](c10d::Backend& gloo) mutable { return gloo.recv(theirs, source, /*tag=*/0); });
      issue([=](c10d::Backend& gloo) mutable { return gloo.send(own, target, /*tag=*/0); });
    }
    if (received[rank].const_data_ptr() != sent[rank].const_data_ptr()) {
      received[rank].copy_(sent[rank]);
    }
  }

  Work finish() {
    if (operation_.is_queued && !operation_.on_done.empty()) {
      tell_when_done();
    }
    return Work([call = std::move(*this)] {
      call.tell(/*ends=*/false);
      call.guarded([&] {
        for (const auto& work : call.works_) {
          if (work) {
            work->wait(call.link_->communicator->wait_limit);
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
  // With this setting, LibTorch's wait for NCCL blocks the host, and there is no watchdog.
  static bool waits_on_host() {
    static const bool kBlocks =
        c10d::getCvarBool({"TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"}, false);
    return kBlocks;
  }

  // LibTorch's watchdog completes this future. Unlike the work, it keeps no tensor alive.
  void tell_when_done() {
    const auto tell_all = [hooks = std::move(operation_.on_done)] {
      for (const auto& hook : hooks) {
        hook();
      }
    };
    if (const auto result = works_.back() ? works_.back()->getFutureResult() : nullptr) {
      result->addCallback([tell_all](c10::ivalue::Future& /*result*/) { tell_all(); },
                          /*uses_future=*/false);
    } else {
      tell_all();
    }
  }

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
      throw CommunicationError(fmt::format("{} failed on rank {} of the {} group: {}",
                                           operation_.name, link_->communicator->backend->getRank(),
                                           operation_.group, first_line(cause)));
    }
  }

  std::shared_ptr<const Link> link_;
  at::Device wire_;
  Operation operation_;
  bool may_connect_;
  Tensors inputs_;
  std::vector<c10::intrusive_ptr<c10d::Work>> works_;
  std::vector<std::function<void()>> after_;
};

}  // namespace vitpar::dist
