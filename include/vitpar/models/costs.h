#pragma once

#include <vector>

#include "vitpar/models/gpt.h"
#include "vitpar/models/vit.h"
#include "vitpar/schedule/vocabulary.h"

namespace vitpar::models {

// What one sample costs in each part of a model. Times are the FLOPs of matrix products, over all
// the ranks that share the work; masked halves of causal attention and padding do not count. Memory
// is the bytes of activations on one rank.
struct Costs {
  schedule::StageCosts embedding, layer, head;
  int64_t layers = 0;
  bool recomputes = false;  // whether B repeats each layer's F

  static double total(const schedule::StageCosts& part) {
    return part.forward + part.backward + part.weight;
  }

  // Forward and backward, without recomputation.
  double training_flops() const {
    return total(embedding) + static_cast<double>(layers) * total(layer) + total(head);
  }

  // The work of the two ends, for `schedule::distribute_layers`.
  schedule::LayerBalance balance() const {
    const double unit = total(layer) + (recomputes ? layer.forward : 0);
    return {total(embedding) / unit, total(head) / unit};
  }

  // For the planner. With a vocabulary variant, the `ranks` pipeline ranks share the head.
  schedule::Costs by_stage(const std::vector<int64_t>& counts,
                           schedule::Vocabulary variant = schedule::Vocabulary::none,
                           int ranks = 1) const {
    schedule::Costs costs{{counts.size(), {0, 0, 0, 0, 0}}};
    const auto add = [](schedule::StageCosts& sum, const schedule::StageCosts& part, double times) {
      sum.forward += times * part.forward;
      sum.backward += times * part.backward;
      sum.weight += times * part.weight;
      sum.held_for_backward += times * part.held_for_backward;
      sum.held_for_weight += times * part.held_for_weight;
    };
    auto each = layer;
    each.backward += recomputes ? layer.forward : 0;
    for (size_t stage = 0; stage < counts.size(); ++stage) {
      add(costs.stages[stage], each, static_cast<double>(counts[stage]));
    }
    add(costs.stages.front(), embedding, 1);
    if (variant == schedule::Vocabulary::none) {
      add(costs.stages.back(), head, 1);
    } else {
      const double early = variant == schedule::Vocabulary::one_barrier ? head.backward : 0;
      costs.vocabulary = {.softmax = (head.forward + early) / ranks,
                          .table = (head.backward - early + head.weight) / ranks,
                          .held = head.held_for_weight / ranks};
    }
    return costs;
  }
};

// How ranks share a sample's activations.
struct Sharing {
  at::ScalarType dtype = at::kFloat;
  dist::MeshShape shape;
};

namespace detail {

// A sample's tokens, and the bytes that a rank spends on one channel of them.
struct Channel {
  double tokens = 0;
  double element = 0;   // the bytes of one number
  double whole = 0;     // with all the rank's tokens
  double residual = 0;  // in the residual stream
  double cut = 0;       // where the tensor ranks share the channels

  Channel(int64_t count, const Sharing& sharing)
      : tokens(static_cast<double>(count)),
        element(static_cast<double>(c10::elementSize(sharing.dtype))),
        whole(element * tokens / sharing.shape.ring / sharing.shape.ulysses),
        residual(whole / (sharing.shape.sequence_parallel ? sharing.shape.tensor : 1)),
        cut(whole / sharing.shape.tensor) {}
};

inline double layer_activations(const nn::TransformerOptions& options, const Channel& channel,
                                bool ulysses) {
  const auto hidden = static_cast<double>(options.hidden);
  if (options.recompute == nn::Recompute::full) {
    return hidden * channel.residual;
  }
  const auto keys = static_cast<double>(options.key_heads() * options.head_dim());
  const bool keeps_all = options.recompute == nn::Recompute::none;
  const double norms = (options.parallel_residual ? 1 : 2) + (keeps_all ? 2 : 0);
  const double attention = 2 * hidden + 2 * keys + (ulysses ? hidden : 0) +
                           (options.positions == nn::Positions::rotary ? hidden + keys : 0);
  const double before_down = options.activation == nn::Activation::swiglu ? 2 : 1;
  const double mlp =
      before_down + (keeps_all && options.activation != nn::Activation::relu ? 1 : 0);
  return norms * hidden * channel.residual +
         (attention + mlp * static_cast<double>(options.ffn_width())) * channel.cut;
}

inline Costs transformer_costs(const nn::TransformerOptions& options, const Channel& channel,
                               bool causal, const Sharing& sharing) {
  const int64_t mlp_matrices = options.activation == nn::Activation::swiglu ? 3 : 2;
  const auto hidden = static_cast<double>(options.hidden);
  // The other side of each matrix from the residual stream.
  const auto inner =
      static_cast<double>(2 * options.hidden + 2 * options.key_heads() * options.head_dim() +
                          mlp_matrices * options.ffn_width());
  const double products = 2 * channel.tokens * hidden * inner;
  const double attention = (causal ? 2 : 4) * channel.tokens * channel.tokens * hidden;
  // W keeps each linear layer's input and its output's gradient.
  return {.layer = {products + attention, products + 2 * attention, products,
                    layer_activations(options, channel, sharing.shape.ulysses > 1),
                    4 * hidden * channel.whole + inner * channel.cut},
          .layers = options.layers,
          .recomputes = options.recompute == nn::Recompute::full};
}

}  // namespace detail

inline Costs costs_of(const GptOptions& options, int64_t tokens, const Sharing& sharing = {}) {
  const detail::Channel channel(tokens, sharing);
  Costs costs = detail::transformer_costs(options.transformer, channel, true, sharing);
  const auto hidden = static_cast<double>(options.transformer.hidden);
  const auto vocabulary = static_cast<double>(options.vocab_size);
  const double product = 2 * channel.tokens * hidden * vocabulary;
  const double logits = vocabulary * channel.cut;
  costs.embedding = {0, 0, 0, 0, 0};
  costs.head = {product, product, product, 2 * hidden * channel.residual + logits,
                hidden * channel.whole + logits};
  return costs;
}

inline Costs costs_of(const VitOptions& options, const Sharing& sharing = {}) {
  const detail::Channel channel(options.tokens(), sharing);
  Costs costs = detail::transformer_costs(options.transformer, channel, false, sharing);
  const auto hidden = static_cast<double>(options.transformer.hidden);
  const auto elements = static_cast<double>(options.patch_elements);
  const double projection = 2 * static_cast<double>(options.patches) * elements * hidden;
  const double head =
      2 * hidden * (static_cast<double>(options.classes) + (options.tanh_head ? hidden : 0));
  // The patches need no gradient.
  costs.embedding = {projection, 0, projection, elements * channel.residual,
                     (elements + hidden) * channel.residual};
  costs.head = {head, head, head, hidden * channel.residual, 0};
  return costs;
}

}  // namespace vitpar::models
