// Gathers, prefetches and frees the blocks of ZeRO 3 as forward and backward pass through them.

#include "vitpar/dist/sharded_weights.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "vitpar/dist/parameter.h"

namespace vitpar::dist {

using detail::Gathered;
using detail::set_sharded_weights;
using detail::sharded_weights_of;

bool is_shared(const at::Tensor& parameter, const Mesh& mesh) {
  return mesh.tensor().size() > 1 && !is_cut(placement_of(parameter));
}

bool is_spread_expert(const at::Tensor& parameter, const Mesh& mesh) {
  return mesh.experts().size() > 1 && placement_of(parameter) == Placement::expert;
}

const Group& replicas_of(const at::Tensor& parameter, const Mesh& mesh) {
  return is_shared(parameter, mesh) ? mesh.stage()
                                    : mesh.holders(is_spread_expert(parameter, mesh)).replicas;
}

std::shared_ptr<ShardedWeights> ShardedWeights::make(const Tensors& parameters, const Mesh& mesh) {
  if (mesh.holders().weight_shards.size() == 1 || parameters.empty()) {
    return nullptr;
  }
  const auto block = std::make_shared<ShardedWeights>();
  // The gradients of one pack are summed over the same ranks.
  std::map<std::tuple<bool, at::ScalarType, bool>, Tensors> by_kind;
  for (const auto& parameter : parameters) {
    if (!parameter.defined() || !parameter.is_floating_point()) {
      continue;
    }
    const auto holder = sharded_weights_of(parameter);
    require(holder == nullptr || !holder->is_sharded(), "a weight of shape ", parameter.sizes(),
            " is sharded already; sharded blocks cannot nest or share a weight");
    // Experts that no other rank holds stay as they are.
    const bool spread = is_spread_expert(parameter, mesh);
    if (holder != block && mesh.holders(spread).weight_shards.size() > 1) {
      replicas_of(parameter, mesh).broadcast(parameter, 0).wait();
      set_sharded_weights(parameter, block);
      by_kind[{spread, parameter.scalar_type(), is_shared(parameter, mesh)}].push_back(parameter);
    }
  }
  for (auto& [kind, members] : by_kind) {
    const Group& owners = mesh.holders(std::get<0>(kind)).weight_shards;
    block->packs_.push_back(
        std::make_shared<Pack>(std::move(members), owners, /*keep_whole=*/false));
  }
  return block;
}

std::shared_ptr<ShardedWeights> ShardedWeights::make_whole(const Tensors& parameters,
                                                           const Mesh& mesh) {
  if (mesh.replicas().size() == 1) {
    return nullptr;
  }
  const auto block = std::make_shared<ShardedWeights>();
  for (const auto& parameter : parameters) {
    if (!parameter.defined() || !parameter.is_floating_point()) {
      continue;
    }
    if (const auto holder = sharded_weights_of(parameter); holder == nullptr) {
      set_sharded_weights(parameter, block);
    } else if (holder != block && !holder->is_sharded() &&
               std::ranges::count(block->sharers_, holder) == 0) {
      block->sharers_.push_back(holder);
    }
  }
  return block;
}

void ShardedWeights::wait_at_use(const std::shared_ptr<Pack>& pack) {
  std::erase_if(updated_,
                [&](const auto& known) { return known.expired() || known.lock() == pack; });
  updated_.push_back(pack);
}

void ShardedWeights::wait_for_update() const {
  for (const auto& known : updated_) {
    if (const auto pack = known.lock()) {
      pack->wait();
    }
  }
  for (const auto& sharer : sharers_) {
    sharer->wait_for_update();
  }
}

void ShardedWeights::link(const std::shared_ptr<ShardedWeights>& earlier,
                          const std::shared_ptr<ShardedWeights>& later) {
  earlier->later_ = later;
  later->earlier_ = earlier;
}

void ShardedWeights::prefetch() {
  for (const auto& pack : packs_) {
    pack->gather();
  }
}

void ShardedWeights::fetch() {
  prefetch();
  for (const auto& pack : packs_) {
    pack->wait();
  }
}

void ShardedWeights::release() {
  for (size_t i = 0; users_ == 0 && i < packs_.size(); ++i) {
    packs_[i]->release();
  }
}

// Autograd runs the latest operations first, so it is done with any block that ran after this one.
void ShardedWeights::fetch_for_backward(const std::shared_ptr<ShardedWeights>& block) {
  if (const auto later = block->later_.lock()) {
    later->release();
  }
  block->fetch();
  torch::autograd::Engine::get_default_engine().queue_callback([block] { block->release(); });
  if (const auto earlier = block->earlier_.lock(); earlier && earlier->serves_backward_) {
    earlier->prefetch();
  }
}

Gathered::Gathered(std::shared_ptr<ShardedWeights> block) : block_(std::move(block)) {
  if (block_) {
    block_->wait_for_update();
    block_->fetch();
    // A forward inside backward is a recomputation, which goes no further.
    const auto later = block_->later_.lock();
    if (later && torch::autograd::get_current_graph_task_id() < 0) {
      later->prefetch();
    }
    ++block_->users_;
  }
}

Gathered::~Gathered() {
  if (block_) {
    --block_->users_;
    try {
      block_->release();
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the next gather throws it again
    }
  }
}

WholeWeights::WholeWeights(const Tensors& parameters) {
  for (const auto& parameter : parameters) {
    if (const auto block = parameter.defined() ? sharded_weights_of(parameter) : nullptr;
        block && block->users_ == 0) {
      blocks_.emplace_back(block);
      for (const auto& pack : block->packs_) {
        pack->lend();
      }
    }
  }
}

at::Tensor Gathered::again_in_backward(at::Tensor output) const {
  for (size_t i = 0; block_ && i < block_->packs_.size(); ++i) {
    if (output.is_alias_of(block_->packs_[i]->parameters().front())) {
      output = output.clone();  // such as the rows of a table of positions
    }
  }
  if (block_ && block_->is_sharded() && output.requires_grad() && !output.is_leaf()) {
    block_->serves_backward_ = true;
    // A side loss that the block computed after its output would otherwise go first in backward.
    output.grad_fn()->set_sequence_nr(at::sequence_number::get_and_increment());
    output.register_hook([block = block_](const at::Tensor& /*gradient*/) {
      ShardedWeights::fetch_for_backward(block);
    });
  }
  return output;
}

}  // namespace vitpar::dist
