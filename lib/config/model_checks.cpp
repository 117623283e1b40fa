// The validation rules for a model's sizes.

#include <fmt/format.h>

#include <array>
#include <vector>

#include "rule.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

void heads_divide_hidden_size(Check& c) {
  const auto hidden = c.settings.hidden_size;
  const auto heads = c.settings.num_attention_heads;
  if (hidden && heads && !c.settings.kv_channels && *hidden % *heads != 0) {
    c.fail("{} is not a multiple of {}; {}", c.flag("hidden-size"), c.flag("num-attention-heads"),
           nearest_multiples(*hidden, *heads));
  }
  const Settings& s = c.settings;
  if (s.task == "mae" && s.decoder_hidden_size % s.decoder_num_attention_heads != 0) {
    c.fail("{} is not a multiple of {}; {}", c.flag("decoder-hidden-size"),
           c.flag("decoder-num-attention-heads"),
           nearest_multiples(s.decoder_hidden_size, s.decoder_num_attention_heads));
  }
}

void query_groups_divide_heads(Check& c) {
  const auto heads = c.settings.num_attention_heads;
  if (heads && *heads % c.resolved.num_query_groups != 0) {
    c.fail("{} does not divide {}; those that do are {}", c.flag("num-query-groups"),
           c.flag("num-attention-heads"), divisors_of(*heads));
  }
}

void positions_cover_sequence(Check& c) {
  const int64_t positions = c.resolved.max_position_embeddings;
  const int64_t tokens = c.settings.seq_length.value_or(0);
  if (positions >= tokens) {
    return;
  }
  const bool has_stored_table = is_from_checkpoint(c.settings, "max-position-embeddings") &&
                                c.settings.position_embedding_type == "learned_absolute";
  c.fail("{} is below {}; {}", c.flag("max-position-embeddings"), c.flag("seq-length"),
         has_stored_table
             ? fmt::format("the model has no more positions, so give at most --seq-length {}",
                           positions)
             : fmt::format("give --max-position-embeddings {}{}", tokens,
                           c.or_drop("max-position-embeddings")));
}

void positions_suit_the_model(Check& c) {
  const bool is_vit = c.settings.program == Program::vit;
  if (is_vit && c.settings.position_embedding_type == "yarn") {
    c.fail("{} stretches a row of tokens, which a ViT's patches are not; use rope",
           c.flag("position-embedding-type"));
  } else if (!is_vit && c.settings.position_embedding_type == "sincos") {
    c.fail("{} needs a ViT's grid of patches; use sinusoidal", c.flag("position-embedding-type"));
  }
}

// The data may still bring a third axis, which the model then checks.
void axes_have_their_channels(Check& c) {
  const Settings& s = c.settings;
  if (s.program != Program::vit || !s.hidden_size || !s.num_attention_heads) {
    return;
  }
  const int64_t axes = s.img_d || s.patch_dim.size() == 3 ? 3 : 2;
  const auto check_sizes = [&](std::string_view width_flag, int64_t width, std::string_view whose,
                               int64_t head) {
    if (s.position_embedding_type == "sincos" && width < 2 * axes) {
      c.fail("sincos needs 2 channels for each of {} axes, but has {}; give at least {}", axes,
             c.flag(width_flag), 2 * axes);
    } else if (s.position_embedding_type == "rope" && (head < 2 * axes || head % 2 != 0)) {
      c.fail(
          "rope rotates pairs along each of {} axes, but {} has {} channels; choose sizes that "
          "give "
          "it an even number, at least {}",
          axes, whose, head, 2 * axes);
    }
  };
  check_sizes("hidden-size", *s.hidden_size, "a head", head_size(s));
  if (s.task == "mae") {
    check_sizes("decoder-hidden-size", s.decoder_hidden_size, "a head of the decoder",
                s.decoder_hidden_size / s.decoder_num_attention_heads);
  }
}

void patches_have_a_side_per_axis(Check& c) {
  const size_t sides = c.settings.patch_dim.size();
  if (sides == 0 || sides > 3) {
    c.fail("{} has {} sides; give one for all axes, or (depth,) height and width",
           c.flag("patch-dim"), sides);
  } else if (sides == 2 && c.settings.img_d) {
    c.fail("{} has 2 sides, but {} makes 3 axes; give one side, or depth, height and width",
           c.flag("patch-dim"), c.flag("img-d"));
  }
}

void rotary_options_have_rope(Check& c) {
  for (const std::string_view name :
       {"rotary-percent", "rotary-base", "no-rope-freq", "rotary-seq-len-interpolation-factor",
        "use-rope-scaling", "axial-rope-base"}) {
    if (!has_rope(c.settings) && c.is_changed(name)) {
      const bool is_fixed = is_from_checkpoint(c.settings, "position-embedding-type");
      c.fail("{} cannot take effect with {}; {}{}", c.flag(name), c.flag("position-embedding-type"),
             is_fixed ? "" : "use rope, or ", way_to_drop(c.settings, name));
    }
  }
}

void details_have_their_feature(Check& c) {
  struct Feature {
    bool is_on;
    std::string_view flag;
    std::vector<std::string_view> details;
  };
  const Settings& s = c.settings;
  const std::array<Feature, 5> features{
      {{s.use_rope_scaling,
        "--use-rope-scaling",
        {"rope-scaling-factor", "rope-original-max-position-embeddings", "rope-low-freq-factor",
         "rope-high-freq-factor"}},
       {s.position_embedding_type == "yarn",
        "--position-embedding-type yarn",
        {"rotary-scaling-factor", "yarn-original-max-position-embeddings", "yarn-beta-slow",
         "yarn-beta-fast", "yarn-attention-factor", "no-yarn-correction-range-round-to-int"}},
       {s.window_size.has_value(), "--window-size", {"window-attn-skip-freq"}},
       {s.num_experts > 1,
        "--num-experts",
        {"moe-router-topk", "moe-ffn-hidden-size", "moe-layer-freq",
         "moe-shared-expert-intermediate-size", "moe-router-score-function",
         "moe-router-pre-softmax", "moe-router-topk-scaling-factor",
         "moe-router-enable-expert-bias"}},
       {s.moe_router_enable_expert_bias,
        "--moe-router-enable-expert-bias",
        {"moe-router-bias-update-rate"}}}};
  for (const Feature& feature : features) {
    for (const std::string_view name : feature.details) {
      if (!feature.is_on && c.is_changed(name)) {
        c.fail("{} cannot take effect without {}; give that{}", c.flag(name), feature.flag,
               c.or_drop(name));
      }
    }
  }
}

void rope_has_one_scaling(Check& c) {
  const Settings& s = c.settings;
  std::vector<std::string_view> chosen;
  for (const auto& [name, is_on] :
       {std::pair{"position-embedding-type", s.position_embedding_type == "yarn"},
        {"use-rope-scaling", s.use_rope_scaling},
        {"rotary-seq-len-interpolation-factor",
         s.rotary_seq_len_interpolation_factor.value_or(1) != 1}}) {
    if (is_on) {
      chosen.emplace_back(name);
    }
  }
  if (chosen.size() > 1) {
    c.fail("{} and {} both scale rope; {}", c.flag(chosen[0]), c.flag(chosen[1]),
           c.way_to_keep_one(chosen));
  }
}

void rope_ramp_rises(Check& c) {
  const Settings& s = c.settings;
  if (s.use_rope_scaling && s.rope_low_freq_factor >= s.rope_high_freq_factor) {
    c.fail("{} is not below {}; give a lower --rope-low-freq-factor",
           c.flag("rope-low-freq-factor"), c.flag("rope-high-freq-factor"));
  }
  if (s.position_embedding_type == "yarn" && s.yarn_beta_slow > s.yarn_beta_fast) {
    c.fail("{} is above {}; give a lower --yarn-beta-slow", c.flag("yarn-beta-slow"),
           c.flag("yarn-beta-fast"));
  }
}

void patterns_are_readable(Check& c) {
  collect_problem(c.problems, [&] { window_of(c.settings); });
  collect_problem(c.problems, [&] { windowed_layers(c.settings); });
  collect_problem(c.problems, [&] { rotated_layers(c.settings); });
}

void rope_rotates_pairs(Check& c) {
  const auto hidden = c.settings.hidden_size;
  const auto heads = c.settings.num_attention_heads;
  if (c.settings.program == Program::vit || !has_rope(c.settings) || !hidden || !heads ||
      (!c.settings.kv_channels && *hidden % *heads != 0)) {
    return;
  }
  const int64_t channels = head_size(c.settings);
  const auto rotated =
      static_cast<int64_t>(static_cast<double>(channels) * c.settings.rotary_percent);
  if (rotated == 0 || rotated % 2 != 0) {
    c.fail(
        "rope rotates pairs, but {} of a head of {} is {}; choose a share or a head size that "
        "gives 2, 4, 6 and so on",
        c.flag("rotary-percent"), channels, rotated);
  }
}

void statistics_match_channels(Check& c) {
  const Settings& s = c.settings;
  const auto check_count = [&](std::string_view name, const std::vector<double>& values,
                               std::string_view size, std::optional<int64_t> channels) {
    // A forecast's input steps may share their values.
    const bool is_of_one_step =
        size == "num-channels" && std::ssize(values) * s.input_steps == channels;
    if (channels && values.size() > 1 && std::ssize(values) != channels && !is_of_one_step) {
      c.fail("{} has {} values for {}; give one, or one per channel", c.flag(name), values.size(),
             c.flag(size));
    }
  };
  check_count("data-mean", s.data_mean, "num-channels", s.num_channels);
  check_count("data-std", s.data_std, "num-channels", s.num_channels);
  check_count("target-mean", s.target_mean, "num-targets", s.num_targets);
  check_count("target-std", s.target_std, "num-targets", s.num_targets);
}

}  // namespace

std::span<const Rule> model_rules() {
  static constexpr std::array kRules{
      VITPAR_RULE(heads_divide_hidden_size),  VITPAR_RULE(query_groups_divide_heads),
      VITPAR_RULE(positions_cover_sequence),  VITPAR_RULE(positions_suit_the_model),
      VITPAR_RULE(axes_have_their_channels),  VITPAR_RULE(patches_have_a_side_per_axis),
      VITPAR_RULE(rotary_options_have_rope),  VITPAR_RULE(details_have_their_feature),
      VITPAR_RULE(rope_has_one_scaling),      VITPAR_RULE(rope_ramp_rises),
      VITPAR_RULE(patterns_are_readable),     VITPAR_RULE(rope_rotates_pairs),
      VITPAR_RULE(statistics_match_channels),
  };
  return kRules;
}

}  // namespace vitpar::config
