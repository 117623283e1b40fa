#pragma once

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "vitpar/dist/collectives.h"
#include "vitpar/nn/scope.h"
#include "vitpar/schedule/layers.h"

namespace vitpar::nn {

// How a pipeline cuts a model. The default is no cut.
struct Stages {
  std::vector<int> ranks{0};         // the pipeline rank of each stage, as in its schedule
  std::vector<int64_t> layers;       // of each stage; left empty: as even as can be
  bool vocabulary_parallel = false;  // whether all the ranks share a language model's two tables

  int count() const { return static_cast<int>(ranks.size()); }
  int last() const { return count() - 1; }
  bool is_on(int stage, const dist::Mesh& mesh) const {
    return stage >= 0 && stage < count() && ranks[stage] == mesh.pipeline().rank();
  }

  // The same with `layers` filled in, if it suits the mesh and a model of `total` layers.
  Stages checked(int64_t total, const dist::Mesh& mesh) const {
    require(count() > 0 && std::ranges::max(ranks) + 1 == mesh.pipeline().size(), "the mesh has ",
            mesh.pipeline().size(), " pipeline ranks, but the model's stages are on ranks ",
            c10::Join(", ", ranks), "; give it the schedule's `rank_of_stage`");
    Stages full{ranks, layers.empty() ? schedule::distribute_layers(total, ranks) : layers,
                vocabulary_parallel};
    require(full.layers.size() == ranks.size() && std::ranges::min(full.layers) >= 0 &&
                std::reduce(full.layers.begin(), full.layers.end()) == total,
            "the counts ", c10::Join(", ", full.layers), " do not cut ", total, " layers into ",
            count(), " stages");
    return full;
  }
};

// What the pipeline ranks hold between them, on each: `part` is undefined where there is none.
inline at::Tensor from_pipeline(const Scope& scope, const at::Tensor& part, at::IntArrayRef shape) {
  const auto& ranks = scope.mesh.pipeline();
  require(ranks.size() == 1 || !at::GradMode::is_enabled(),
          "a model that is cut into stages trains through pipeline::Executor; its whole forward "
          "needs a NoGradGuard");
  return dist::sum(part.defined() ? part : at::zeros(shape, scope.options()), ranks,
                   dist::Loss::same);
}

}  // namespace vitpar::nn
