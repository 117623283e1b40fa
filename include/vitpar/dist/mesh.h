#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <numeric>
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
    const std::array sizes{shape.pipeline, static_cast<int>(world.size() / replica), shape.ring,
                           shape.ulysses, shape.tensor};

    // The ranks that differ from this one only on the axes from `first` to `last`.
    const auto along = [&](int first, int last, const char* name, int lane = 0) {
      const auto after = sizes.begin() + last + 1;
      const int count = std::reduce(sizes.begin() + first, after, 1, std::multiplies());
      const int stride = std::reduce(after, sizes.end(), 1, std::multiplies());
      const int origin = world.rank() - world.rank() / stride % count * stride;
      std::vector<int> ranks(count);
      for (int i = 0; i < count; ++i) {
        ranks[i] = origin + i * stride;
      }
      return world.group(ranks, lane).named(name);
    };
    pipeline_ = along(0, 0, "pipeline");
    data_ = along(1, 1, "data");
    ring_ = along(2, 2, "ring");
    ulysses_ = along(3, 3, "ulysses");
    tensor_ = along(4, 4, "tensor");
    sequence_ = along(2, 3, "sequence");
    replicas_ = along(1, 3, "replicas");
    stage_ = along(1, 4, "stage");
    replicas_background_ = along(1, 3, "gradient", 1);
    stage_background_ = along(1, 4, "shared gradient", 1);
    vocabulary_ = along(0, 0, "vocabulary", 1);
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
  // `replicas` and `stage` on communicators of their own, for gradient buckets. So nothing that a
  // layer or the caller issues queues behind a bucket, or is mistaken for one.
  const Group& replicas_background() const { return replicas_background_; }
  const Group& stage_background() const { return stage_background_; }
  // `pipeline` likewise, for the collectives of vocabulary parallelism.
  const Group& vocabulary() const { return vocabulary_; }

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
  Group replicas_background_, stage_background_, vocabulary_;
};

}  // namespace vitpar::dist
