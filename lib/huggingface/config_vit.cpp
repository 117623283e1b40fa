// Converts between a config.json and vitpar's settings: a ViT's image, patches and MLP ratio.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "config_keys.h"
#include "io/json_fields.h"
#include "vitpar/translate/model.h"

namespace vitpar::huggingface {
namespace {

// Reads a height and a width. A single number stands for both.
std::array<nlohmann::json, 2> config_sides(const nlohmann::json& config, const char* key,
                                           int64_t absent) {
  const auto size = config_value(config, key, absent);
  require(size.is_number() || (size.is_array() && size.size() == 2), key, " is ",
          io::json_excerpt(size), ", and must be one number or two");
  return {size.front(), size.back()};
}

nlohmann::json sides_in_config(int64_t height, int64_t width) {
  return height == width ? nlohmann::json(height) : nlohmann::json{height, width};
}

// DINOv2's gated MLP has two thirds of the plain one's width, rounded up to a multiple of 8.
int64_t width_by_ratio(const config::Settings& settings, double ratio) {
  const auto plain = static_cast<int64_t>(static_cast<double>(*settings.hidden_size) * ratio);
  return settings.swiglu ? round_up(plain * 2 / 3, 8) : plain;
}

// Returns the mlp_ratio that gives the model's width, or 0. transformers 5 takes only whole ones.
int64_t ratio_of_width(const config::Settings& settings) {
  const int64_t width = *settings.ffn_hidden_size;
  const int64_t ratio = (settings.swiglu ? (3 * width + 2) / 2 : width) / *settings.hidden_size;
  return width_by_ratio(settings, static_cast<double>(ratio)) == width ? ratio : 0;
}

bool has_square_grid(const PatchGrid& grid) { return grid.counts()[0] == grid.counts()[1]; }

}  // namespace

void take_vit_sizes(const Family& family, const nlohmann::json& config,
                    config::Settings& settings) {
  const auto [height, width] = config_sides(config, "image_size", 224);
  take_config_number("image_size", height, "img-h", settings);
  take_config_number("image_size", width, "img-w", settings);
  std::vector<int64_t> patch;
  for (const auto& side : config_sides(config, "patch_size", family.usual_patch)) {
    take_config_number("patch_size", side, "patch-dim", settings);
    patch.push_back(settings.patch_dim[0]);
  }
  patch.resize(patch[0] == patch[1] ? 1 : 2);
  settings.patch_dim = patch;
  const PatchGrid grid = train::patch_grid(settings);
  require(!grid.is_padded(),
          fmt::format("a patch_size of {} does not tile an image_size of {}; transformers would "
                      "drop the rest of an image, and vitpar would pad it",
                      fmt::join(grid.patch, " x "), fmt::join(grid.extent, " x ")));
  require(!family.takes_any_size || has_square_grid(grid), "image_size is ", height, " x ", width,
          ", but transformers reads the positions of ", family.name, " as a square");
  if (!family.ratio_key.empty()) {
    const auto ratio = config_value(config, family.ratio_key, 4);
    require(ratio.is_number() && ratio > 0 && ratio <= 1024, family.ratio_key, " is ",
            io::json_excerpt(ratio), ", and must be above 0 and at most 1024");
    take_config_number(family.ratio_key, width_by_ratio(settings, ratio), "ffn-hidden-size",
                       settings);
  }
}

void write_vit_sizes(const Family& family, const config::Settings& settings,
                     nlohmann::json& config) {
  config["image_size"] = sides_in_config(settings.img_h.value_or(0), settings.img_w.value_or(0));
  config["patch_size"] = sides_in_config(settings.patch_dim.front(), settings.patch_dim.back());
  if (!family.ratio_key.empty()) {
    config[family.ratio_key] = ratio_of_width(settings);
  }
}

std::vector<std::string> sizes_beyond(const Family& family, const config::Settings& settings) {
  std::vector<std::string> found;
  if (!family.ratio_key.empty() && ratio_of_width(settings) == 0) {
    found.push_back(fmt::format("--ffn-hidden-size {}, which no whole {} gives",
                                *settings.ffn_hidden_size, family.ratio_key));
  }
  if (settings.img_d || !settings.img_h || !settings.img_w) {
    return found;
  }
  const PatchGrid grid = train::patch_grid(settings);
  const std::string sizes = fmt::format("--img-h {} --img-w {} --patch-dim {}", *settings.img_h,
                                        *settings.img_w, fmt::join(settings.patch_dim, " "));
  const bool has_decoder = settings.task == "mae" && !family.decoder.empty();
  if (grid.is_padded()) {
    found.push_back("the padding of " + sizes);
  } else if (has_decoder && grid.patch[0] != grid.patch[1]) {
    found.push_back("the oblong patches of " + sizes);
  } else if ((has_decoder || family.takes_any_size) && !has_square_grid(grid)) {
    found.push_back("the oblong grid of " + sizes);
  }
  return found;
}

}  // namespace vitpar::huggingface
