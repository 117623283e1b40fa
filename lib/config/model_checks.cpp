// The validation rules for a model's sizes.

#include <fmt/format.h>

#include <array>

#include "rule.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

void heads_divide_hidden_size(Check& c) {
  const auto hidden = c.settings.hidden_size;
  const auto heads = c.settings.num_attention_heads;
  if (hidden && heads && *hidden % *heads != 0) {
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
  if (c.settings.program == Program::vit && c.settings.position_embedding_type == "rope") {
    c.fail("{} is for GPT only; use learned_absolute or sinusoidal",
           c.flag("position-embedding-type"));
  }
}

void rotary_options_have_rope(Check& c) {
  for (const std::string_view name : {"rotary-percent", "rotary-base"}) {
    const Option& option = option_named(name);
    if (c.settings.position_embedding_type != "rope" && option.is_from_user(c.settings) &&
        !option.has_default_value(c.settings)) {
      const bool is_fixed = is_from_checkpoint(c.settings, "position-embedding-type");
      c.fail("{} cannot take effect with {}; {}{}", c.flag(name), c.flag("position-embedding-type"),
             is_fixed ? "" : "use rope, or ", way_to_drop(c.settings, name));
    }
  }
}

void rope_rotates_pairs(Check& c) {
  const auto hidden = c.settings.hidden_size;
  const auto heads = c.settings.num_attention_heads;
  if (c.settings.program == Program::vit || c.settings.position_embedding_type != "rope" ||
      !hidden || !heads || *hidden % *heads != 0) {
    return;
  }
  const int64_t head_size = *hidden / *heads;
  const auto rotated =
      static_cast<int64_t>(static_cast<double>(head_size) * c.settings.rotary_percent);
  if (rotated == 0 || rotated % 2 != 0) {
    c.fail(
        "rope rotates pairs, but {} of a head of {} is {}; choose a share or a head size that "
        "gives 2, 4, 6 and so on",
        c.flag("rotary-percent"), head_size, rotated);
  }
}

void patches_tile_the_image(Check& c) {
  const Settings& s = c.settings;
  for (const auto& [name, side] :
       {std::pair{"img-h", s.img_h}, {"img-w", s.img_w}, {"img-d", s.img_d}}) {
    if (side && *side % s.patch_dim != 0) {
      c.fail("{} is not a multiple of {}; the patch sizes that fit it are {}", c.flag(name),
             c.flag("patch-dim"), divisors_of(*side));
    }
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
      VITPAR_RULE(heads_divide_hidden_size), VITPAR_RULE(query_groups_divide_heads),
      VITPAR_RULE(positions_cover_sequence), VITPAR_RULE(rope_is_for_gpt),
      VITPAR_RULE(rotary_options_have_rope), VITPAR_RULE(rope_rotates_pairs),
      VITPAR_RULE(patches_tile_the_image),   VITPAR_RULE(statistics_match_channels),
  };
  return kRules;
}

}  // namespace vitpar::config
