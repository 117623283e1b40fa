// Chooses each rank's device and the job's back end, and makes and owns the communicators.

#include "vitpar/dist/world.h"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <deque>
#include <exception>
#include <map>
#include <numeric>

#include "backends.h"
#include "communicator.h"
#include "deadline.h"
#include "vitpar/core/random.h"

namespace vitpar::dist {
namespace {

at::Device choose_device(const Job& job, const std::optional<at::Device>& asked) {
  if (asked && asked->is_cpu()) {
    return at::kCPU;
  }
  const int gpus = gpu_count();
  if (gpus == 0 || (asked && asked->type() != gpu_type())) {
    require(!asked, "the device ", asked.value_or(at::kCPU), " was asked for, but ",
            asked && asked->type() == gpu_type() ? "LibTorch finds no usable GPU"
                                                 : "this build's LibTorch has no support for it");
    return at::kCPU;
  }
  const int index = asked && asked->has_index() ? asked->index() : job.local_rank % gpus;
  require(index < gpus, "there is no GPU ", index, "; this machine has ", gpus);
  return {*gpu_type(), static_cast<c10::DeviceIndex>(index)};
}

// TCPStore refuses a key of more than 8,192 bytes, so a name cannot list the ranks.
std::string name_of_members(const std::vector<int>& ranks) {
  const Random random(0, "members");
  uint64_t hash = 0;
  for (const int rank : ranks) {
    hash = random.bits(hash, rank);
  }
  return fmt::format("{}-from-{}-{}", ranks.size(), ranks.front(), hash);
}

}  // namespace

// Makes the job's communicators and keeps them open, so that a rank that fails can report its error
// before its peers lose it.
class World::Connector : public std::enable_shared_from_this<Connector> {
 public:
  Connector(Job job, at::Device device, const WorldOptions& options)
      : job_(std::move(job)),
        device_(device),
        observer_(options.observer),
        open_(options.connect),
        lifts_deadline_(options.observer_keeps_deadline) {
    // A second World over the same store must not read the first one's keys.
    generation_ = job_.store->add(fmt::format("worlds/{}", job_.rank), 1);
    if (open_) {
      transport_ = options.transport.value_or(device.is_cuda() ? Transport::nccl : Transport::gloo);
      return;
    }
    // A launcher may show each rank only its own GPU, so sharing is detected by the GPUs' ids, not
    // by their number.
    const bool gpu_each =
        device.is_cuda() && has_nccl() &&
        job_.store->add(fmt::format("{}/gpu/{}", generation_, device_info(device).id), 1) == 1;
    const auto wish = options.transport.value_or(gpu_each ? Transport::nccl : Transport::gloo);
    transport_ = count_votes(wish == Transport::gloo) > 0 ? Transport::gloo : Transport::nccl;
    open_ = transport_ == Transport::nccl ? connect_nccl : connect_gloo;
  }

  // Closing an NCCL communicator may wait for its other ranks, so all must close in one order.
  ~Connector() {
    while (!communicators_.empty()) {
      communicators_.pop_back();
    }
  }

  Group connect(const std::vector<int>& ranks, int lane = 0, Traffic traffic = Traffic::urgent) {
    const auto name = fmt::format("{}/{}.{}/{}", generation_, static_cast<int>(traffic), lane,
                                  name_of_members(ranks));
    if (!by_name_.contains(name)) {
      auto backend =
          open({.store = c10::make_intrusive<c10d::PrefixStore>(name, job_.store),
                .name = name,
                .world_ranks = ranks,
                .rank = static_cast<int>(std::ranges::find(ranks, job_.rank) - ranks.begin()),
                .device = device_,
                .address = job_.local_size == job_.size ? "127.0.0.1" : job_.address,
                .timeout = job_.timeout,
                .traffic = traffic});
      by_name_[name] = &communicators_.emplace_back(std::move(backend), job_.timeout);
      if (lifts_deadline_) {
        by_name_[name]->lift_deadline();
      }
    }
    // A group keeps the whole connector alive, so that no communicator closes out of turn.
    const std::shared_ptr<Communicator> communicator(shared_from_this(), by_name_.at(name));
    return Group(device_, communicator).observed(observer_, ranks);
  }

 private:
  c10::intrusive_ptr<c10d::Backend> open(const Connection& connection) {
    // Where the back end gives up by itself at the timeout, its error says more than ours.
    const auto patience = job_.timeout + std::chrono::seconds(1);
    std::string cause = "no connection was made within the timeout";
    try {
      // An abandoned thread keeps the other communicators open too, since closing those could wait
      // for the same missing ranks.
      const auto step = [self = shared_from_this(), connection] { return self->open_(connection); };
      if (auto backend = run_within(patience, device_, step)) {
        require(backend->defined(), "WorldOptions::connect returned no back end");
        return std::move(*backend);
      }
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& error) {
      cause = first_line(error);
    }
    throw CommunicationError(
        fmt::format("rank {} cannot connect the group of {}: {}; {}", job_.rank,
                    name_ranks(connection.world_ranks), cause,
                    transport_ == Transport::nccl ? kNcclAdvice : kGlooAdvice));
  }

  // Waits for every rank, and returns how many voted true.
  int64_t count_votes(bool vote) const {
    c10d::PrefixStore store(fmt::format("{}/start", generation_), job_.store);
    try {
      store.add("votes", vote ? 1 : 0);
      if (store.add("arrived", 1) == job_.size) {
        store.add("complete", 1);
      }
      store.wait({"complete"}, job_.timeout);
      return store.add("votes", 0);
    } catch (const std::exception& cause) {
      throw CommunicationError(fmt::format("rank {} waited in vain for all {} ranks to start: {}",
                                           job_.rank, job_.size, first_line(cause)));
    }
  }

  Job job_;
  at::Device device_;
  Observer observer_;
  decltype(WorldOptions::connect) open_;
  bool lifts_deadline_;
  Transport transport_ = Transport::gloo;
  int64_t generation_ = 0;
  std::deque<Communicator> communicators_;  // in the order in which they were made
  std::map<std::string, Communicator*> by_name_;
};

World::World(const Job& job, const WorldOptions& options)
    : all_(choose_device(job, options.device)) {
  require(job.rank >= 0 && job.rank < job.size, "there is no rank ", job.rank, " in a job of ",
          job.size);
  require(job.store || job.size == 1, "a job of ", job.size, " ranks needs a store");
  if (options.transport == Transport::nccl && !options.connect) {
    require(has_nccl(),
            "this build has no NCCL back end; give --distributed-backend gloo, or build against a "
            "LibTorch with CUDA");
    require(device().is_cuda(), "NCCL cannot run on the device ", device(), "; use gloo");
  }
  if (job.store) {
    connector_ = std::make_shared<Connector>(job, device(), options);
    std::vector<int> ranks(job.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    all_ = connector_->connect(ranks);
  }
}

World::World(const Group& all) : all_(all) {}

Group World::group(const std::vector<int>& ranks, int lane, Traffic traffic) const {
  require(std::ranges::adjacent_find(ranks, std::greater_equal()) == ranks.end() &&
              std::ranges::binary_search(ranks, rank()) && ranks.front() >= 0 &&
              ranks.back() < size(),
          "a group's ranks must ascend, be below ", size(), " and include ", rank(), "; got ",
          c10::Join(", ", ranks));
  if (ranks.size() == 1) {
    return Group(device());
  }
  if (std::ssize(ranks) == size() && connector_ == nullptr) {
    return all_;
  }
  require(connector_ != nullptr, "a wrapped back end of ", size(), " ranks has no subgroup of ",
          ranks.size(), "; make the World from a Job with a store");
  return connector_->connect(ranks, lane, traffic).observed(observer_, ranks);
}

World World::observed(const Observer& observer) const {
  require(!observer_, "World::observed: this copy has an observer already");
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  World world = *this;
  world.observer_ = observer;
  world.all_ = all_.observed(observer, ranks);
  return world;
}

}  // namespace vitpar::dist
