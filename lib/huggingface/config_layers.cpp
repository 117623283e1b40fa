// Converts between a config.json and vitpar's settings: which layers are windowed and rotated.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "config_keys.h"
#include "io/json_fields.h"
#include "vitpar/config/patterns.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"

namespace vitpar::huggingface {
namespace {

using LayerMarks = std::vector<bool>;

// Despite its name, no_rope_layers has a 1 for a layer that is rotated. It may be too long.
LayerMarks unrotated_in(const nlohmann::json& config, size_t layers) {
  const auto list = config_value(config, "no_rope_layers");
  if (list.is_null()) {
    const char* key = "no_rope_layer_interval";
    return every_nth_layer(layers, config_count(key, config_value(config, key, 4), 1));
  }
  require(list.is_array() && list.size() >= layers &&
              std::ranges::all_of(list, &nlohmann::json::is_number_integer),
          "no_rope_layers is ", io::json_excerpt(list), ", and must have a 0 or a 1 for each of ",
          layers, " layers");
  LayerMarks marks(layers);
  for (size_t i = 0; i < layers; ++i) {
    marks[i] = list[i] == 0;
  }
  return marks;
}

LayerMarks windowed_by_type(const nlohmann::json& types, size_t layers) {
  require(types.is_array() && types.size() == layers, "layer_types is ", io::json_excerpt(types),
          ", and must have a type for each of ", layers, " layers");
  LayerMarks marks;
  for (const auto& type : types) {
    // "attention" is an older name for "full_attention".
    require(type == "sliding_attention" || type == "full_attention" || type == "attention",
            "layer_types has ", io::json_excerpt(type),
            ", and vitpar has full_attention and sliding_attention");
    marks.push_back(type == "sliding_attention");
  }
  return marks;
}

bool has_window_switch(const Family& family) {
  return family.windows == Windows::all_layers_if_on || family.windows == Windows::last_layers ||
         family.windows == Windows::unrotated_layers;
}

void take_window(const Family& family, const nlohmann::json& config, const LayerMarks& unrotated,
                 config::Settings& settings) {
  const size_t layers = unrotated.size();
  const auto is_on = has_window_switch(family) ? config_value(config, "use_sliding_window", false)
                                               : nlohmann::json(true);
  require(is_on.is_boolean(), "use_sliding_window is ", io::json_excerpt(is_on),
          ", and must be true or false");
  const auto usual = family.has_window_by_default ? nlohmann::json(4096) : nlohmann::json();
  // Qwen's switch also removes the window from layers that are listed as having it.
  const auto window = family.windows == Windows::last_layers && is_on == false
                          ? nlohmann::json()
                          : config.value("sliding_window", usual);

  LayerMarks windowed(layers, true);
  if (const auto types = config_value(config, "layer_types");
      !types.is_null() && !family.windows_all_layers()) {
    windowed = windowed_by_type(types, layers);
  } else if (window.is_null() || is_on == false) {
    return;
  } else if (family.windows == Windows::unrotated_layers) {
    windowed = unrotated;
  } else if (family.windows == Windows::last_layers) {
    const char* key = "max_window_layers";
    const int64_t full = config_count(key, config_value(config, key, 28), 0);
    std::fill_n(windowed.begin(), std::min(full, std::ssize(windowed)), false);
  }
  if (windowed == LayerMarks(layers, false)) {
    return;
  }
  require(!window.is_null(), "layer_types has sliding_attention, which needs a sliding_window",
          family.windows == Windows::last_layers ? " and use_sliding_window" : "");
  config::set_value(settings, "window-size",
                    {fmt::format("{},0", config_count("sliding_window", window, 1) - 1)});
  if (windowed != LayerMarks(layers, true)) {
    config::set_value(settings, "window-attn-skip-freq", {as_layer_list(windowed)});
  }
}

}  // namespace

LayerMarks every_nth_layer(size_t layers, size_t interval) {
  LayerMarks marks(layers);
  for (size_t i = interval - 1; i < layers; i += interval) {
    marks[i] = true;
  }
  return marks;
}

int64_t config_count(const std::string& key, const nlohmann::json& value, int64_t least) {
  require(value.is_number_integer() && value >= least && value <= INT32_MAX, key, " is ",
          io::json_excerpt(value), ", and must be a whole number from ", least, " to ", INT32_MAX);
  return value;
}

std::string as_layer_list(const std::vector<bool>& marks) {
  return fmt::format("[{}]", fmt::join(std::vector<int>(marks.begin(), marks.end()), ","));
}

void take_layer_kinds(const Family& family, const nlohmann::json& config,
                      config::Settings& settings) {
  const auto layers = static_cast<size_t>(*settings.num_layers);
  const auto unrotated =
      family.lists_rotated_layers ? unrotated_in(config, layers) : LayerMarks(layers);
  if (const auto first = std::find(unrotated.begin(), unrotated.end(), true);
      first != unrotated.end()) {
    const size_t interval = first - unrotated.begin() + 1;
    const bool is_regular = unrotated == every_nth_layer(layers, interval);
    config::set_value(settings, "no-rope-freq",
                      {is_regular ? std::to_string(interval) : as_layer_list(unrotated)});
  }
  if (family.windows != Windows::none) {
    take_window(family, config, unrotated, settings);
  }
}

void write_layer_kinds(const Family& family, const config::Settings& settings,
                       nlohmann::json& config) {
  if (family.lists_rotated_layers) {
    const LayerMarks rotated = config::rotated_layers(settings);
    config["no_rope_layers"] = std::vector<int>(rotated.begin(), rotated.end());
  }
  if (family.windows == Windows::none) {
    return;
  }
  const LayerMarks windowed = config::window_of(settings) ? config::windowed_layers(settings)
                                                          : LayerMarks(*settings.num_layers);
  const auto first = std::find(windowed.begin(), windowed.end(), true);
  const bool has_window = first != windowed.end();
  config["sliding_window"] =
      has_window ? nlohmann::json(*config::window_of(settings)) : nlohmann::json();
  if (!has_window && family.windows == Windows::listed_layers) {  // Ministral fails on a null
    config["sliding_window"] = *settings.max_position_embeddings;
  }
  if (has_window_switch(family)) {
    config["use_sliding_window"] = has_window;
  }
  if (has_window && family.windows == Windows::last_layers) {  // for readers without layer_types
    config["max_window_layers"] = first - windowed.begin();
  }
  config.erase("layer_types");
  if (!family.windows_all_layers()) {
    for (const bool is_windowed : windowed) {
      config["layer_types"].push_back(is_windowed ? "sliding_attention" : "full_attention");
    }
  }
}

}  // namespace vitpar::huggingface
