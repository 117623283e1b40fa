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

const Option* option_for(const std::string& name, const Settings& layer) {
  const Option* option = find_option(name, options_of(layer));
  return option != nullptr && option->is_for(layer.program) ? option : nullptr;
}

std::vector<std::string> nearest_flags(const Entry& entry, const Settings& layer) {
  std::vector<std::string> names{"help", "version"};
  for (const Option& option : options_of(layer)) {
    if (option.is_for(layer.program)) {
      names.push_back(option.name);
    }
  }
  return nearest_names(entry.name.substr(entry.name.rfind('.') + 1), names);
}

// Whole prefixes stand for flags of Megatron-LM's that vitpar lacks, and would hide a slip in one
// of our own: --target-* prunes a GPT there, and --moe-* and --expert-* cover its other routers.
bool is_slip(const Entry& entry, const Settings& layer) {
  if (entry.name.starts_with("target-")) {
    return option_for("target-path", layer) != nullptr;
  }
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
  const bool may_be_megatrons = option_for(entry.name, layer) == nullptr &&
                                !is_slip(entry, layer) && option_named("lr").is_for(layer.program);
  const auto translated = may_be_megatrons ? megatron::translate_flag(entry, layer) : std::nullopt;
  std::vector<Entry> entries;
  for (Entry own : translated.value_or(std::vector{entry})) {
    const Option* option = option_for(own.name, layer);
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
