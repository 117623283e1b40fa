#pragma once

// What the settings say of each layer, partly in Megatron-LM's small notations.

#include <cstdint>
#include <optional>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// The next four throw an InputError for a value that they cannot read.

// Returns the number of keys that a query sees under --window-size, itself included, or nothing if
// there is no limit.
std::optional<int64_t> window_of(const Settings& settings);

// Returns for each layer whether it has the window, and whether rope rotates its queries and keys.
std::vector<bool> windowed_layers(const Settings& settings);
std::vector<bool> rotated_layers(const Settings& settings);
// Returns for each layer whether --moe-layer-freq gives it the experts.
std::vector<bool> expert_layers(const Settings& settings);

// Returns the size of an attention head, or 0 if the settings lack the model's sizes.
inline int64_t head_size(const Settings& settings) {
  return settings.kv_channels.value_or(settings.hidden_size.value_or(0) /
                                       settings.num_attention_heads.value_or(1));
}

inline bool has_rope(const Settings& settings) {
  return settings.position_embedding_type == "rope" || settings.position_embedding_type == "yarn";
}

}  // namespace vitpar::config
