#pragma once

// Carries out a `Fit`.

#include <optional>

#include "picture.h"
#include "vitpar/core/span.h"

namespace vitpar::data {

using Window = std::array<Span, 3>;  // the pixels of a part, along each axis

// The picture at the model's `extent`. `padding` has a value for each channel.
Picture fit_picture(const Picture& picture, const Fit& fit, const Extent& extent,
                    const std::vector<double>& padding);

// The part of a stored picture that `fit_picture` shows. Nothing if a border is added to it.
std::optional<Box> fitted_box(const Extent& stored, const Fit& fit, const Extent& extent);

Picture with_reversed_channels(const Picture& picture);

// A window of what Pillow makes of a flat picture of bytes at the size `resized`, level for level.
Picture resize_bytes(const Picture& picture, const Extent& resized, const Window& window,
                     Fit::Filter filter);

}  // namespace vitpar::data
