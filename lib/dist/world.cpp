#include "vitpar/dist/world.h"

#include <ATen/Context.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <exception>
#include <map>
#include <numeric>

#include "backends.h"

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

}  // namespace

// Makes the job's communicators and keeps them open, so that a rank that fails can report its error
// before its peers lose it.
class World::Connector {
 public:
  Connector(Job job, at::Device device, const WorldOptions& options)
      : job_(std::move(job)), device_(device), observer_(options.observer) {
    // A second World over the same store must not read the first one's keys.
    generation_ = job_.store->add(concat("worlds/", job_.rank), 1);
    // A launcher may show each rank only its own GPU, so counting them would not tell.
    const bool gpu_each =
        device.is_cuda() && has_nccl() &&
        job_.store->add(concat(generation_, "/gpu/", device_info(device).id), 1) == 1;
    const auto wish = options.transport.value_or(gpu_each ? Transport::nccl : Transport::gloo);
    transport_ = count_votes(wish == Transport::gloo) > 0 ? Transport::gloo : Transport::nccl;
  }

  Group connect(const std::vector<int>& ranks, int lane = 0) {
    const auto name = concat(generation_, "/", lane, "/", c10::Join(",", ranks));
    if (const auto known = groups_.find(name); known != groups_.end()) {
      return known->second;
    }

    const Connection connection{
        .store = c10::make_intrusive<c10d::PrefixStore>(name, job_.store),
        .name = name,
        .world_ranks = ranks,
        .rank = static_cast<int>(std::ranges::find(ranks, job_.rank) - ranks.begin()),
        .device = device_,
        .address = job_.local_size == job_.size ? "127.0.0.1" : job_.address,
        .timeout = job_.timeout};
    try {
      const auto open = transport_ == Transport::nccl ? connect_nccl : connect_gloo;
      const auto group = Group(open(connection), device_).observed(observer_, ranks);
      return groups_.emplace(name, group).first->second;
    } catch (const std::exception& cause) {
      throw CommunicationError(concat("rank ", job_.rank, " cannot connect to the other ",
                                      ranks.size() - 1, " of its group: ", first_line(cause)));
    }
  }

 private:
  // Waits for every rank, with the deadline that NCCL's own start-up lacks.
  int64_t count_votes(bool vote) const {
    c10d::PrefixStore store(concat(generation_, "/start"), job_.store);
    try {
      store.add("votes", vote ? 1 : 0);
      if (store.add("arrived", 1) == job_.size) {
        store.add("complete", 1);
      }
      store.wait({"complete"}, job_.timeout);
      return store.add("votes", 0);
    } catch (const std::exception& cause) {
      throw CommunicationError(concat("rank ", job_.rank, " waited in vain for all ", job_.size,
                                      " ranks to start: ", first_line(cause)));
    }
  }

  Job job_;
  at::Device device_;
  Observer observer_;
  Transport transport_ = Transport::gloo;
  int64_t generation_ = 0;
  std::map<std::string, Group> groups_;
};

World::World(const Job& job, const WorldOptions& options)
    : all_(choose_device(job, options.device)) {
  require(job.rank >= 0 && job.rank < job.size, "there is no rank ", job.rank, " in a job of ",
          job.size);
  require(job.store || job.size == 1, "a job of ", job.size, " ranks needs a store");
  if (options.transport == Transport::nccl) {
    require(has_nccl(), "this build has no NCCL back end; use gloo, or a LibTorch with CUDA");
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

Group World::group(const std::vector<int>& ranks, int lane) const {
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
  return connector_->connect(ranks, lane).observed(observer_, ranks);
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
