#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "vitpar/dist/world.h"

namespace vitpar::dist {

// The data-parallel degree is what remains of the world.
struct MeshShape {
  int pipeline = 1;
  int ring = 1;
  int ulysses = 1;
  int tensor = 1;
  // Whether the tensor ranks also cut the tokens between their layers: in norms, dropout and
  // residuals.
  bool sequence_parallel = false;
  // Under ZeRO, the replicas share their state within groups of this many neighbours, and the
  // groups are copies of each other (MiCS). 0: one group of them all.
  int shard = 0;
  // What the mesh will serve, where that is known. Each communicator costs time at the start and
  // memory on a GPU, so a group that these rule out shares one with another group of its ranks.
  std::optional<int> zero_stage;
  bool vocabulary_parallel = true;
};

// The ranks that keep a parameter's gradient and optimizer state.
struct StateGroups {
  Group shards;         // each has a part
  Group copies;         // each has the same part
  Group shared_copies;  // the same, of a parameter that every tensor rank has whole
};

// The world's ranks as a grid, with a group along each axis. Slowest link first, the axes are
// pipeline, data, ring, Ulysses and tensor: neighbouring ranks share a tensor group.
//
// Every rank constructs it, with the same shape. It is a value, cheap to copy.
class Mesh {
 public:
  // One rank on the CPU.
  Mesh() = default;

  explicit Mesh(const World& world, const MeshShape& shape = {}) : world_(world.all()) {
    require(shape.pipeline > 0 && shape.ring > 0 && shape.ulysses > 0 && shape.tensor > 0,
            "Mesh: every degree must be at least 1");
    const int64_t replica = int64_t{shape.pipeline} * shape.ring * shape.ulysses * shape.tensor;
    require(world.size() % replica == 0, "Mesh: ", world.size(), " ranks are not a multiple of ",
            shape.pipeline, " pipeline x ", shape.ring, " ring x ", shape.ulysses, " Ulysses x ",
            shape.tensor, " tensor = ", replica);
    const auto data = static_cast<int>(world.size() / replica);
    const int replicas = data * shape.ring * shape.ulysses;
    const int shard = shape.shard == 0 ? replicas : shape.shard;
    require(shard > 0 && replicas % shard == 0, "Mesh: shard groups of ", shard,
            " do not divide the ", replicas, " data x ring x Ulysses ranks");

    // The ranks that differ from this one only on these axes of the grid.
    std::vector grid{shape.pipeline, data, shape.ring, shape.ulysses, shape.tensor};
    const auto along = [&](std::initializer_list<int> axes, const char* name, int lane = 0,
                           Traffic traffic = Traffic::urgent) {
      std::vector ranks{world.rank()};
      for (const int axis : axes) {
        const int stride = std::reduce(grid.begin() + axis + 1, grid.end(), 1, std::multiplies());
        const int own = world.rank() / stride % grid[axis];
        for (const int origin : std::exchange(ranks, {})) {
          for (int i = 0; i < grid[axis]; ++i) {
            ranks.push_back(origin + (i - own) * stride);
          }
        }
      }
      return world.group(ranks, lane, traffic).named(name);
    };
    pipeline_ = along({0}, "pipeline");
    data_ = along({1}, "data");
    ring_ = along({2}, "ring");
    ulysses_ = along({3}, "ulysses");
    tensor_ = along({4}, "tensor");
    sequence_ = along({2, 3}, "sequence");
    replicas_ = along({1, 2, 3}, "replicas");
    stage_ = along({1, 2, 3, 4}, "stage");
    pipeline_up_ = along({0}, "pipeline up", 0, Traffic::transfers);
    pipeline_down_ = along({0}, "pipeline down", 1, Traffic::transfers);
    vocabulary_ = along({0}, "vocabulary", shape.vocabulary_parallel ? 1 : 0);

    grid = {shape.pipeline, replicas / shard, shard, shape.tensor};
    const auto for_buckets = [&](bool used, std::initializer_list<int> axes, const char* name) {
      return along(axes, name, 0, used ? Traffic::background : Traffic::urgent);
    };
    // Shard groups of one rank are no ZeRO at all.
    const bool whole = shape.zero_stage.value_or(0) == 0 || shard == 1;
    const bool sharded = shape.zero_stage != 0;
    whole_ = {Group(world.device()), for_buckets(whole, {1, 2}, "gradient"),
              for_buckets(whole, {1, 2, 3}, "shared gradient")};
    sharded_ = {for_buckets(sharded, {2}, "shard"), for_buckets(sharded, {1}, "shard copy"),
                for_buckets(sharded, {1, 3}, "shared shard copy")};
    weight_shards_ = shape.zero_stage.value_or(3) == 3 ? along({2}, "weight shard", 2)
                                                       : sharded_.shards.named("weight shard");
    residual_ = shape.sequence_parallel ? tensor_ : Group(world.device());
    // A rank that went on and failed would cut off peers that are still connecting, and their
    // back end's complaints would bury its error.
    world_.barrier();
  }

  const Group& world() const { return world_; }
  const Group& pipeline() const { return pipeline_; }
  const Group& data() const { return data_; }
  const Group& ring() const { return ring_; }
  const Group& ulysses() const { return ulysses_; }
  const Group& tensor() const { return tensor_; }
  // Ring x Ulysses: the ranks that share each sample's tokens.
  const Group& sequence() const { return sequence_; }
  // Data x ring x Ulysses: the ranks that hold the same weights.
  const Group& replicas() const { return replicas_; }
  // Replicas x tensor: the ranks that hold the same layers.
  const Group& stage() const { return stage_; }
  // The ranks that cut the residual stream further: the tensor ranks under sequence parallelism,
  // and otherwise this rank alone.
  const Group& residual() const { return residual_; }
  // With or without ZeRO. These groups have communicators of their own, so nothing that a layer or
  // the caller issues queues behind a bucket, or is mistaken for one.
  const StateGroups& state_groups(bool sharded) const { return sharded ? sharded_ : whole_; }
  // The `shards` again, for the gathers of ZeRO 3, which then wait for no reduction.
  const Group& weight_shards() const { return weight_shards_; }
  // `pipeline` likewise, for the collectives of vocabulary parallelism.
  const Group& vocabulary() const { return vocabulary_; }
  // `pipeline` likewise, for what one of its ranks sends to another. Each direction has its own
  // communicator, so a receive that is posted early holds up no send the other way.
  const Group& pipeline_lane(int sender, int receiver) const {
    return sender < receiver ? pipeline_up_ : pipeline_down_;
  }

  at::Device device() const { return world_.device(); }

  // Whether both cut a model and a sequence in the same way.
  bool has_shape_of(const Mesh& other) const {
    const auto degrees = [](const Mesh& mesh) {
      return std::array{mesh.ring_.size(), mesh.ulysses_.size(), mesh.tensor_.size(),
                        mesh.residual_.size()};
    };
    return degrees(*this) == degrees(other);
  }

 private:
  Group world_, pipeline_, data_, ring_, ulysses_, tensor_, sequence_, replicas_, stage_, residual_;
  Group pipeline_up_, pipeline_down_, vocabulary_, weight_shards_;
  StateGroups whole_, sharded_;
};

}  // namespace vitpar::dist
