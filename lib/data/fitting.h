#pragma once

// Resizes, crops and pads a picture as a `Fit` specifies.

#include <optional>

#include "picture.h"
#include "vitpar/core/span.h"

namespace vitpar::data {

using Window = std::array<Span, 3>;  // a region, as its range of pixels along each axis

// The picture at the model's `extent`. `padding` has a value for each channel.
Picture fit_picture(const Picture& picture, const Fit& fit, const Extent& extent,
                    const std::vector<double>& padding);

// The region of a stored picture that `fit_picture` shows; nullopt if it also adds a border.
std::optional<Box> fitted_box(const Extent& stored, const Fit& fit, const Extent& extent);

Picture with_reversed_channels(const Picture& picture);

// A window of a 2-D uint8 picture that is resized to `resized`, with exactly Pillow's values.
Picture resize_bytes(const Picture& picture, const Extent& resized, const Window& window,
                     Fit::Filter filter);

}  // namespace vitpar::data
