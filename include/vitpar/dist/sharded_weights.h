#pragma once

// ZeRO 3: blocks of weights that are whole only while they are in use.

#include <list>
#include <memory>
#include <type_traits>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/dist/pack.h"

namespace vitpar::dist {

namespace detail {
class Gathered;
}

// The weights of one block under ZeRO 3. Each rank of the shard group keeps a shard of them. They
// are whole only within `with_weights`, and while backward runs through the block. All ranks of
// the group must run the same blocks in the same order.
//
// A block may also keep its weights whole. It then only tells an optimizer where they are used.
class ShardedWeights {
 public:
  // Takes the first replica's values and frees all but this rank's shard. Returns null if the rank
  // has nobody to share with.
  static std::shared_ptr<ShardedWeights> make(const Tensors& parameters, const Mesh& mesh);
  // Returns a block that stays whole, or null if the rank has no replica. Such blocks may nest and
  // share weights.
  static std::shared_ptr<ShardedWeights> make_whole(const Tensors& parameters, const Mesh& mesh);

  bool is_sharded() const { return !packs_.empty(); }
  const std::vector<std::shared_ptr<Pack>>& packs() const { return packs_; }

  // For ZeRO 1 and 2: an optimizer keeps some of this whole block's weights in `pack`, and leaves
  // the wait for the pack's all-gather to the block's next forward.
  void wait_at_use(const std::shared_ptr<Pack>& pack);

  // While one of two linked blocks runs, the other is fetched, in forward and in backward.
  static void link(const std::shared_ptr<ShardedWeights>& earlier,
                   const std::shared_ptr<ShardedWeights>& later);

 private:
  friend class detail::Gathered;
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

namespace detail {

// Keeps a block's weights whole and up to date for as long as it lives. With null it does nothing.
class Gathered {
 public:
  explicit Gathered(std::shared_ptr<ShardedWeights> block);
  ~Gathered();
  Gathered(const Gathered&) = delete;
  Gathered& operator=(const Gathered&) = delete;

  // Returns an output of the block. When backward reaches it, the weights are gathered again.
  at::Tensor again_in_backward(at::Tensor output) const;

 private:
  std::shared_ptr<ShardedWeights> block_;
};

}  // namespace detail

// When a function reads its block's weights. An embedding lookup needs none in backward.
enum class Reads : uint8_t { in_both_passes, in_forward };

// Returns `forward()`, which runs while the block's weights are whole. If `block` is null, this is
// a plain call. Backward gathers the weights again when it reaches the result, which is one tensor
// or several. Any other use of a sharded weight throws.
template <Reads reads = Reads::in_both_passes, typename Forward>
auto with_weights(const std::shared_ptr<ShardedWeights>& block, const Forward& forward) {
  const detail::Gathered weights(block);
  auto result = forward();
  if constexpr (reads == Reads::in_both_passes && std::is_same_v<decltype(result), Tensors>) {
    for (at::Tensor& output : result) {
      output = weights.again_in_backward(output);
    }
  } else if constexpr (reads == Reads::in_both_passes) {
    result = weights.again_in_backward(result);
  }
  return result;
}

// To read or write a model's weights: for as long as this lives, the sharded ones among the
// parameters are ordinary tensors. What is written to them stays, if every rank writes the same.
// All ranks of the shard group must make it.
class WholeWeights {
 public:
  explicit WholeWeights(const Tensors& parameters);

 private:
  std::list<detail::Gathered> blocks_;
};

// Returns whether several tensor ranks each hold the whole parameter.
bool is_shared(const at::Tensor& parameter, const Mesh& mesh);
// Returns whether the parameter belongs to experts that several ranks share out.
bool is_spread_expert(const at::Tensor& parameter, const Mesh& mesh);
// Returns the ranks that hold the same elements of the parameter, before ZeRO.
const Group& replicas_of(const at::Tensor& parameter, const Mesh& mesh);

}  // namespace vitpar::dist
