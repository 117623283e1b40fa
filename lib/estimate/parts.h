#pragma once

// A model as the parts that a pipeline keeps together, and the parameters that they give each rank.

#include <vector>

#include "vitpar/estimate/estimate.h"

namespace vitpar::train {

// What comes before the blocks, one block, or what comes after them.
struct Part {
  // Numbers of elements, in all and of those that the tensor ranks cut.
  struct Count {
    double all = 0, sharded = 0;

    double on_one_of(int tensor_ranks) const { return all - sharded * (1 - 1.0 / tensor_ranks); }
  };
  struct Table {
    const nn::Inventory::Module* module;
    double state_tensors;
  };

  std::vector<const nn::Inventory::Module*> modules;
  Count parameters, state;  // without the tables and the experts
  Count experts, expert_state;
  Count stacked;  // the largest of the experts' stacked weights
  std::vector<Table> tables;
  std::vector<dist::Record> records;  // those that the update rule does not hand on to another
  bool is_block = false;
  size_t kind = 0;  // parts of one kind do the same work
};

// The numbers of parameters that one rank holds before ZeRO, with the tables' padding.
struct RankParameters {
  double all = 0;
  double layer = 0;  // of its largest block
  double table = 0;  // of its largest table of tokens
  double tied = 0;   // of a table that it uses twice, and sums apart for each use
  double head_rows = 0, head_width = 0;
  double state = 0;  // the update rule's state for all of them, in elements

  double stacked = 0;  // of its largest stack of experts' weights

  // Experts that are spread have other replicas, so they count here and not above.
  struct Experts {
    double all = 0, layer = 0, state = 0;

    bool operator==(const Experts&) const = default;
  } experts;

  RankParameters of_experts() const {
    return {.all = experts.all, .layer = experts.layer, .state = experts.state};
  }
  bool operator==(const RankParameters&) const = default;
};

// It points into the inventory.
class ModelParts {
 public:
  ModelParts(const nn::Inventory& model, const optim::UpdateRule& rule);

  const nn::Inventory& model() const { return *model_; }
  const std::vector<Part>& parts() const { return parts_; }
  // Returns the index of one part of each kind.
  const std::vector<size_t>& kinds() const { return kinds_; }
  // Returns the elements of the table that is both the embedding and the head, or 0.
  double tied_elements() const { return tied_elements_; }

  // Returns the stage of each part.
  std::vector<int> place(const nn::Stages& stages) const;
  // Returns what each pipeline rank holds.
  std::vector<RankParameters> held(const nn::Stages& stages, const dist::MeshShape& mesh) const;

 private:
  const nn::Inventory* model_;
  std::vector<Part> parts_;
  std::vector<size_t> kinds_;
  double tied_elements_ = 0;
};

// Returns the rule of the options, or AdamW.
const optim::UpdateRule& rule_of(const EstimateOptions& options);

// Returns the run as the state of spread experts sees it. Its ranks are those that hold the same
// ones.
inline RunOptions among_expert_replicas(const RunOptions& run) {
  RunOptions own{.layout = run.layout, .optimizer = run.optimizer, .dtype = run.dtype};
  own.layout.ranks /= run.layout.mesh.expert;
  own.layout.mesh.shard = run.layout.mesh.expert_shards(run.layout.shards());
  return own;
}

// Returns the stage of ZeRO that has an effect.
inline int zero_stage_of(const Layout& layout) {
  return layout.shards() > 1 ? layout.mesh.zero_stage.value_or(0) : 0;
}

}  // namespace vitpar::train
