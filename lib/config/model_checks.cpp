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

void rope_is_for_gpt(Check& c) {
  if (c.settings.program == Program::vit && has_rope(c.settings)) {
    c.fail("{} is for GPT only; use learned_absolute or sinusoidal",
           c.flag("position-embedding-type"));
  }
}

// Whether the user has given the option a value other than its default.
bool is_changed(const Check& c, std::string_view name) {
  const Option& option = option_named(name);
  return option.is_from_user(c.settings) && !option.has_default_value(c.settings);
}

void rotary_options_have_rope(Check& c) {
  for (const std::string_view name : {"rotary-percent", "rotary-base", "no-rope-freq",
                                      "rotary-seq-len-interpolation-factor", "use-rope-scaling"}) {
    if (!has_rope(c.settings) && is_changed(c, name)) {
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
  const std::array<Feature, 3> features{
      {{s.use_rope_scaling,
        "--use-rope-scaling",
        {"rope-scaling-factor", "rope-original-max-position-embeddings", "rope-low-freq-factor",
         "rope-high-freq-factor"}},
       {s.position_embedding_type == "yarn",
        "--position-embedding-type yarn",
        {"rotary-scaling-factor", "yarn-original-max-position-embeddings", "yarn-beta-slow",
         "yarn-beta-fast", "yarn-attention-factor", "no-yarn-correction-range-round-to-int"}},
       {s.window_size.has_value(), "--window-size", {"window-attn-skip-freq"}}}};
  for (const Feature& feature : features) {
    for (const std::string_view name : feature.details) {
      if (!feature.is_on && is_changed(c, name)) {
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
  for (const auto& [name, count] :
       {std::pair{"data-mean", std::ssize(s.data_mean)}, {"data-std", std::ssize(s.data_std)}}) {
    if (s.num_channels && count > 1 && count != s.num_channels) {
      c.fail("{} has {} values for {}; give one, or one per channel", c.flag(name), count,
             c.flag("num-channels"));
    }
  }
}

}  // namespace

std::span<const Rule> model_rules() {
  static constexpr std::array kRules{
      VITPAR_RULE(heads_divide_hidden_size),  VITPAR_RULE(query_groups_divide_heads),
      VITPAR_RULE(positions_cover_sequence),  VITPAR_RULE(rope_is_for_gpt),
      VITPAR_RULE(rotary_options_have_rope),  VITPAR_RULE(details_have_their_feature),
      VITPAR_RULE(rope_has_one_scaling),      VITPAR_RULE(rope_ramp_rises),
      VITPAR_RULE(patterns_are_readable),     VITPAR_RULE(rope_rotates_pairs),
      VITPAR_RULE(statistics_match_channels),
  };
  return kRules;
}

}  // namespace vitpar::config
