// Phrases a setting for error messages, with the flag, file or preset that its value came from.

#include "rule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "vitpar/config/command.h"
#include "vitpar/config/values.h"

namespace vitpar::config {

std::string as_flag(const Settings& settings, std::string_view name) {
  const Option& option = option_named(name, settings);
  const Origin origin = option.origin(settings);
  std::string from = origin.place;
  if (!is_given(settings, option.name) || origin.kind == Origin::derived ||
      origin.kind == Origin::recipe) {
    from = "the default";
  } else if (from.empty() && origin.kind != Origin::user) {
    from = origin.kind == Origin::checkpoint ? "from the checkpoint" : "from the preset";
  }
  const std::string value = option.value(settings);
  const char* joint = option.is_switch() ? "=" : " ";
  return fmt::format("--{}{}{}", name,
                     value.empty() || (option.is_switch() && value == "true") ? "" : joint + value,
                     from.empty() ? "" : " (" + from + ")");
}

std::string way_to_drop(const Settings& settings, std::string_view name) {
  const Option& option = option_named(name, settings);
  const Origin origin = option.origin(settings);
  if (option.is_from_user(settings) && origin.place.empty()) {
    return fmt::format("leave out --{}", name);
  }
  if (option.is_switch() && option.is_set(settings)) {
    return fmt::format("give --{}=false", name);
  }
  return option.is_from_user(settings) ? fmt::format("remove the setting at {}", origin.place) : "";
}

std::string Check::way_to_keep_one(const std::vector<std::string_view>& names) const {
  std::vector<std::string> ways;
  for (const std::string_view name : names) {
    if (std::string way = way_to_drop(settings, name); !way.empty()) {
      ways.push_back(std::move(way));
    }
  }
  return ways.empty() ? "give the one that is meant as a flag"
                      : fmt::format("{}", fmt::join(ways, ", or "));
}

std::string Check::or_drop(std::string_view name) const {
  const std::string way = way_to_drop(settings, name);
  return way.empty() ? "" : ", or " + way;
}

}  // namespace vitpar::config
