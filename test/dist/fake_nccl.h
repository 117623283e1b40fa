#pragma once

// A back end that behaves as NCCL does towards the host, and moves no data.

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include <functional>
#include <future>
#include <thread>

#include "vitpar/dist/world.h"

namespace vitpar::test {

// What the fake communicators of one rank were asked to do.
struct FakeLog {
  struct Call {
    std::string name;
    std::string communicator;
    std::thread::id thread;
  };

  std::vector<dist::Connection> opened;
  std::vector<std::string> closed;
  std::vector<Call> calls;
  // Of each operation. Completing one is the GPU finishing it.
  std::vector<c10::intrusive_ptr<c10::ivalue::Future>> results;
  // Called inside "connect" and each call, which it may hold up.
  std::function<void(const std::string& name)> during = [](const std::string& /*name*/) {};
};

class FakeNccl : public c10d::Backend {
 public:
  using Queued = c10::intrusive_ptr<c10d::Work>;

  FakeNccl(const dist::Connection& connection, std::shared_ptr<FakeLog> log)
      : Backend(connection.rank, static_cast<int>(connection.world_ranks.size())),
        name_(connection.name),
        log_(std::move(log)) {
    log_->opened.push_back(connection);
    log_->during("connect");
  }
  ~FakeNccl() override { log_->closed.push_back(name_); }

  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "nccl"; }
  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { note("start"); }
  Queued endCoalescing() override { return enqueue("end"); }
  Queued allreduce(Tensors& /*tensors*/, const c10d::AllreduceOptions& /*options*/) override {
    return enqueue("allreduce");
  }
  Queued send(Tensors& /*tensors*/, int peer, int /*tag*/) override {
    note(concat("send ", peer));
    return {};
  }
  Queued recv(Tensors& /*tensors*/, int peer, int /*tag*/) override {
    note(concat("recv ", peer));
    return {};
  }

 private:
  struct QueuedWork : c10d::Work {
    bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
    c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override { return outcome; }

    c10::intrusive_ptr<c10::ivalue::Future> outcome =
        c10::make_intrusive<c10::ivalue::Future>(c10::NoneType::get());
  };

  void note(const std::string& name) {
    log_->calls.push_back({name, name_, std::this_thread::get_id()});
    log_->during(name);
  }

  Queued enqueue(const std::string& name) {
    note(name);
    auto work = c10::make_intrusive<QueuedWork>();
    log_->results.push_back(work->outcome);
    return work;
  }

  std::string name_;
  std::shared_ptr<FakeLog> log_;
};

// One rank of a job whose other ranks do not exist.
inline dist::World fake_world(dist::Job job, const std::shared_ptr<FakeLog>& log,
                              const dist::Observer& observer = {}) {
  if (!job.store) {
    job.store = c10::make_intrusive<c10d::HashStore>();
  }
  return dist::World(
      job,
      {.device = at::Device(at::kCPU),
       .transport = dist::Transport::nccl,
       .observer = observer,
       .connect = [log](const dist::Connection& connection) -> c10::intrusive_ptr<c10d::Backend> {
         return c10::make_intrusive<FakeNccl>(connection, log);
       }});
}

}  // namespace vitpar::test
