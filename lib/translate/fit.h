#pragma once

// Between the options whose names start with img- and a `data::Fit`.

#include <algorithm>

#include "vitpar/config/settings.h"
#include "vitpar/core/error.h"
#include "vitpar/data/fit.h"

namespace vitpar::train {

inline data::Fit fit_of(const config::Settings& settings) {
  using data::Fit;
  require(settings.img_resize_to.size() <= 2, "--img-resize-to has ", settings.img_resize_to.size(),
          " values; give one or two");
  require(settings.img_crop.size() <= 2, "--img-crop has ", settings.img_crop.size(),
          " values; give a side, or a height and a width");
  require(!settings.img_rescale || (!settings.data_mean.empty() && !settings.data_std.empty()),
          "--img-rescale says on which scale --data-mean and --data-std are; give both");
  const auto number = [](const auto& names, std::string_view name) {
    return std::ranges::find(names, name) - names.begin();
  };
  return {.mode = static_cast<Fit::Mode>(number(Fit::kModeNames, settings.img_resize)),
          .filter = static_cast<Fit::Filter>(number(Fit::kFilterNames, settings.img_resample)),
          .size = settings.img_resize_to,
          .crop_size = settings.img_crop,
          .pads = settings.img_pad,
          .reverses_channels = settings.img_bgr,
          .rescale = settings.img_rescale};
}

inline void set_fit(config::Settings& settings, const data::Fit& fit) {
  settings.img_resize = data::Fit::kModeNames[fit.mode];
  settings.img_resample = data::Fit::kFilterNames[fit.filter];
  settings.img_resize_to = fit.size;
  settings.img_crop = fit.crop_size;
  settings.img_pad = fit.pads;
  settings.img_bgr = fit.reverses_channels;
  settings.img_rescale = fit.rescale;
}

}  // namespace vitpar::train
