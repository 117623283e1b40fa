#pragma once

// Turns resolved settings into the options of the models.

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "vitpar/config/patterns.h"
#include "vitpar/config/resolve.h"
#include "vitpar/config/tasks.h"
#include "vitpar/models/gpt.h"
#include "vitpar/models/mae.h"
#include "vitpar/models/vit.h"

namespace vitpar::train {

inline ops::RopeScaling rope_scaling(const config::Settings& settings) {
  if (settings.position_embedding_type == "yarn") {
    return {.kind = ops::RopeScaling::yarn,
            .factor = settings.rotary_scaling_factor,
            .original_context = settings.yarn_original_max_position_embeddings,
            .slow_turns = settings.yarn_beta_slow,
            .fast_turns = settings.yarn_beta_fast,
            .rounds_ramp = !settings.no_yarn_correction_range_round_to_int,
            .magnitude = settings.yarn_attention_factor.value_or(
                1 + 0.1 * std::log(settings.rotary_scaling_factor))};
  }
  if (settings.use_rope_scaling) {
    return {.kind = ops::RopeScaling::llama3,
            .factor = settings.rope_scaling_factor,
            .original_context = settings.rope_original_max_position_embeddings,
            .slow_turns = settings.rope_low_freq_factor,
            .fast_turns = settings.rope_high_freq_factor};
  }
  return {.factor = settings.rotary_seq_len_interpolation_factor.value_or(1)};
}

inline nn::ExpertOptions expert_options(const config::Settings& settings) {
  const config::Settings& s = settings;
  ops::Scores scores =
      s.moe_router_pre_softmax ? ops::Scores::softmax_of_all : ops::Scores::softmax;
  scores = s.moe_router_score_function == "sigmoid" ? ops::Scores::sigmoid : scores;
  return {.count = s.num_experts,
          .router = {.top_k = s.moe_router_topk,
                     .scores = scores,
                     .scaling = s.moe_router_topk_scaling_factor,
                     .balance_loss =
                         s.moe_router_load_balancing_type == "none" ? 0 : s.moe_aux_loss_coeff,
                     .z_loss = s.moe_z_loss_coeff,
                     .bias_update_rate = s.moe_router_enable_expert_bias
                                             ? std::optional(s.moe_router_bias_update_rate)
                                             : std::nullopt},
          .ffn_hidden = s.moe_ffn_hidden_size,
          .shared_hidden = s.moe_shared_expert_intermediate_size.value_or(0),
          .layers = s.moe_layer_freq == "1" ? std::vector<bool>() : config::expert_layers(s)};
}

// Returns what --num-layers, --hidden-size and the other flags of a transformer describe.
inline nn::TransformerOptions transformer_options(const config::Settings& settings) {
  const std::map<std::string, nn::Activation> activations{
      {"gelu", nn::Activation::gelu},
      {"gelu-tanh", nn::Activation::gelu_tanh},
      {"relu", nn::Activation::relu},
      {"squared-relu", nn::Activation::squared_relu}};
  const std::map<std::string, nn::Positions> positions{{"learned_absolute", nn::Positions::learned},
                                                       {"sinusoidal", nn::Positions::sinusoidal},
                                                       {"sincos", nn::Positions::sincos},
                                                       {"rope", nn::Positions::rotary},
                                                       {"yarn", nn::Positions::rotary}};
  const config::Resolved sizes = config::derive(settings, 1);
  const std::vector<bool> all_layers;  // however many a program makes of them
  const bool rms = settings.normalization == "RMSNorm";
  return {
      .layers = settings.num_layers.value_or(0),
      .hidden = settings.hidden_size.value_or(0),
      .heads = settings.num_attention_heads.value_or(0),
      .query_groups = sizes.num_query_groups,
      .head_size = settings.kv_channels,
      .ffn_hidden = sizes.ffn_hidden_size,
      .activation = settings.swiglu ? nn::Activation::swiglu : activations.at(settings.activation),
      .norm = {.kind = rms ? nn::Normalization::rms : nn::Normalization::layer,
               .epsilon = settings.norm_epsilon,
               .bias = !settings.disable_bias_norm},
      .qk_norm = settings.qk_layernorm,
      .attention_bias = !settings.disable_bias_linear && !settings.disable_bias_attention,
      .qkv_bias = settings.add_qkv_bias,
      .mlp_bias = !settings.disable_bias_linear && !settings.disable_bias_mlp,
      .parallel_residual = settings.parallel_residual,
      .positions = positions.at(settings.position_embedding_type),
      .rotary_percent = settings.rotary_percent,
      .rotary_base = settings.rotary_base,
      .rope_scaling = rope_scaling(settings),
      .rotated_layers = settings.no_rope_freq ? config::rotated_layers(settings) : all_layers,
      .window = config::window_of(settings),
      .windowed_layers =
          settings.window_attn_skip_freq ? config::windowed_layers(settings) : all_layers,
      .embedding_dropout = sizes.embedding_dropout,
      .hidden_dropout = settings.hidden_dropout,
      .attention_dropout = settings.attention_dropout,
      .init_std = settings.init_method_std,
      .output_init_std = settings.output_init_std,
      .layer_scale = settings.layer_scale,
      .drop_path = settings.drop_path_rate,
      .experts = expert_options(settings)};
}

// From here on, the settings must hold the sizes that the data decide.
inline models::GptOptions gpt_options(const config::Settings& settings) {
  return {.transformer = transformer_options(settings),
          .vocab_size = settings.vocab_size.value_or(0),
          .max_positions = config::derive(settings, 1).max_position_embeddings,
          .tied = !settings.untie_embeddings_and_output_weights,
          .vocab_row_multiple = settings.make_vocab_size_divisible_by,
          .label_smoothing = settings.label_smoothing,
          .z_loss = settings.z_loss_coeff};
}

inline PatchGrid patch_grid(const config::Settings& settings) {
  std::vector<int64_t> extent;
  for (const auto& side : {settings.img_d, settings.img_h, settings.img_w}) {
    if (side) {
      extent.push_back(*side);
    }
  }
  return {extent, settings.patch_dim};
}

inline models::VitOptions vit_options(const config::Settings& settings) {
  const std::map<std::string, nn::Pooling> poolings{{"cls", nn::Pooling::class_token},
                                                    {"mean", nn::Pooling::mean},
                                                    {"cls-mean", nn::Pooling::class_and_mean}};
  const int64_t outputs = config::head_outputs(settings);
  const bool is_dense = config::predicts_pixels(settings);
  const PatchGrid grid = patch_grid(settings);
  models::VitOptions options{.transformer = transformer_options(settings),
                             .patches = 1,
                             .patch_elements = settings.num_channels.value_or(0),
                             .classes = is_dense ? 0 : outputs,
                             .pooling = poolings.at(settings.pooling),
                             .tanh_head = settings.head_type == "tanh",
                             .label_smoothing = settings.label_smoothing,
                             .grid = grid.counts(),
                             .patch_outputs = is_dense ? outputs : 0};
  options.transformer.rotary_base = settings.axial_rope_base;
  const auto multiply = [](int64_t& size, int64_t by) {
    require(size <= INT32_MAX / by,
            "the images are too large: the patches, and the values in each, may be at most ",
            INT32_MAX);
    size *= by;
  };
  for (size_t axis = 0; axis < grid.patch.size(); ++axis) {
    multiply(options.patches, options.grid[axis]);
    multiply(options.patch_elements, grid.patch[axis]);
    multiply(options.patch_outputs, grid.patch[axis]);
  }
  return options;
}

// The decoder is the encoder's kind of transformer, in its own sizes, and with neither stochastic
// depth nor experts.
inline models::MaeOptions mae_options(const config::Settings& settings) {
  models::MaeOptions options{.encoder = vit_options(settings), .mask_ratio = settings.mask_ratio};
  auto& decoder = options.decoder = options.encoder.transformer;
  decoder.layers = settings.decoder_num_layers;
  decoder.hidden = settings.decoder_hidden_size;
  decoder.heads = settings.decoder_num_attention_heads;
  decoder.ffn_hidden = settings.decoder_ffn_hidden_size;
  decoder.query_groups = decoder.head_size = std::nullopt;
  decoder.drop_path = 0;
  decoder.experts = {};
  return options;
}

}  // namespace vitpar::train
