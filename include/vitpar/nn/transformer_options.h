#pragma once

// The sizes and choices that describe a transformer.

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "vitpar/core/error.h"
#include "vitpar/nn/linear.h"
#include "vitpar/nn/norm.h"
#include "vitpar/ops/activation.h"
#include "vitpar/ops/positions.h"
#include "vitpar/ops/routing.h"

namespace vitpar::nn {

using ops::Activation;
// `sincos` needs a grid of patches. With a grid, `rotary` turns along each of its axes.
enum class Positions : uint8_t { learned, sinusoidal, rotary, sincos };

class Block;
struct TransformerOptions;

// Builds one block. `scope.place.index` is the block's number. See `block_of`.
using BlockFactory =
    std::function<std::shared_ptr<Block>(const Scope& scope, const TransformerOptions&)>;

// A mixture of experts in place of a block's MLP. Each expert is an MLP of the transformer's kind.
struct ExpertOptions {
  int64_t count = 1;  // 1 stands for the usual MLP
  ops::RouterOptions router;
  std::optional<int64_t> ffn_hidden;  // of each expert; default: the usual MLP's
  int64_t shared_hidden = 0;          // the width of an MLP that all tokens go through; 0 for none
  std::vector<bool> layers;           // whether each layer has experts; default: all have
};

// The defaults are GPT-2's, except that GELU is exact and dropout is off.
struct TransformerOptions {
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  std::optional<int64_t> query_groups;  // key and value heads; default: `heads`
  std::optional<int64_t> head_size;     // default: hidden / heads
  std::optional<int64_t> ffn_hidden;    // default: 4 x hidden
  Activation activation = Activation::gelu;
  NormOptions norm;
  bool qk_norm = false;  // whether each head of the queries and keys gets such a norm too
  bool attention_bias = true;
  bool qkv_bias = false;  // whether Q, K and V have a bias even without `attention_bias`
  bool mlp_bias = true;
  bool parallel_residual = false;  // x + attention(x) + mlp(x), as in GPT-NeoX
  Positions positions = Positions::learned;
  double rotary_percent = 1;  // the share of each head that is rotated
  double rotary_base = 10000;
  ops::RopeScaling rope_scaling;
  std::vector<bool> rotated_layers;   // whether each layer is rotated; default: all are
  std::optional<int64_t> window;      // the keys that a query sees, itself included; default: all
  std::vector<bool> windowed_layers;  // whether each layer has that window; default: all have
  double embedding_dropout = 0;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  double init_std = 0.02;
  // The initial standard deviation of attention's and the MLP's output projections. Default:
  // `init_std` / sqrt(2 x layers).
  std::optional<double> output_init_std;
  Recompute recompute = Recompute::none;  // at least this, and more if the scope asks for it
  BlockFactory block;                     // default: `PreNormBlock`
  std::optional<double> layer_scale;      // the initial value of a vector that scales each branch
  double drop_path = 0;                   // how often a sample skips a branch of the last block
  ops::TokenGrid grid;                    // for positions along several axes; a `Vit` sets it
  Chain chain;                            // the blocks of other transformers around this one's
  ExpertOptions experts;

  int64_t head_dim() const { return head_size.value_or(hidden / heads); }
  int64_t key_heads() const { return query_groups.value_or(heads); }
  int64_t ffn_width() const { return ffn_hidden.value_or(4 * hidden); }
  int64_t rotary_channels() const {
    return static_cast<int64_t>(static_cast<double>(head_dim()) * rotary_percent);
  }

  bool is_rotated(int64_t layer) const {
    return rotated_layers.empty() || rotated_layers.at(layer);
  }
  std::optional<int64_t> window_of(int64_t layer) const {
    return windowed_layers.empty() || windowed_layers.at(layer) ? window : std::nullopt;
  }

  bool has_experts(int64_t layer) const {
    return experts.count > 1 && (experts.layers.empty() || experts.layers.at(layer));
  }

  double drop_path_of(int64_t layer) const {
    return layers > 1 ? drop_path * static_cast<double>(layer) / static_cast<double>(layers - 1)
                      : 0;
  }

  // The options of a layer that reads the residual stream, and of one that writes to it.
  LinearOptions input_linear(bool bias) const { return {ops::Parallel::column, bias, init_std}; }
  LinearOptions output_linear(bool bias) const {
    return {.parallel = ops::Parallel::row,
            .bias = bias,
            .init_std = output_init_std.value_or(init_std / std::sqrt(2 * layers)),
            .bias_apart = true};
  }

  const TransformerOptions& checked() const {
    require(layers > 0 && hidden > 0 && heads > 0 && key_heads() > 0 && ffn_width() > 0,
            "a transformer needs positive sizes; got ", layers, " layers, width ", hidden, ", ",
            heads, " heads, ", key_heads(), " query groups and MLP width ", ffn_width());
    require(head_size || hidden % heads == 0, heads, " heads do not divide the width ", hidden,
            "; give a `head_size`");
    require(head_dim() > 0, "a head needs a positive size; got ", head_dim());
    for (const auto* marks : {&rotated_layers, &windowed_layers, &experts.layers}) {
      require(marks->empty() || std::ssize(*marks) == layers, "a transformer of ", layers,
              " layers got `rotated_layers`, `windowed_layers` or `experts.layers` of length ",
              marks->size());
    }
    require(drop_path >= 0 && drop_path < 1, "the rate of stochastic depth is ", drop_path,
            "; it must be at least 0 and below 1");
    require(heads % key_heads() == 0, key_heads(), " query groups do not divide ", heads, " heads");
    require(
        positions != Positions::rotary || (rotary_channels() > 0 && rotary_channels() % 2 == 0 &&
                                           rotary_channels() <= head_dim()),
        "rotary positions turn pairs of channels, but ", rotary_percent, " of a head of ",
        head_dim(), " is ", rotary_channels(), "; choose a share that gives an even number");
    return *this;
  }
};

}  // namespace vitpar::nn
