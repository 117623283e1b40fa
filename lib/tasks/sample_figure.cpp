// Chooses the slice, the channels and the panels that show a sample.

#include "sample_figure.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace vitpar::tasks {
namespace {

using train::FigureRow;
using train::Panel;

constexpr int64_t kMostShownChannels = 3;

// Reduces a volume to the middle one of its slices that have a target, across its shortest axis.
void take_middle_slice(ShownSample& sample) {
  const auto sides = sample.target.sizes().slice(0, 3);
  const int64_t axis = std::ranges::min_element(sides) - sides.begin();
  const auto known = sample.target.isfinite().movedim(axis, 0).flatten(1).any(1).nonzero();
  const int64_t index =
      known.numel() > 0 ? known[known.size(0) / 2].item<int64_t>() : sides[axis] / 2;
  for (at::Tensor* values : {&sample.input, &sample.target, &sample.prediction}) {
    *values = values->select(axis, index);
  }
  sample.title += fmt::format(", middle slice across {}", "zyx"[axis]);
  sample.y_points_up |= axis > 0;  // the rows are then along z
}

// Class 0 is dark, and the golden angle keeps the hues of the others apart.
train::Keys class_keys(const at::Tensor& shown, int64_t classes) {
  const auto counts = shown.nan_to_num().to(at::kLong).flatten().bincount({}, classes);
  train::Keys keys;
  for (int64_t label = 0; label < classes; ++label) {
    const double hue = 0.7 + 2.4 * static_cast<double>(label - 1);
    const auto part = [&](int third) {
      return static_cast<uint8_t>(150 + 105 * std::cos(hue - third * 2 * std::numbers::pi / 3));
    };
    keys.emplace_back(counts[label].item<int64_t>() > 0 ? std::to_string(label) : "",
                      label == 0 ? train::Rgb{20, 20, 30} : train::Rgb{part(0), part(1), part(2)});
  }
  return keys;
}

FigureRow segment_row(const ShownSample& sample) {
  const auto input = sample.input.select(2, 0);
  const auto target = sample.target.select(2, 0);
  const auto chosen = sample.prediction.argmax(2).to(at::kDouble).masked_fill(target.isnan(), NAN);
  const auto keys = class_keys(at::stack({target, chosen}), sample.prediction.size(2));
  train::Keys faults{{"missed", train::kDivergingRamp.front()},
                     {"extra", train::kDivergingRamp.back()},
                     {sample.prediction.size(2) > 2 ? "wrong class" : "", {240, 180, 0}},
                     {"", train::kDivergingRamp[2]}};
  const auto fault = at::full_like(chosen, 2)
                         .masked_fill(chosen.eq(0), 0)
                         .masked_fill(target.eq(0), 1)
                         .masked_fill(chosen.eq(target), 3)
                         .masked_fill(target.isnan(), NAN);
  // Grey stands for a missing value, if there is one.
  const auto& ramp = input.isnan().any().item<bool>() ? train::kSequentialRamp : train::kGreyRamp;
  return {
      sample.title,
      {train::ramp_panel("input", input, ramp, train::range_of({input})),
       train::keyed_panel("target", target, keys), train::keyed_panel("prediction", chosen, keys),
       train::keyed_panel("error", fault, faults)}};
}

// A forecast's input shares the scale of its target.
std::vector<Panel> dense_panels(const ShownSample& sample, int64_t channel) {
  const auto& forecast = sample.forecast_channels;
  const bool is_same = !forecast.empty() && forecast[channel] >= 0;
  const int64_t shown = is_same ? forecast[channel] : channel % sample.input.size(2);
  const auto input = sample.input.select(2, shown);
  const auto target = sample.target.select(2, channel);
  const auto prediction = sample.prediction.select(2, channel).masked_fill(target.isnan(), NAN);
  const auto range = train::range_of({target, prediction, is_same ? input : target});
  return {train::ramp_panel(is_same ? "input" : "input " + sample.input_names.at(shown), input,
                            train::kSequentialRamp, is_same ? range : train::range_of({input})),
          train::ramp_panel("target", target, train::kSequentialRamp, range),
          train::ramp_panel("prediction", prediction, train::kSequentialRamp, range),
          train::error_panel("prediction - target", prediction - target)};
}

// These are [height, width, some channels], which are one unless they are a photo's.
std::vector<Panel> mae_panels(const at::Tensor& original, const at::Tensor& painted,
                              bool is_photo) {
  const auto is_visible = painted.isnan();
  const auto whole = at::where(is_visible | original.isnan(), original, painted);
  const auto range = train::range_of({original, whole});
  const auto panel = [&](const char* caption, const at::Tensor& values) {
    return is_photo ? train::photo_panel(caption, values)
                    : train::ramp_panel(caption, values.squeeze(2), train::kSequentialRamp, range);
  };
  return {panel("original", original), panel("visible", original.masked_fill(~is_visible, NAN)),
          panel("reconstruction", whole), train::error_panel("error", (whole - original).mean(2))};
}

}  // namespace

std::vector<FigureRow> sample_figure(const std::string& task, ShownSample sample) {
  if (sample.target.dim() == 4) {
    take_middle_slice(sample);
  }
  for (at::Tensor* values : {&sample.input, &sample.target, &sample.prediction}) {
    *values = (sample.y_points_up ? values->flip(0) : *values).to(at::kDouble);
  }
  if (task == "segment") {
    return {segment_row(sample)};
  }
  if (sample.is_photo) {
    return {{sample.title, mae_panels(sample.target, sample.prediction, true)}};
  }
  const int64_t channels = sample.target.size(2);
  const int64_t shown = std::min(channels, kMostShownChannels);
  std::vector<FigureRow> rows;
  for (int64_t row = 0; row < shown; ++row) {
    const int64_t channel = row * channels / shown;
    const auto only = [&](const at::Tensor& values) { return values.narrow(2, channel, 1); };
    const std::string& name = sample.target_names.at(channel);
    const bool is_named = name != std::to_string(channel);
    rows.push_back({fmt::format("{}: {}{}", sample.title, is_named ? "" : "channel ", name),
                    task == "mae" ? mae_panels(only(sample.target), only(sample.prediction), false)
                                  : dense_panels(sample, channel)});
  }
  return rows;
}

}  // namespace vitpar::tasks
