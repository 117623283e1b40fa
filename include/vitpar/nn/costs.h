#pragma once

// The FLOPs and activation memory of a model's parts under a layout, from its inventory.

#include <algorithm>
#include <vector>

#include "vitpar/nn/inventory.h"
#include "vitpar/nn/stages.h"
#include "vitpar/schedule/vocabulary.h"

namespace vitpar::nn {

// What one sample costs in each part of a model. Times are the FLOPs of matmuls over all the ranks
// that share the work; padding and the masked part of causal attention do not count. Memory is the
// bytes of activations on one rank.
class Costs {
 public:
  explicit Costs(const Inventory& model, at::ScalarType dtype = at::kFloat,
                 const dist::MeshShape& mesh = {})
      : element_(static_cast<double>(c10::elementSize(dtype))),
        mesh_(mesh),
        tokens_(model.tokens),
        sequences_(static_cast<double>(model.sequences)),
        causal_(model.causal) {
    for (const Inventory::Stack& stack : model.stacks) {
      stacks_.push_back({stack, std::vector<Layer>(stack.layers)});
    }
    for (const Inventory::Module& module : model.modules) {
      const Place& place = module.place;
      if (place.kind == Place::layer) {
        Layer& layer = stacks_[place.stack].layers[place.index];
        add(layer.costs, of(module));
        layer.working = std::max(layer.working, bytes(module.cost.working, module));
        layer.input =
            bytes({.residual = static_cast<double>(model.stacks[place.stack].hidden)}, module);
      } else {
        add(place.kind == Place::first_stage ? first_ : last_, of(module));
      }
      flops_ += total(of(module));
    }
  }

  static double total(const schedule::StageCosts& part) {
    return part.forward + part.backward + part.weight;
  }

  // Returns the FLOPs of forward and backward, without recomputation.
  double training_flops() const { return flops_; }

  // Returns the costs of one module.
  schedule::StageCosts of(const Inventory::Module& module) const {
    const Cost& cost = module.cost;
    const auto tokens = static_cast<double>(module.tokens.value_or(tokens_));
    const double matmul = 2 * sequences_ * tokens * cost.matmul;
    const double attention = 4 * sequences_ * cost.scores(tokens, causal_) * cost.attention;
    const Channels traded{.sharded = mesh_.ulysses > 1 ? cost.attention : 0};  // a second output
    return {matmul + attention, (module.input_needs_gradient ? matmul : 0) + 2 * attention, matmul,
            bytes(cost.saved, module) + bytes(traded, module),
            bytes(cost.saved_for_weights, module)};
  }

  // Returns the work before and after the blocks, in layers, for `schedule::distribute_layers`.
  schedule::LayerBalance balance() const {
    double layer = 0;
    for (const Stack& stack : stacks_) {
      layer += stack.shape.chain.before == 0 ? total(stack.scheduled(0)) : 0;
    }
    return layer > 0 ? schedule::LayerBalance{total(first_) / layer, total(last_) / layer}
                     : schedule::LayerBalance{};
  }

  // Returns the costs for the planner. With a vocabulary variant, all pipeline ranks share the
  // head.
  schedule::Costs by_stage(const Stages& stages,
                           schedule::Vocabulary variant = schedule::Vocabulary::none) const {
    schedule::Costs costs{{stages.ranks.size(), kFree}};
    for (const Stack& stack : stacks_) {
      size_t next = 0;
      for (size_t stage = 0;
           const int64_t count : stages.layers_of(stack.shape.layers, stack.shape.chain)) {
        for (int64_t i = 0; i < count; ++i) {
          add(costs.stages[stage], stack.scheduled(next++));
        }
        ++stage;
      }
    }
    add(costs.stages.front(), first_);
    if (variant == schedule::Vocabulary::none) {
      add(costs.stages.back(), last_);
    } else {
      const int ranks = std::ranges::max(stages.ranks) + 1;
      const double early = variant == schedule::Vocabulary::one_barrier ? last_.backward : 0;
      costs.vocabulary = {.softmax = (last_.forward + early) / ranks,
                          .table = (last_.backward - early + last_.weight) / ranks,
                          .held = last_.held_for_weight / ranks};
    }
    return costs;
  }

  // Returns the most bytes that a block's backward needs for a while, recomputation included.
  double working_bytes() const {
    double most = 0;
    for (const Stack& stack : stacks_) {
      for (const Layer& layer : stack.layers) {
        most = std::max(
            most, layer.working + (stack.shape.recomputes ? layer.costs.held_for_backward : 0));
      }
    }
    return most;
  }

 private:
  static constexpr schedule::StageCosts kFree{0, 0, 0, 0, 0};

  struct Layer {
    schedule::StageCosts costs = kFree;
    double working = 0;
    double input = 0;
  };

  struct Stack {
    Inventory::Stack shape;
    std::vector<Layer> layers;

    // A recomputed block keeps only its input, and its backward pass repeats its forward pass.
    schedule::StageCosts scheduled(size_t index) const {
      auto costs = layers[index].costs;
      if (shape.recomputes) {
        costs.backward += costs.forward;
        costs.held_for_backward = layers[index].input;
      }
      return costs;
    }
  };

  static void add(schedule::StageCosts& sum, const schedule::StageCosts& part) {
    sum = {sum.forward + part.forward, sum.backward + part.backward, sum.weight + part.weight,
           sum.held_for_backward + part.held_for_backward,
           sum.held_for_weight + part.held_for_weight};
  }

  double bytes(const Channels& channels, const Inventory::Module& module) const {
    const auto tokens = static_cast<double>(module.tokens.value_or(tokens_));
    return element_ * sequences_ * tokens / mesh_.ring / mesh_.ulysses *
           (channels.whole + channels.sharded / mesh_.tensor +
            channels.residual / (mesh_.sequence_parallel ? mesh_.tensor : 1));
  }

  double element_;  // the bytes of one number
  dist::MeshShape mesh_;
  int64_t tokens_;
  double sequences_;
  bool causal_;
  schedule::StageCosts first_ = kFree, last_ = kFree;
  std::vector<Stack> stacks_;
  double flops_ = 0;
};

}  // namespace vitpar::nn
