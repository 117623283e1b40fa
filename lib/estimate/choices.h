#pragma once

// The choices of layout that a run's settings and its model leave open.

#include "vitpar/estimate/search.h"

namespace vitpar::train {

class Choices {
 public:
  // A schedule, with its number of stages and its way to even out the vocabulary's work.
  struct Pipeline {
    Flags flags;
    Layout layout;  // of which only the pipeline's members count
  };
  struct Zero {
    int stage = 0;
    int shard = 0;  // as in `dist::MeshShape`
  };

  // Without `keeps_given`, the degrees, the microbatch, the schedule, recomputation and ZeRO are
  // open even where the user has given them.
  Choices(const config::Settings& settings, const config::Resolved& resolved,
          const nn::Inventory& model, const Hardware& hardware, bool keeps_given);

  // Each list has its plainest choice first.
  std::vector<dist::MeshShape> meshes(int ranks) const;
  std::vector<int64_t> micro_batch_sizes(int64_t data_ranks) const;
  std::vector<nn::Recompute> recomputations() const;
  std::vector<Zero> zeros(const Layout& layout) const;
  std::vector<Pipeline> pipelines(int pipeline_ranks) const;

  int64_t global_batch_size() const { return global_batch_; }
  // Returns the settings' own layout.
  const Layout& given() const { return given_; }
  // Returns the flags that ask for a layout of these choices.
  Flags flags_of(const Layout& layout, const Pipeline& pipeline) const;

 private:
  bool is_given(std::initializer_list<const char*> names) const;
  bool is_kept(std::initializer_list<const char*> names) const {
    return keeps_given_ && is_given(names);
  }
  std::vector<int> degrees(std::initializer_list<const char*> names, int own, int64_t ranks,
                           int64_t most) const;
  std::vector<dist::MeshShape> dense_meshes(int ranks) const;
  std::vector<Flags> schedules(int pipeline_ranks) const;
  std::vector<Flags> balances() const;

  config::Settings settings_;
  Layout given_;
  bool keeps_given_;
  int64_t global_batch_, common_batch_;  // the largest, and the greatest divisor of all
  int64_t ranks_per_node_;

  // What the model allows.
  int64_t tensor_multiple_ = 0;  // which the tensor degree must divide; 0 for any
  int64_t most_tensor_ = 1, most_heads_ = 1, most_ring_ = 1;
  int64_t experts_ = 0;  // which the expert degree must divide; 0 if there are none
  int64_t fewest_tokens_ = 1;
  int64_t layers_ = 0;  // that a pipeline can cut
  bool has_blocks_ = false;
};

}  // namespace vitpar::train
