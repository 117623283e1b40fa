#pragma once

// Figures of an evaluation: rows of panels, each with a caption and a colour scale.

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>
#include <vector>

#include "canvas.h"
#include "vitpar/log/records.h"

namespace vitpar::train {

inline constexpr Rgb kMissingColour{150, 150, 150};

// The colours of evenly spaced values, between which the others are blended.
using Ramp = std::vector<Rgb>;
inline const Ramp kSequentialRamp{
    {68, 1, 84}, {59, 82, 139}, {33, 145, 140}, {94, 201, 98}, {253, 231, 37}};
inline const Ramp kDivergingRamp{
    {30, 80, 170}, {140, 185, 225}, {250, 250, 250}, {240, 160, 130}, {175, 25, 40}};
inline const Ramp kGreyRamp{{0, 0, 0}, {255, 255, 255}};

struct Panel {
  std::string caption;
  Canvas image;
  Canvas legend{0, 0};
};

// The least and the greatest of some finite values.
using ValueRange = std::pair<double, double>;
ValueRange range_of(const std::vector<at::Tensor>& values);

// In these, `values` are [height, width], and one that is not finite is missing.
Panel ramp_panel(std::string caption, const at::Tensor& values, const Ramp& ramp, ValueRange range);
// Shows errors on a diverging scale that is symmetric about 0.
Panel error_panel(std::string caption, const at::Tensor& values);
// The values number the `keys`. The legend lists as many of the named ones as fit.
using Keys = std::vector<std::pair<std::string, Rgb>>;
Panel keyed_panel(std::string caption, const at::Tensor& values, const Keys& keys);
// values: [height, width, 1 or 3], from 0 to 1.
Panel photo_panel(std::string caption, const at::Tensor& values);

struct FigureRow {
  std::string heading;
  std::vector<Panel> panels;
};

// All panels have one size. They are enlarged or reduced by a whole factor, and wide ones are
// stacked.
PictureRecord draw_figure(std::string name, const std::vector<FigureRow>& rows);

}  // namespace vitpar::train
