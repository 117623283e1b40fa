// A group's collectives and transfers: their argument checks and their calls to the back end.

#include "vitpar/dist/group.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "call.h"
#include "vitpar/dist/job.h"

namespace vitpar::dist {

namespace {

// Describes a collective in which each rank sends `laps` times the tensor, less its own part,
// around a ring.
Operation collective(const char* name, const at::Tensor& whole, int size, int laps = 1) {
  const auto bytes = static_cast<int64_t>(whole.nbytes());
  return {.name = name, .bytes = bytes, .sent_bytes = laps * bytes * (size - 1) / size};
}

std::vector<Operation::Message> messages(const at::Tensor& tensor,
                                         const std::vector<int64_t>& rows) {
  const auto row_bytes =
      static_cast<int64_t>(tensor.nbytes()) / std::max<int64_t>(tensor.size(0), 1);
  std::vector<Operation::Message> list(rows.size());
  for (size_t peer = 0; peer < rows.size(); ++peer) {
    list[peer] = {static_cast<int>(peer), rows[peer] * row_bytes};
  }
  return list;
}

std::vector<Operation::Message> messages(const std::vector<Transfer>& transfers) {
  std::vector<Operation::Message> list;
  list.reserve(transfers.size());
  for (const auto& [tensor, peer] : transfers) {
    list.push_back({peer, static_cast<int64_t>(tensor.nbytes())});
  }
  return list;
}

Work copy_locally(const at::Tensor& output, const at::Tensor& input) {
  output.detach().copy_(input.detach().reshape(output.sizes()));
  return {};
}

void check_parts(const char* operation, const at::Tensor& whole, const at::Tensor& part, int size) {
  require(whole.numel() == part.numel() * size && whole.dtype() == part.dtype(), operation, ": ",
          size, " parts of ", part.dtype(), part.sizes(), " do not make ", whole.dtype(),
          whole.sizes());
}

void check_rows(const at::Tensor& tensor, const std::vector<int64_t>& rows, int size) {
  require(std::ssize(rows) == size && tensor.dim() > 0 &&
              std::reduce(rows.begin(), rows.end()) == tensor.size(0),
          "all_to_all: the row counts ", at::IntArrayRef(rows), " do not cut a tensor of shape ",
          tensor.sizes(), " for ", size, " ranks");
}

void check_rank(const char* operation, int rank, int size) {
  require(rank >= 0 && rank < size, operation, ": there is no rank ", rank, " in a group of ",
          size);
}

Tensors addressed_to(int rank, const std::vector<Transfer>& transfers) {
  Tensors tensors;
  for (const auto& transfer : transfers) {
    if (transfer.peer == rank) {
      tensors.push_back(transfer.tensor);
    }
  }
  return tensors;
}

std::shared_ptr<Communicator> wrap(c10::intrusive_ptr<c10d::Backend> backend) {
  require(backend.defined(), "Group: the back end is null");
  return std::make_shared<Communicator>(std::move(backend), kDefaultTimeout);
}

// One send or receive of an exchange, with its tensor as the back end takes it.
struct Post {
  bool is_send = false;
  Tensors tensors;
  int peer = 0;

  c10::intrusive_ptr<c10d::Work> operator()(c10d::Backend& backend) {
    return is_send ? backend.send(tensors, peer, /*tag=*/0)
                   : backend.recv(tensors, peer, /*tag=*/0);
  }
};

}  // namespace

Group::Group(at::Device device) : device_(device) {}

Group::Group(c10::intrusive_ptr<c10d::Backend> backend, at::Device device)
    : Group(device, wrap(std::move(backend))) {}

Group::Group(at::Device device, std::shared_ptr<Communicator> communicator)
    : device_(device),
      rank_(communicator->backend->getRank()),
      size_(communicator->backend->getSize()) {
  link_ = std::make_shared<const Link>(Link{std::move(communicator)});
}

std::string Group::backend() const {
  return link_ ? link_->communicator->backend->getBackendName() : "none";
}

Group Group::named(std::string name) const {
  Group group = *this;
  group.name_ = std::move(name);
  return group;
}

Group Group::observed(Observer observer, std::vector<int> ranks) const {
  Group group = *this;
  if (link_ && observer) {
    Link link{link_->communicator, link_->observers, std::move(ranks)};
    link.observers.push_back(std::move(observer));
    group.link_ = std::make_shared<const Link>(std::move(link));
  }
  return group;
}

Work Group::all_reduce(const at::Tensor& tensor, Reduce reduce) const {
  if (!link_) {
    return {};
  }
  Call call(*this, collective("all_reduce", tensor, size_, 2));
  Tensors tensors{call.output(tensor, /*is_input_too=*/true)};
  c10d::AllreduceOptions options;
  options.reduceOp = reduce == Reduce::sum ? c10d::ReduceOp::SUM : c10d::ReduceOp::MAX;
  call.issue([=](c10d::Backend& backend) mutable { return backend.allreduce(tensors, options); });
  return call.finish();
}

Work Group::broadcast(const at::Tensor& tensor, int root) const {
  check_rank("broadcast", root, size_);
  if (!link_) {
    return {};
  }
  Call call(*this, collective("broadcast", tensor, size_));
  Tensors tensors{rank_ == root ? call.input(tensor) : call.output(tensor)};
  c10d::BroadcastOptions options;
  options.rootRank = root;
  call.issue([=](c10d::Backend& backend) mutable { return backend.broadcast(tensors, options); });
  return call.finish();
}

Work Group::all_gather(const at::Tensor& output, const at::Tensor& input) const {
  check_parts("all_gather", output, input, size_);
  if (!link_) {
    return copy_locally(output, input);
  }
  Call call(*this, collective("all_gather", output, size_));
  auto whole = call.output(output).view(-1);
  auto part = call.input(input).view(-1);
  if (link_->communicator->is_gloo) {
    call.trade_rows(whole.view({size_, part.numel()}), part.expand({size_, part.numel()}));
  } else {
    call.issue(
        [=](c10d::Backend& backend) mutable { return backend._allgather_base(whole, part); });
  }
  return call.finish();
}

Work Group::reduce_scatter(const at::Tensor& output, const at::Tensor& input) const {
  check_parts("reduce_scatter", input, output, size_);
  if (!link_) {
    return copy_locally(output, input);
  }
  Call call(*this, collective("reduce_scatter", input, size_));
  auto whole = call.input(input).view({size_, output.numel()});
  if (link_->communicator->is_gloo) {
    const auto parts = at::empty_like(whole);
    call.trade_rows(parts, whole);
    call.then([output, parts] { copy_locally(output, parts.sum(0)).wait(); });
  } else {
    auto part = call.output(output);
    call.issue(
        [=](c10d::Backend& backend) mutable { return backend._reduce_scatter_base(part, whole); });
  }
  return call.finish();
}

Work Group::all_to_all(const at::Tensor& output, const at::Tensor& input,
                       std::vector<int64_t> output_rows, std::vector<int64_t> input_rows) const {
  check_rows(output, output_rows, size_);
  check_rows(input, input_rows, size_);
  if (!link_) {
    return copy_locally(output, input);
  }
  Call call(*this, {.name = "all_to_all",
                    .sends = messages(input, input_rows),
                    .receives = messages(output, output_rows)});
  auto received = call.output(output);
  auto sent = call.input(input);
  call.issue([=](c10d::Backend& backend) mutable {
    return backend.alltoall_base(received, sent, output_rows, input_rows);
  });
  return call.finish();
}

Work Group::exchange(const std::vector<Transfer>& sends,
                     const std::vector<Transfer>& receives) const {
  for (const auto* transfers : {&sends, &receives}) {
    for (const auto& transfer : *transfers) {
      check_rank("exchange", transfer.peer, size_);
    }
  }
  const auto own_sends = addressed_to(rank_, sends);
  const auto own_receives = addressed_to(rank_, receives);
  require(own_sends.size() == own_receives.size(), "exchange: rank ", rank_, " sends itself ",
          own_sends.size(), " tensors but expects ", own_receives.size());
  // Gloo has no connection from a rank to itself.
  const bool copy_own = !link_ || link_->communicator->is_gloo;
  for (size_t i = 0; copy_own && i < own_sends.size(); ++i) {
    copy_locally(own_receives[i], own_sends[i]).wait();
  }
  if (!link_ || sends.size() + receives.size() == 0) {
    return {};
  }

  Call call(*this, {.name = "exchange", .sends = messages(sends), .receives = messages(receives)});
  std::vector<Post> posts;
  for (const bool sending : {false, true}) {
    for (const auto& [tensor, peer] : sending ? sends : receives) {
      if (!copy_own || peer != rank_) {
        posts.push_back({sending, {sending ? call.input(tensor) : call.output(tensor)}, peer});
      }
    }
  }
  // NCCL runs separate sends and receives one after the other, so two ranks that both send first
  // would wait for ever.
  if (link_->communicator->backend->supportsCoalescing()) {
    call.issue([batch = std::move(posts)](c10d::Backend& backend) mutable {
      backend.startCoalescing();
      for (Post& post : batch) {
        post(backend);
      }
      return backend.endCoalescing();
    });
  } else {
    for (Post& post : posts) {
      call.issue(std::move(post));
    }
  }
  return call.finish();
}

void Group::barrier() const { all_reduce(at::zeros({1})).wait(); }

}  // namespace vitpar::dist
