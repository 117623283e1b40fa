#pragma once

// How a pipeline cuts a model into stages.

#include <algorithm>
#include <numeric>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/nn/inventory.h"
#include "vitpar/schedule/layers.h"

namespace vitpar::nn {

// Where a model's stages run. The default is one stage, which is no pipeline.
struct Stages {
  std::vector<int> ranks{0};         // the pipeline rank of each stage, as in its schedule
  std::vector<int64_t> layers;       // of each stage; left empty, they follow from `balance`
  bool vocabulary_parallel = false;  // whether all ranks share a language model's two tables
  schedule::LayerBalance balance;    // by default, the layers are as even as they can be

  int count() const { return static_cast<int>(ranks.size()); }
  int last() const { return count() - 1; }

  // Returns whether this rank of the mesh holds the stage.
  bool is_on(int stage, const dist::Mesh& mesh) const {
    return stage >= 0 && stage < count() && ranks[stage] == mesh.pipeline().rank();
  }

  // Returns how many layers each stage gets, of a stack of `total`.
  std::vector<int64_t> layers_of(int64_t total) const {
    if (layers.empty() && total + 2 < count()) {  // as with the shallower of two towers
      std::vector<int64_t> sparse(count());
      std::fill_n(sparse.begin() + 1, total, 1);
      return sparse;
    }
    auto counts = layers.empty() ? schedule::distribute_layers(total, ranks, balance) : layers;
    if (counts.size() != ranks.size() || std::ranges::min(counts) < 0 ||
        std::reduce(counts.begin(), counts.end()) != total) {
      throw InputError(concat("the counts ", c10::Join(", ", counts), " do not cut ", total,
                              " layers into ", count(), " stages"));
    }
    return counts;
  }

  // Returns the same for a stack that is part of a chain.
  std::vector<int64_t> layers_of(int64_t own, const Chain& chain) const {
    auto counts = layers_of(chain.before + own + chain.after);
    for (int64_t next = -chain.before; int64_t& count : counts) {
      const Span held{next, next + count};
      count = intersect(held, {0, own}).size();
      next = held.end;
    }
    return counts;
  }

  // Returns the stage that holds a layer of a stack of `total`.
  int stage_of(int64_t layer, int64_t total) const {
    auto ends = layers_of(total);
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    return static_cast<int>(std::ranges::upper_bound(ends, layer) - ends.begin());
  }

  void require_to_suit(const dist::Mesh& mesh) const {
    require(count() > 0 && std::ranges::max(ranks) + 1 == mesh.pipeline().size(), "the mesh has ",
            mesh.pipeline().size(), " pipeline ranks, but the model's stages are on ranks ",
            c10::Join(", ", ranks), "; give it the schedule's `rank_of_stage`");
  }
};

}  // namespace vitpar::nn
