#pragma once

// Process groups, with asynchronous collectives and point-to-point transfers.

#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "vitpar/core/error.h"
#include "vitpar/dist/operation.h"
#include "vitpar/dist/tensor.h"

namespace c10d {
class Backend;
}

namespace vitpar::dist {

class Communicator;

// A peer is gone or did not answer in time. The first cause is usually on that peer.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

// An operation in flight. Its tensors must be left alone until `wait` has returned. Over NCCL,
// `wait` holds up the current stream, not the host.
class [[nodiscard]] Work {
 public:
  Work() = default;
  explicit Work(std::function<void()> finish) : finish_(std::move(finish)) {}

  void wait() {
    if (const auto finish = std::exchange(finish_, nullptr)) {
      finish();
    }
  }

 private:
  std::function<void()> finish_;
};

enum class Reduce : uint8_t { sum, max };

// A tensor to send to a peer, or to receive from it.
struct Transfer {
  at::Tensor tensor;
  int peer = 0;  // a rank of the group
};

// A process group: ranks that communicate. Copies share one communicator. Every member must issue
// the same operations in the same order, from one thread at a time. Tensors may have any strides
// and be on any device: those that the back end cannot take go through a staging copy.
class Group {
 public:
  // Makes a group of this rank alone, in which every operation is a local copy or does nothing.
  Group() : Group(at::kCPU) {}
  explicit Group(at::Device device);
  // Wraps a c10d back end. `device` is where this rank computes.
  Group(c10::intrusive_ptr<c10d::Backend> backend, at::Device device);

  int rank() const { return rank_; }
  int size() const { return size_; }
  at::Device device() const { return device_; }
  // Returns "gloo", "nccl", a wrapped back end's own name, or "none".
  std::string backend() const;
  // Returns a copy of the group that errors call `name`.
  Group named(std::string name) const;
  // Returns a copy of the group that reports its operations to `observer`. `ranks` are the members'
  // ranks in the world.
  Group observed(Observer observer, std::vector<int> ranks) const;

  // Reduces `tensor` over the group, in place.
  Work all_reduce(const at::Tensor& tensor, Reduce reduce = Reduce::sum) const;
  // Copies the root's `tensor` into that of every other rank.
  Work broadcast(const at::Tensor& tensor, int root) const;
  // Fills `output`, which may have any shape of the right size, with every rank's `input` in rank
  // order. `input` may be a view of this rank's part of `output`.
  Work all_gather(const at::Tensor& output, const at::Tensor& input) const;
  // Fills `output` with this rank's part of the sum of every rank's `input`, which has size() such
  // parts. `output` may be a view of this rank's part of `input`.
  Work reduce_scatter(const at::Tensor& output, const at::Tensor& input) const;
  // Sends the next input_rows[r] rows of `input` to each rank r, and receives the next
  // output_rows[r] rows of `output` from it.
  Work all_to_all(const at::Tensor& output, const at::Tensor& input,
                  std::vector<int64_t> output_rows, std::vector<int64_t> input_rows) const;
  // Posts sends and receives that progress together. Transfers between two ranks match by order.
  Work exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) const;
  // Blocks the host until every rank has called it.
  void barrier() const;

 private:
  friend class World;
  struct Link;
  class Call;

  Group(at::Device device, std::shared_ptr<Communicator> communicator);

  std::shared_ptr<const Link> link_;
  std::string name_ = "world";
  at::Device device_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace vitpar::dist
