// What a run takes over from the checkpoint that it resumes, fine-tunes or evaluates.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "checks.h"
#include "data/fit_sizes.h"
#include "schema.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/resolve.h"
#include "vitpar/config/roles.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

// Decides for one run. The roles give the rule; the few names here are of options whose meaning
// depends on another's value.
class CarryRules {
 public:
  CarryRules(const Settings& given, const Settings& stored, Use use)
      : given_(given), stored_(stored), use_(use), unusable_(unusable_in_new_task()) {}

  Role role(const Option& option) const {
    if (option.name == "max-position-embeddings") {  // it is a size only if there is a table
      return stored_.position_embedding_type == "learned_absolute"
                 ? Role(Role::architecture)
                 : Role(Role::recipe).of_model().of_score();
    }
    if (option.name == "position-embedding-type" && has_rope(given_) && has_rope(stored_)) {
      return option.role.adaptable();  // YaRN stretches the positions of a trained rope model
    }
    if (option.name == "position-embedding-type" && given_.program == Program::vit &&
        given_.position_embedding_type == "learned_absolute" && !has_rope(stored_) &&
        option.is_from_user(given_)) {
      return option.role.adaptable();  // the table starts as the sines that it replaces
    }
    if (option.name.starts_with("decoder-") || option.name == "input-steps") {
      return option.role.of_model();  // a new decoder is built, and --num-channels binds the steps
    }
    return option.role;
  }

  // A preset is a starting point, so it gives way wherever a run may change its mind.
  bool is_chosen(const Option& option) const {
    if (option.role.group == Role::schedule && given_.use_checkpoint_opt_param_scheduler) {
      return false;
    }
    const bool is_of_stored_decoder =
        use_ == Use::finetune && stored_.task == "mae" && option.name.starts_with("decoder-");
    return is_given(given_, option.name) && option.origin(given_).kind != Origin::recipe &&
           !(option.is_from_preset(given_) &&
             (role(option).on_resume != Carry::binding || is_of_stored_decoder));
  }

  // Whether other options that were chosen have taken its place.
  bool is_displaced(const Option& option) const {
    const auto is_rival = [&](std::string_view name) {
      const Option& rival = option_named(name);
      return name != option.name && rival.is_set(given_) && is_chosen(rival);
    };
    const bool has_rival = std::ranges::any_of(alternatives(), [&](const auto& group) {
      return std::ranges::count(group, option.name) > 0 && std::ranges::any_of(group, is_rival);
    });
    return has_rival ||
           (option.role.group == Role::sources && are_sources_given() &&
            !stays_held_out(option.name)) ||
           depends_on_a_change(option.name) ||
           std::ranges::count(unusable_, option.name, &Unusable::name) > 0;
  }

 private:
  bool are_sources_given() const {
    // A resumed run that names only what to evaluate on still needs its train data.
    const auto names_data = [&](const char* name) {
      const Option& option = option_named(name);
      return option.is_set(given_) && option.origin(given_).kind != Origin::recipe;
    };
    const bool names_train_data = names_data("data-path") || names_data("train-data-path") ||
                                  names_data("mock-data") || names_data("shapes-data");
    return use_ == Use::resume ? names_train_data : is_given(given_, Role::sources);
  }

  // A resumed run that is told where its train data are goes on evaluating on the same files.
  bool stays_held_out(const std::string& name) const {
    return use_ == Use::resume && !given_.train_data_path.empty() &&
           (name == "valid-data-path" || name == "test-data-path");
  }

  // Returns the options that the task of a fine-tuned run has no use for.
  std::vector<Unusable> unusable_in_new_task() const {
    Settings run = given_;
    for (const char* name : {"task", "pooling"}) {
      if (const Option& option = option_named(name); !is_chosen(option)) {
        option.copy(stored_, run);
      }
    }
    return use_ == Use::finetune ? unusable_options(run) : std::vector<Unusable>();
  }

  bool depends_on_a_change(const std::string& name) const {
    if (name == "embedding-dropout") {
      return is_chosen(option_named("hidden-dropout")) &&
             given_.hidden_dropout != stored_.hidden_dropout;
    }
    if (name == "max-position-embeddings") {
      return stored_.position_embedding_type != "learned_absolute" &&
             given_.seq_length > stored_.max_position_embeddings;
    }
    if (name == "decoder-ffn-hidden-size") {
      return is_chosen(option_named("decoder-hidden-size")) &&
             given_.decoder_hidden_size != stored_.decoder_hidden_size;
    }
    if (name == "tokenizer-model") {
      return given_.vocab_file ||
             (given_.tokenizer_type && given_.tokenizer_type != stored_.tokenizer_type);
    }
    // It divides --data-path only.
    return name == "split" &&
           (stored_.data_path.empty() || (are_sources_given() && given_.data_path.empty()));
  }

  const Settings& given_;
  const Settings& stored_;
  Use use_;
  std::vector<Unusable> unusable_;
};

// Some parts of a model can be spelled in several ways. Returns whether the option is such a
// spelling, and our value of it would leave their model as it is.
bool only_respells(const Option& option, const Settings& ours, const Settings& theirs) {
  if (option.name == "patch-dim") {  // one side stands for all
    return theirs.patch_dim.size() == 1 && ours.patch_dim.size() == (theirs.img_d ? 3U : 2U) &&
           std::ranges::count(ours.patch_dim, theirs.patch_dim[0]) == std::ssize(ours.patch_dim);
  }
  if (option.name == "decoder-ffn-hidden-size") {
    return !theirs.decoder_ffn_hidden_size &&
           ours.decoder_ffn_hidden_size == 4 * theirs.decoder_hidden_size;
  }
  const bool has_spellings = option.name.starts_with("disable-bias-") ||
                             option.name == "add-qkv-bias" || option.name == "kv-channels" ||
                             option.name == "no-rope-freq";
  if (!has_spellings || option.has_default_value(ours)) {
    return false;
  }
  const auto meaning = [](const Settings& s) {
    const bool attention_bias = !s.disable_bias_linear && !s.disable_bias_attention;
    return std::tuple(head_size(s), rotated_layers(s), attention_bias,
                      attention_bias || s.add_qkv_bias,
                      !s.disable_bias_linear && !s.disable_bias_mlp,
                      !s.disable_bias_norm && s.normalization == "LayerNorm");
  };
  Settings changed = theirs;
  option.copy(ours, changed);
  return meaning(changed) == meaning(theirs);
}

bool have_same_value(const Option& option, const Settings& ours, const Settings& theirs) {
  const auto own = option.words(ours);
  const auto stored = option.words(theirs);
  // One number stands for that of every channel.
  return own == stored || (own.size() == 1 && !stored.empty() && !option.is_text() &&
                           std::ranges::count(stored, own[0]) == std::ssize(stored));
}

std::string value_or_unset(const Option& option, const Settings& settings) {
  return option.words(settings).empty() ? "unset" : option.value(settings);
}

std::vector<std::string> describe_taken(const Settings& settings) {
  std::vector<std::string> lines;
  for (const Role::Kind kind : {Role::architecture, Role::recipe, Role::data}) {
    std::string flags;
    for (const Option& option : options_of(settings)) {
      if (option.role.kind == kind && option.origin(settings).kind == Origin::checkpoint) {
        const std::string value = option.value(settings);
        const char* joint = option.is_switch() ? "=" : " ";
        flags += fmt::format(" --{}{}", option.name, value == "true" ? "" : joint + value);
      }
    }
    if (!flags.empty()) {
      lines.push_back(fmt::format("{} from the checkpoint:{}", name_of(kind), flags));
    }
  }
  return lines;
}

// Empty if the job lacks none of the recurring options that the last one had.
std::string describe_lapsed(const Settings& settings, const Settings& stored) {
  std::string flags;
  for (const Option& option : options_of(settings)) {
    if (option.role.recurs && option.is_set(stored) && !is_given(settings, option.name)) {
      const std::string value = option.value(stored);
      flags += fmt::format(" --{}{}", option.name, value == "true" ? "" : " " + value);
    }
  }
  return flags.empty() || settings.search_layouts ? ""
                                                  : "unlike the last job, this one has no" + flags;
}

// A published model's whole context, which may be 128k tokens, would make huge samples. Returns a
// note if it has changed the length.
std::string shorten_sft_samples(Settings& settings, const Settings& stored) {
  constexpr int64_t kUsualLength = 2048;
  if (!settings.sft || stored.sft || !is_from_checkpoint(settings, "seq-length") ||
      settings.seq_length <= kUsualLength) {
    return "";
  }
  settings.seq_length = kUsualLength;
  settings.origins["seq-length"] = {Origin::derived};
  return fmt::format(
      "--sft packs rows into samples of {} tokens; the model takes a --seq-length of up to {}",
      kUsualLength, stored.seq_length.value_or(0));
}

// YaRN stretches the context that the model was trained with. Returns a note if it has set that.
std::string take_original_context(Settings& settings, const Settings& stored) {
  const std::string name = "yarn-original-max-position-embeddings";
  if (settings.position_embedding_type != "yarn" || stored.position_embedding_type != "rope" ||
      is_from_user(settings, name) || !stored.max_position_embeddings) {
    return "";
  }
  settings.yarn_original_max_position_embeddings =
      stored.use_rope_scaling ? stored.rope_original_max_position_embeddings
                              : *stored.max_position_embeddings;
  settings.origins[name] = {Origin::checkpoint};
  return fmt::format("YaRN stretches the checkpoint's context of {} tokens",
                     settings.yarn_original_max_position_embeddings);
}

// A model at another size is to see the same part of an image as before. Returns a note if that has
// changed the sizes of the checkpoint's image processor.
std::string follow_image_size(Settings& settings, const Settings& stored) {
  if (!stored.img_h || !stored.img_w || !settings.img_h || !settings.img_w) {
    return "";
  }
  data::Fit fit{
      .mode = settings.img_resize == "shortest-edge" ? data::Fit::shortest_edge : data::Fit::squash,
      .size = settings.img_resize_to,
      .crop_size = settings.img_crop};
  const std::array before{*stored.img_h, *stored.img_w};
  const std::array now{*settings.img_h, *settings.img_w};
  data::scale_fit(fit, before, now);
  std::string flags;
  for (const auto& [name, sides, scaled] :
       {std::tuple("img-resize-to", &settings.img_resize_to, &fit.size),
        std::tuple("img-crop", &settings.img_crop, &fit.crop_size)}) {
    if (before != now && is_from_checkpoint(settings, name)) {
      *sides = *scaled;
      settings.origins[name] = {Origin::derived};
      flags += fmt::format(" --{} {}", name, fmt::join(*sides, " "));
    }
  }
  return flags.empty() ? "" : "the image processor follows the new size:" + flags;
}

}  // namespace

bool is_given(const Settings& settings, Role::Group group) {
  return std::ranges::any_of(all_options(), [&](const Option& option) {
    const auto origin = option.origin(settings).kind;
    return option.role.group == group && option.is_set(settings) && origin != Origin::checkpoint &&
           origin != Origin::recipe;
  });
}

Inheritance inherit(Settings& settings, const Settings& checkpoint, Use use) {
  // An imported model may have left sizes to their defaults.
  const Settings stored = pinned(checkpoint, derive(checkpoint, 1));
  if (settings.group_query_attention) {  // only another way to give a number of groups
    settings.num_query_groups = settings.num_query_groups.value_or(1);
    settings.group_query_attention = false;
    settings.origins.erase("group-query-attention");
  }
  const Settings given = settings;
  const CarryRules rules(given, stored, use);
  Inheritance result;
  std::vector<std::string> changes;
  for (const Option& option : options_of(settings)) {
    const Carry carry = rules.role(option).on(use);
    if (!option.is_listed_for(settings.program) || carry == Carry::dropped ||
        have_same_value(option, given, stored) || only_respells(option, given, stored)) {
      continue;
    }
    const std::string here = value_or_unset(option, given);
    const std::string there = value_or_unset(option, stored);
    if (!rules.is_chosen(option) && (carry == Carry::binding || !rules.is_displaced(option))) {
      option.copy(stored, settings);
      settings.origins[option.name] = {Origin::checkpoint};
      if (option.words(stored).empty()) {
        settings.origins.erase(option.name);
      }
    } else if (carry == Carry::binding) {
      const char* source = option.is_from_preset(given) ? " (from the preset)" : "";
      result.conflicts.push_back(
          fmt::format("--{} is {}{} here and {} there", option.name, here, source, there));
    } else if (option.role.group != Role::sources && !option.is_path() &&
               option.name != "tokenizer-type" && rules.is_chosen(option) && there != "unset") {
      // Data and tokenizers are compared by what they hold.
      changes.push_back(fmt::format("--{} was {} and is now {}", option.name, there, here));
    }
  }
  for (const auto adapt : {shorten_sft_samples, take_original_context, follow_image_size}) {
    if (std::string note = adapt(settings, stored); !note.empty()) {
      changes.push_back(std::move(note));
    }
  }
  result.notes = describe_taken(settings);
  result.notes.insert(result.notes.end(), changes.begin(), changes.end());
  if (std::string lapsed = describe_lapsed(settings, stored);
      use == Use::resume && !lapsed.empty()) {
    result.notes.push_back(std::move(lapsed));
  }
  return result;
}

}  // namespace vitpar::config
