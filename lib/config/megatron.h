#pragma once

// Megatron-LM's flags and values that are not in the schema.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sources.h"

namespace vitpar::config::megatron {

// Whether it is one of the flags that `translate_flag` handles.
bool has_flag(std::string_view name);

// Returns the entries that the flag stands for: none if it has no effect, which is noted in
// `layer`, and nullopt if Megatron-LM has no such flag. Throws if it needs a missing feature.
std::optional<std::vector<Entry>> translate_flag(const Entry& entry, Settings& layer);

// Rewrites Megatron-LM's other names for the value of an option. Returns false if the value unsets
// the option, which is then done in `layer`.
bool translate_value(Entry& entry, Settings& layer);

// Applies the defaults and the conditions that depend on other options, once all sources are read.
void complete(Settings& settings, std::vector<std::string>& problems);

}  // namespace vitpar::config::megatron
