#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <deque>
#include <functional>
#include <string>

#include "vitpar/dist/world.h"

namespace vitpar::test {

// Stands in for NCCL at its slowest: operations run in the order of their issue, each only when it
// or a later one is waited for. So whoever reads a result too early gets the old values, and
// whoever reuses an input too early sends the wrong ones. `wire` moves the data.
class LateBackend : public c10d::Backend {
 public:
  explicit LateBackend(const dist::Group& wire) : Backend(wire.rank(), wire.size()), wire_(wire) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "nccl"; }

  c10::intrusive_ptr<c10d::Work> allreduce(Tensors& tensors,
                                           const c10d::AllreduceOptions& options) override {
    const bool adds = options.reduceOp == c10d::ReduceOp::SUM;
    return queue([this, tensor = tensors[0], adds] {
      return wire_.all_reduce(tensor, adds ? dist::Reduce::sum : dist::Reduce::max);
    });
  }

  c10::intrusive_ptr<c10d::Work> broadcast(Tensors& tensors,
                                           const c10d::BroadcastOptions& options) override {
    return queue([this, tensor = tensors[0], root = static_cast<int>(options.rootRank)] {
      return wire_.broadcast(tensor, root);
    });
  }

  c10::intrusive_ptr<c10d::Work> _allgather_base(
      at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& /*options*/) override {
    return queue([this, output, input] { return wire_.all_gather(output, input); });
  }

  c10::intrusive_ptr<c10d::Work> _reduce_scatter_base(
      at::Tensor& output, at::Tensor& input,
      const c10d::ReduceScatterOptions& /*options*/) override {
    return queue([this, output, input] { return wire_.reduce_scatter(output, input); });
  }

 private:
  class Ticket : public c10d::Work {
   public:
    Ticket(LateBackend* backend, size_t number) : backend_(backend), number_(number) {}

    bool wait(std::chrono::milliseconds /*timeout*/) override {
      for (; backend_->done_ < number_; ++backend_->done_, backend_->queued_.pop_front()) {
        backend_->queued_.front()().wait();
      }
      return true;
    }

   private:
    LateBackend* backend_;
    size_t number_;
  };

  c10::intrusive_ptr<c10d::Work> queue(std::function<dist::Work()> operation) {
    queued_.push_back(std::move(operation));
    return c10::make_intrusive<Ticket>(this, done_ + queued_.size());
  }

  dist::Group wire_;
  std::deque<std::function<dist::Work()>> queued_;
  size_t done_ = 0;
};

// The same ranks over that back end.
inline dist::World late_world(const dist::World& world) {
  return dist::World(dist::Group(c10::make_intrusive<LateBackend>(world.all()), world.device()));
}

}  // namespace vitpar::test
