// Chooses and configures the transformers image processor that matches a run's preprocessing.

#include <fmt/format.h>

#include <algorithm>

#include "processor.h"
#include "processor_kinds.h"

namespace vitpar::huggingface {
namespace {

using data::Fit;

nlohmann::json processor_sides(const std::vector<int64_t>& sides, const ModelInput& model,
                               const std::string& prefix = "") {
  return {{prefix + "height", sides.empty() ? model.height : sides[0]},
          {prefix + "width", sides.empty() ? model.width : sides[1]}};
}

nlohmann::json processor_size(const Fit& fit, const ModelInput& model) {
  if (fit.mode != Fit::crop && fit.mode != Fit::shortest_edge) {
    return processor_sides(fit.size, model, fit.mode == Fit::within ? "max_" : "");
  }
  nlohmann::json size{
      {"shortest_edge", fit.size.empty() ? std::min(model.height, model.width) : fit.size[0]}};
  if (fit.size.size() > 1) {
    size["longest_edge"] = fit.size[1];
  }
  return size;
}

// Only ConvNext's processor crops twice, and only to a square of the shortest edge.
void write_second_crop(const Fit& fit, nlohmann::json& keys, std::string& notes) {
  const int64_t edge = fit.crop_size[0];
  if (fit.mode != Fit::shortest_edge || fit.size.size() > 1 || edge != fit.crop_size[1] ||
      edge >= kConvNextSquashes || fit.reverses_channels) {
    notes += "; its image processor crops to the model's size alone, and not first to --img-crop";
    return;
  }
  // The processor rounds the quotient down.
  const double resized = keys["size"]["shortest_edge"].get<double>() + 0.5;
  keys["image_processor_type"] = "ConvNextImageProcessor";
  keys["crop_pct"] = static_cast<double>(edge) / resized;
  keys["size"]["shortest_edge"] = edge;
}

void write_processor_geometry(const Fit& fit, const ModelInput& model, bool pillow_takes_it,
                              nlohmann::json& keys, std::string& notes) {
  // Pillow would convert other dtypes to bytes, and take a second or fourth channel for alpha, even
  // in an image of the right size. So resizing is turned off, and the model refuses a wrong size.
  if (!pillow_takes_it && fit.mode != Fit::none && fit.size.empty() && fit.crop_size.empty()) {
    keys["do_resize"] = false;
    keys["size"] = processor_sides({}, model);
    notes += fmt::format("; its image processor does not resize, so give it arrays of {} x {}",
                         model.height, model.width);
    return;
  }
  keys["do_resize"] = fit.mode != Fit::none;
  keys["size"] = processor_size(fit, model);
  if (fit.pads) {
    keys["do_pad"] = true;
    keys["pad_size"] = processor_sides({}, model);
  }
  const bool has_the_size = fit.pads || (fit.mode == Fit::squash && fit.size.empty());
  if (!has_the_size || !fit.crop_size.empty()) {
    // In transformers 4, ViT's own processor cannot crop.
    keys["image_processor_type"] = "BitImageProcessor";
    keys["do_center_crop"] = true;
    keys["crop_size"] = processor_sides(fit.pads ? fit.crop_size : std::vector<int64_t>(), model);
  }
  if (!fit.pads && !fit.crop_size.empty()) {
    write_second_crop(fit, keys, notes);
  }
  if (!pillow_takes_it && fit.mode != Fit::none) {
    notes += "; its image processor needs torchvision to resize these arrays";
  } else if (fit.mode == Fit::crop) {
    notes += fmt::format(
        "; its image processor gives vitpar's pixels for images of {} x {}, and crops others to "
        "within a pixel of vitpar's place{} (training with --img-resize squash or shortest-edge "
        "makes all sizes exact)",
        model.height, model.width,
        model.height == model.width ? "" : ", but adds black to those that are squarer");
  }
}

}  // namespace

Preprocessing in_plain_form(Preprocessing steps, const ModelInput& model) {
  // The channel count is untrusted and may be huge, so a single value is repeated only for a few.
  constexpr int64_t kMostSpelled = 4;
  for (auto* values : {&steps.mean, &steps.stddev}) {
    if (const double first = values->front();
        std::ranges::count(*values, first) == std::ssize(*values)) {
      values->assign(model.channels >= 1 && model.channels <= kMostSpelled ? model.channels : 1,
                     first);
    }
  }
  Fit& fit = steps.fit;
  if (fit.mode == Fit::crop) {
    fit.crop_size.clear();
    fit.pads = false;
  }
  const auto as_pair = [](std::vector<int64_t>& sides) {
    sides = sides.empty() ? sides : std::vector{sides.front(), sides.back()};
  };
  as_pair(fit.crop_size);
  if (fit.mode != Fit::shortest_edge) {
    as_pair(fit.size);
  }
  const std::vector whole{model.height, model.width};
  if (fit.mode == Fit::crop || fit.mode == Fit::none ||
      fit.size == (fit.mode == Fit::shortest_edge ? std::vector{std::ranges::min(whole)} : whole)) {
    fit.size.clear();
  }
  if (fit.crop_size == whole) {
    fit.crop_size.clear();
    fit.pads = false;
  }
  return steps;
}

nlohmann::json write_processor(const Preprocessing& steps, const ModelInput& model, bool raw_values,
                               std::string& notes) {
  const Fit& fit = steps.fit;
  const auto is_all = [](const std::vector<double>& values, double wanted) {
    return std::ranges::count(values, wanted) == std::ssize(values);
  };
  // Only MobileViT's processor reverses the channels, and it cannot normalise or pad.
  if (fit.reverses_channels &&
      (fit.pads || !is_all(steps.mean, 0) || !is_all(steps.stddev, steps.stddev[0]))) {
    notes += "; it has no image processor, since none normalises or pads after --img-bgr";
    return nullptr;
  }
  const auto statistic = [&](const std::vector<double>& values) {
    return std::ssize(values) == model.channels ? nlohmann::json(values)
                                                : nlohmann::json(values[0]);
  };
  const double factor = *fit.rescale / (fit.reverses_channels ? steps.stddev[0] : 1);
  nlohmann::json keys{{"image_processor_type", "ViTImageProcessor"},
                      {"do_convert_rgb", model.channels == 3},
                      {"resample", static_cast<int>(fit.filter)},
                      {"do_center_crop", false},
                      {"do_rescale", factor != 1},
                      {"rescale_factor", factor},
                      {"do_normalize", !fit.reverses_channels},
                      {"image_mean", statistic(steps.mean)},
                      {"image_std", statistic(steps.stddev)}};
  const bool is_grey_or_colour = model.channels == 1 || model.channels == 3;
  if (!is_grey_or_colour) {
    keys["input_data_format"] = "channels_last";
  }
  write_processor_geometry(fit, model, is_grey_or_colour && !raw_values, keys, notes);
  if (fit.reverses_channels) {
    keys["image_processor_type"] = "MobileViTImageProcessor";
    keys["do_flip_channel_order"] = true;
  }
  return keys;
}

}  // namespace vitpar::huggingface
