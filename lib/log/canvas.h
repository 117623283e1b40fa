#pragma once

// An RGB image to paint rectangles, other images and text on, and to encode as a PNG.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vitpar::train {

using Rgb = std::array<uint8_t, 3>;

// Places are in pixels from the top left. What falls outside is dropped.
class Canvas {
 public:
  static constexpr int64_t kLetterWidth = 12, kLetterHeight = 18;

  Canvas(int64_t height, int64_t width, Rgb colour = {255, 255, 255})
      : height_(height), width_(width), pixels_(height * width, colour) {}

  int64_t height() const { return height_; }
  int64_t width() const { return width_; }

  void fill(int64_t top, int64_t left, int64_t height, int64_t width, Rgb colour);
  // Each of the image's pixels becomes a square of `zoom` pixels.
  void paste(int64_t top, int64_t left, const Canvas& image, int64_t zoom = 1);
  // A byte that is not printable ASCII shows as a question mark.
  void write(int64_t top, int64_t left, std::string_view text);

  // Returns the means of squares of `side` pixels.
  Canvas reduced(int64_t side) const;
  std::string png() const;

 private:
  int64_t height_, width_;
  std::vector<Rgb> pixels_;
};

}  // namespace vitpar::train
