#pragma once

// Reading single keys of a config.json, and the groups of keys that describe rope, windows,
// experts and a ViT's sizes.

#include "families.h"

namespace vitpar::huggingface {

// Returns `absent` if the key is absent or null.
nlohmann::json config_value(const nlohmann::json& config, const std::string& key,
                            const nlohmann::json& absent = {});

// Gives the option this value, or throws an InputError that names the key.
void take_config_number(const std::string& key, const nlohmann::json& value,
                        const std::string& option, config::Settings& settings);

// Returns the value, or throws an InputError that names the key.
int64_t config_count(const std::string& key, const nlohmann::json& value, int64_t least);
// Marks the layers interval - 1, 2 interval - 1 and so on.
std::vector<bool> every_nth_layer(size_t layers, size_t interval);
// Returns the marks as the options take them, such as [0,1,1].
std::string as_layer_list(const std::vector<bool>& marks);

// Copies the base and the rotated fraction from transformers 5's object to the family's older keys.
void flatten_rope(const Family& family, nlohmann::json& config);

// These two read rope's scaling, and which layers are rotated and windowed. `settings` must have
// the model's sizes.
void take_rope_scaling(const Family& family, const nlohmann::json& config,
                       config::Settings& settings);
void take_layer_kinds(const Family& family, const nlohmann::json& config,
                      config::Settings& settings);

// These two write the same keys.
void write_rope_scaling(const config::Settings& settings, nlohmann::json& config);
void write_layer_kinds(const Family& family, const config::Settings& settings,
                       nlohmann::json& config);

// These two read and write which layers have experts, and the coefficient of their balance loss.
// `settings` must have the numbers of layers and experts.
void take_experts(const Family& family, const nlohmann::json& config, config::Settings& settings);
void write_experts(const Family& family, const config::Settings& settings, nlohmann::json& config);

// These two read and write a ViT's image, its patches and the ratio of its MLP, if the family has
// one. `settings` must have the hidden size and the kind of MLP.
void take_vit_sizes(const Family& family, const nlohmann::json& config, config::Settings& settings);
void write_vit_sizes(const Family& family, const config::Settings& settings,
                     nlohmann::json& config);
// Describes those of the sizes that the family cannot express.
std::vector<std::string> sizes_beyond(const Family& family, const config::Settings& settings);

}  // namespace vitpar::huggingface
