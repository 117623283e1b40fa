// Finds the options that a flag or a key stands for, or says why there are none.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "megatron.h"
#include "megatron_flags.h"
#include "schema.h"
#include "sources.h"

namespace vitpar::config {
namespace {

std::vector<std::string> nearest_flags(const Entry& entry, const Settings& layer) {
  std::vector<std::string> names{"help", "version"};
  for (const Option& option : options_of(layer)) {
    if (option.is_for(layer.program)) {
      names.push_back(option.name);
    }
  }
  return nearest_names(entry.name.substr(entry.name.rfind('.') + 1), names);
}

// Two prefixes stand for all of Megatron-LM's other flags for experts, and would hide a slip in
// ours.
bool is_slip_about_experts(const Entry& entry, const Settings& layer) {
  return (entry.name.starts_with("moe-") || entry.name.starts_with("expert-")) &&
         std::ranges::count(whole_names(megatron::kOtherFlags), entry.name) == 0 &&
         !nearest_flags(entry, layer).empty();
}

std::string refusal(const Entry& entry, const Settings& layer) {
  if (const Option* option = find_option(entry.name)) {
    return fmt::format("{} is a flag of {}, not of {}", entry.typed,
                       fmt::join(option->program_names(), " and "), info_of(layer).name);
  }
  const bool is_flag = entry.place.empty();
  const auto nearest = nearest_flags(entry, layer);
  const std::string dashes = is_flag ? "--" : "";
  const bool is_nested = !is_flag && entry.name.find('.') != std::string::npos;
  return fmt::format(
      "unknown {}{}{}{}{}", is_flag ? "flag " : "key ", entry.typed,
      nearest.empty()
          ? "; --help lists the flags"
          : fmt::format("; did you mean {}{}?", dashes, fmt::join(nearest, " or " + dashes)),
      is_nested ? " (keys are not nested)" : "",
      !is_flag && is_neox_key(entry.name) ? " (GPT-NeoX's files go to --neox-config)" : "");
}

}  // namespace

std::vector<Entry> in_own_terms(const Entry& entry, Settings& layer) {
  const auto option_for = [&](const std::string& name) {
    const Option* option = find_option(name, options_of(layer));
    return option != nullptr && option->is_for(layer.program) ? option : nullptr;
  };
  // Megatron-LM's --target-* flags prune a GPT. For a ViT, such a name is a slip of one of its own.
  const bool is_slip = entry.name.starts_with("target-") && option_for("target-path") != nullptr;
  const bool may_be_megatrons = option_for(entry.name) == nullptr && !is_slip &&
                                !is_slip_about_experts(entry, layer) &&
                                option_named("lr").is_for(layer.program);
  const auto translated = may_be_megatrons ? megatron::translate_flag(entry, layer) : std::nullopt;
  std::vector<Entry> entries;
  for (Entry own : translated.value_or(std::vector{entry})) {
    const Option* option = option_for(own.name);
    if (option == nullptr) {
      throw InputError(own.at_place(refusal(own, layer)));
    }
    own.name = option->name;
    if (layer.own.contains(own.name) || megatron::translate_value(own, layer)) {
      entries.push_back(std::move(own));
    }
  }
  return entries;
}

}  // namespace vitpar::config
