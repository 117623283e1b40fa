#pragma once

#include <list>
#include <memory>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/dist/pack.h"

namespace vitpar::dist {

// The weights of one block under ZeRO 3. Each rank of the shard group keeps a part, and they are
// whole only while a `Gathered` lives or backward runs through the block. All those ranks run the
// same blocks in the same order.
//
// A block may also keep its weights whole. It then only tells an optimizer where they are used.
class ShardedWeights {
 public:
  // Takes the first replica's values and frees all but this rank's part. Null if the rank has
  // nobody to share with.
  static std::shared_ptr<ShardedWeights> make(const Tensors& parameters, const Mesh& mesh);
  // A block that stays whole. Such blocks may nest and share weights. Null if the rank has no
  // replica.
  static std::shared_ptr<ShardedWeights> make_whole(const Tensors& parameters, const Mesh& mesh);

  bool is_sharded() const { return !packs_.empty(); }
  const std::vector<std::shared_ptr<Pack>>& packs() const { return packs_; }

  // For ZeRO 1 and 2: an optimizer keeps some of this whole block's weights in `pack`, and leaves
  // the wait for the pack's gathers to the block's next forward.
  void wait_at_use(const std::shared_ptr<Pack>& pack);

  // While one of two neighbours runs, the other is fetched, in forward and in backward.
  static void link(const std::shared_ptr<ShardedWeights>& earlier,
                   const std::shared_ptr<ShardedWeights>& later);

 private:
  friend class Gathered;
  friend class WholeWeights;

  void wait_for_update() const;
  void prefetch();
  void fetch();
  void release();
  static void fetch_for_backward(const std::shared_ptr<ShardedWeights>& block);

  std::vector<std::shared_ptr<Pack>> packs_;
  std::vector<std::weak_ptr<Pack>> updated_;  // see `wait_at_use`
  // Whole blocks that had some of this one's weights first, and are told of their updates.
  std::vector<std::shared_ptr<ShardedWeights>> sharers_;
  std::weak_ptr<ShardedWeights> earlier_, later_;
  int users_ = 0;
  bool serves_backward_ = false;
};

// For a block's forward: makes its weights whole and up to date for as long as it lives. With null
// it does nothing. No view of a weight may be read after that.
class Gathered {
 public:
  explicit Gathered(std::shared_ptr<ShardedWeights> block);
  ~Gathered();
  Gathered(const Gathered&) = delete;
  Gathered& operator=(const Gathered&) = delete;

  // Returns the block's output. When backward comes to that, the weights are gathered again.
  at::Tensor again_in_backward(at::Tensor output) const;

 private:
  std::shared_ptr<ShardedWeights> block_;
};

// To save, load or inspect a model: for as long as this lives, the sharded ones among the
// parameters are ordinary tensors. What is written to them stays, if every rank writes the same.
// All the shard group's ranks make it.
class WholeWeights {
 public:
  explicit WholeWeights(const Tensors& parameters);

 private:
  std::list<Gathered> blocks_;
};

// Whether several tensor ranks each hold the whole parameter.
bool is_shared(const at::Tensor& parameter, const Mesh& mesh);

// Gives every replica of the parameter the first's values.
void take_first_replica(const at::Tensor& parameter, const Mesh& mesh);

}  // namespace vitpar::dist
