#pragma once

// The device mesh, which gives each kind of parallelism its process group.

#include <array>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "vitpar/dist/world.h"

namespace vitpar::dist {

// The degree of each kind of parallelism. The data-parallel degree is the world's size divided by
// the product of the others.
struct MeshShape {
  int pipeline = 1;
  int ring = 1;
  int ulysses = 1;
  int tensor = 1;
  // Whether the tensor-parallel ranks also shard the tokens between their layers: in norms, dropout
  // and residuals.
  bool sequence_parallel = false;
  // Under ZeRO, the replicas shard their state within groups of this many neighbours, and the
  // groups are copies of each other (MiCS). 0 makes one group of all replicas.
  int shard = 0;
  // The features that the mesh will serve, where they are known. Each communicator costs start-up
  // time and GPU memory, so a group that these two rule out shares the communicator of another
  // group with the same ranks.
  std::optional<int> zero_stage;
  bool vocabulary_parallel = true;
  // Each layer's experts are spread over this many neighbours among the data, ring and Ulysses
  // ranks. It is no further axis, and needs no further ranks.
  int expert = 1;

  // Returns how many ranks shard an expert's state, where `shards` ranks shard another weight's:
  // those of a shard group that hold the expert.
  int expert_shards(int shards) const { return shards / std::gcd(shards, expert); }
};

// The ranks that keep a parameter's gradient and optimizer state.
struct StateGroups {
  Group shards;         // each rank has a different shard
  Group copies;         // each rank has the same shard
  Group shared_copies;  // `copies`, for a parameter that tensor parallelism does not shard
};

// The ranks of a stage that hold the same weights.
struct Holders {
  Group replicas;  // they hold the same elements
  Group stage;     // replicas x tensor
  // The ranks of `sharded.shards` on another communicator, so that ZeRO 3's all-gathers wait for no
  // reduction.
  Group weight_shards;
  // These have their own communicators, so nothing that a layer or the caller issues queues behind
  // a gradient bucket, or is mistaken for one.
  StateGroups whole, sharded;

  const StateGroups& state_groups(bool with_zero) const { return with_zero ? sharded : whole; }
};

// The world's ranks as a grid, with a group along each axis. Slowest link first, the axes are
// pipeline, data, ring, Ulysses and tensor: neighbouring ranks share a tensor group.
//
// Every rank constructs it, with the same shape. It is a value, cheap to copy.
class Mesh {
 public:
  // Makes a mesh of one rank on the CPU.
  Mesh() = default;

  // One rank on the meta device, where a model can be built without memory but cannot run.
  static Mesh meta() {
    Mesh mesh;
    for (Group* group : {&mesh.world_, &mesh.ulysses_, &mesh.residual_}) {
      *group = Group(at::kMeta);
    }
    return mesh;
  }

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
    require(shape.expert > 0 && replicas % shape.expert == 0, "Mesh: ", shape.expert,
            " expert ranks do not divide the ", replicas, " data x ring x Ulysses ranks");

    // The ranks that differ from this one only on these axes of the grid.
    std::vector grid{shape.pipeline, data, shape.ring, shape.ulysses, shape.tensor};
    const auto along = [&](std::initializer_list<int> axes, const std::string& name, int lane = 0,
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
    dense_.replicas = along({1, 2, 3}, "replicas");
    dense_.stage = along({1, 2, 3, 4}, "stage");
    pipeline_up_ = along({0}, "pipeline up", 0, Traffic::transfers);
    pipeline_down_ = along({0}, "pipeline down", 1, Traffic::transfers);
    vocabulary_ = along({0}, "vocabulary", shape.vocabulary_parallel ? 1 : 0);

    // The axes become pipeline, copies, shards, experts and tensor.
    const auto add_state_groups = [&](Holders& holders, int shards, int spread) {
      grid = {shape.pipeline, replicas / shards / spread, shards, spread, shape.tensor};
      const std::string of = spread > 1 ? "expert " : "";
      const auto for_buckets = [&](bool used, std::initializer_list<int> axes, const char* name) {
        return along(axes, of + name, 0, used ? Traffic::background : Traffic::urgent);
      };
      // Shard groups of one rank amount to no ZeRO.
      const bool whole = shape.zero_stage.value_or(0) == 0 || shard == 1;
      const bool sharded = shape.zero_stage != 0;
      const Group alone(world.device());  // no tensor rank holds an expert's weight whole
      holders.whole = {alone, for_buckets(whole, {1, 2}, "gradient"),
                       spread > 1 ? alone : for_buckets(whole, {1, 2, 4}, "shared gradient")};
      holders.sharded = {for_buckets(sharded, {2}, "shard"),
                         for_buckets(sharded, {1}, "shard copy"),
                         spread > 1 ? alone : for_buckets(sharded, {1, 4}, "shared shard copy")};
      holders.weight_shards = shape.zero_stage.value_or(3) == 3
                                  ? along({2}, of + "weight shard", 2)
                                  : holders.sharded.shards.named(of + "weight shard");
    };
    add_state_groups(dense_, shard, 1);
    of_experts_ = dense_;
    experts_ = Group(world.device());
    if (shape.expert > 1) {
      add_state_groups(of_experts_, shape.expert_shards(shard), shape.expert);
      of_experts_.replicas = along({1, 2}, "expert replicas");
      of_experts_.stage = along({1, 2, 4}, "expert stage");
      experts_ = along({3}, "expert");
    }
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
  // Ring x Ulysses: the ranks that shard each sample's tokens.
  const Group& sequence() const { return sequence_; }
  // Data x ring x Ulysses: the ranks that hold the same weights, apart from experts.
  const Group& replicas() const { return dense_.replicas; }
  // The replicas over which one copy of a layer's experts is spread.
  const Group& experts() const { return experts_; }
  // Replicas x tensor: the ranks that hold the same layers.
  const Group& stage() const { return dense_.stage; }
  // The ranks that shard the residual stream further: the tensor ranks under sequence parallelism,
  // and otherwise this rank alone.
  const Group& residual() const { return residual_; }
  // Returns the ranks that hold the same experts as this one, or else the same other weights.
  const Holders& holders(bool of_experts = false) const {
    return of_experts ? of_experts_ : dense_;
  }
  // Returns the groups for gradients and optimizer state, with ZeRO (`sharded`) or without.
  const StateGroups& state_groups(bool sharded) const { return dense_.state_groups(sharded); }
  // The pipeline's ranks on another communicator, for the collectives of vocabulary parallelism.
  const Group& vocabulary() const { return vocabulary_; }
  // The pipeline's ranks on a communicator for sends from `sender` to `receiver`. Each direction
  // has its own, so a receive that is posted early holds up no send the other way.
  const Group& pipeline_lane(int sender, int receiver) const {
    return sender < receiver ? pipeline_up_ : pipeline_down_;
  }

  at::Device device() const { return world_.device(); }

  // Whether both meshes shard a model's layers and a sequence in the same way.
  bool has_shape_of(const Mesh& other) const {
    const auto degrees = [](const Mesh& mesh) {
      return std::array{mesh.ring_.size(), mesh.ulysses_.size(), mesh.tensor_.size(),
                        mesh.residual_.size()};
    };
    return degrees(*this) == degrees(other);
  }

 private:
  Group world_, pipeline_, data_, ring_, ulysses_, tensor_, sequence_, residual_, experts_;
  Group pipeline_up_, pipeline_down_, vocabulary_;
  Holders dense_, of_experts_;
};

}  // namespace vitpar::dist
