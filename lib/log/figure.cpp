// Colours the panels of a figure, and lays them out.

#include "figure.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "vitpar/core/span.h"

namespace vitpar::train {
namespace {

// In pixels.
constexpr int64_t kFigureMargin = 16, kTextLine = Canvas::kLetterHeight + 6;
constexpr int64_t kLegendWidth = 264, kScaleHeight = 12, kLegendHeight = 2 * kTextLine;
constexpr int64_t kWidestRow = 1536, kTallestPanel = 448, kLargestZoom = 48;

int64_t text_width(const std::string& text) { return std::ssize(text) * Canvas::kLetterWidth; }

Rgb colour_at(const Ramp& ramp, double share) {
  const double place = std::clamp(share, 0.0, 1.0) * static_cast<double>(ramp.size() - 1);
  const size_t before = std::min(static_cast<size_t>(place), ramp.size() - 2);
  Rgb colour{};
  for (size_t part = 0; part < 3; ++part) {
    colour[part] = static_cast<uint8_t>(std::lround(std::lerp(
        ramp[before][part], ramp[before + 1][part], place - static_cast<double>(before))));
  }
  return colour;
}

// `colour_of` gets the address of a pixel's values.
template <typename ColourOf>
Canvas paint_values(const at::Tensor& values, const ColourOf& colour_of) {
  const auto plain = values.to(at::kDouble).contiguous();
  const int64_t channels = plain.dim() == 3 ? plain.size(2) : 1;
  Canvas image(plain.size(0), plain.size(1), kMissingColour);
  const double* pixel = plain.const_data_ptr<double>();
  for (int64_t y = 0; y < image.height(); ++y) {
    for (int64_t x = 0; x < image.width(); ++x, pixel += channels) {
      if (std::all_of(pixel, pixel + channels, [](double value) { return std::isfinite(value); })) {
        image.fill(y, x, 1, 1, colour_of(pixel));
      }
    }
  }
  return image;
}

Canvas scale_legend(const Ramp& ramp, ValueRange range) {
  Canvas legend(kLegendHeight, kLegendWidth);
  for (int64_t x = 0; x < kLegendWidth; ++x) {
    legend.fill(0, x, kScaleHeight, 1,
                colour_at(ramp, static_cast<double>(x) / (kLegendWidth - 1)));
  }
  // A narrow range far from 0, as of a pressure, needs more digits.
  const auto [low, high] = range;
  const double ratio = high > low ? std::max(std::abs(low), std::abs(high)) / (high - low) : 1;
  const int digits = std::clamp(3 + static_cast<int>(std::lround(std::log10(ratio))), 3, 6);
  const auto label = [&](double value) {
    const bool is_whole = std::abs(value) >= 1e3 && std::abs(value) < 1e7 && high - low >= 100;
    return is_whole ? fmt::format("{:.0f}", value) : fmt::format("{:.{}g}", value, digits);
  };
  legend.write(kScaleHeight + 4, 0, label(low));
  legend.write(kScaleHeight + 4, kLegendWidth - text_width(label(high)), label(high));
  return legend;
}

}  // namespace

ValueRange range_of(const std::vector<at::Tensor>& values) {
  const auto all = at::stack(values).to(at::kDouble);
  const auto known = all.masked_select(all.isfinite());
  return known.numel() == 0 ? ValueRange()
                            : ValueRange(known.min().item<double>(), known.max().item<double>());
}

Panel ramp_panel(std::string caption, const at::Tensor& values, const Ramp& ramp,
                 ValueRange range) {
  const double span = range.second - range.first;
  const auto colour_of = [&](const double* value) {
    return colour_at(ramp, span > 0 && std::isfinite(span) ? (*value - range.first) / span : 0.5);
  };
  return {std::move(caption), paint_values(values, colour_of), scale_legend(ramp, range)};
}

Panel error_panel(std::string caption, const at::Tensor& values) {
  const double largest = range_of({values.abs()}).second;
  return ramp_panel(std::move(caption), values, kDivergingRamp, {0 - largest, largest});
}

Panel keyed_panel(std::string caption, const at::Tensor& values, const Keys& keys) {
  constexpr int64_t kSwatch = 14, kGap = 4;
  Canvas legend(kLegendHeight, kLegendWidth);
  int64_t top = 0, left = 0;
  for (const auto& [name, colour] : keys) {
    if (name.empty()) {
      continue;
    }
    const int64_t width = kSwatch + kGap + text_width(name);
    if (left + width > kLegendWidth) {
      top += kTextLine;
      left = 0;
    }
    legend.fill(top, left, kSwatch, kSwatch, colour);
    legend.write(top, left + kSwatch + kGap, name);
    left += width + Canvas::kLetterWidth;
  }
  const auto colour_of = [&](const double* value) {
    return keys.at(static_cast<size_t>(*value)).second;
  };
  return {std::move(caption), paint_values(values, colour_of), std::move(legend)};
}

Panel photo_panel(std::string caption, const at::Tensor& values) {
  const auto colour_of = [](const double* parts) {
    return Rgb{colour_at(kGreyRamp, parts[0])[0], colour_at(kGreyRamp, parts[1])[0],
               colour_at(kGreyRamp, parts[2])[0]};
  };
  return {std::move(caption), paint_values(values.expand({-1, -1, 3}), colour_of)};
}

PictureRecord draw_figure(std::string name, const std::vector<FigureRow>& rows) {
  const Canvas& first = rows.at(0).panels.at(0).image;
  const int64_t height = first.height(), width = first.width();
  const int64_t columns = width >= 4 * height ? 1 : 2 * width >= 3 * height ? 2 : 4;
  const int64_t room = kWidestRow / columns;
  const int64_t shrink = std::max(ceil_div(width, room), ceil_div(height, kTallestPanel));
  const int64_t zoom =
      std::clamp<int64_t>(std::min(room / width, kTallestPanel / height), 1, kLargestZoom);
  const int64_t shown_height = ceil_div(height, shrink) * zoom;
  const int64_t shown_width = ceil_div(width, shrink) * zoom;
  const int64_t cell_height = kTextLine + shown_height + kFigureMargin / 2 + kLegendHeight;
  const int64_t cell_width = std::max(shown_width, kLegendWidth) + kFigureMargin;
  const auto height_of = [&](const FigureRow& row) {
    return kTextLine + kFigureMargin / 2 + ceil_div(std::ssize(row.panels), columns) * cell_height;
  };

  int64_t total_height = kFigureMargin, total_width = columns * cell_width;
  for (const FigureRow& row : rows) {
    total_height += height_of(row);
    total_width =
        std::max(total_width, std::min(text_width(row.heading), kWidestRow) + kFigureMargin);
  }
  Canvas figure(total_height, kFigureMargin + total_width);
  for (int64_t row_top = kFigureMargin; const FigureRow& row : rows) {
    figure.write(row_top, kFigureMargin, row.heading);
    for (int64_t index = 0; const Panel& panel : row.panels) {
      const int64_t top = row_top + kTextLine + kFigureMargin / 2 + index / columns * cell_height;
      const int64_t left = kFigureMargin + index % columns * cell_width;
      figure.write(top, left, panel.caption.substr(0, cell_width / Canvas::kLetterWidth - 1));
      figure.fill(top + kTextLine - 1, left - 1, shown_height + 2, shown_width + 2, {90, 90, 90});
      figure.paste(top + kTextLine, left, panel.image.reduced(shrink), zoom);
      figure.paste(top + cell_height - kLegendHeight, left, panel.legend);
      ++index;
    }
    row_top += height_of(row);
  }
  return {std::move(name), figure.height(), figure.width(), figure.png()};
}

}  // namespace vitpar::train
