// Both libraries report errors by longjmp, so no object with a destructor is made between a setjmp
// and their calls.

#include <ATen/ops/empty.h>
#include <png.h>

#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstring>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "files.h"
#include "picture.h"
#include "vitpar/core/error.h"
#include "vitpar/core/span.h"

namespace vitpar::data {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28;

void require_few_pixels(int64_t height, int64_t width) {
  require(height * width <= kMostPixels, "it has ", width, " x ", height,
          " pixels, and the limit is ", kMostPixels);
}

struct Decoded {
  at::Tensor pixels;       // [1, height, width, channels]
  std::optional<Box> box;  // if they are only those around a view's box: where it is among them
};

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = &failure_;
    errors_.error_exit = [](j_common_ptr state) {
      std::longjmp(*static_cast<std::jmp_buf*>(state->client_data), 1);
    };
    // The library would fill what is missing with grey. Its other warnings are harmless.
    errors_.emit_message = [](j_common_ptr state, int /*level*/) {
      if (state->err->msg_code == JWRN_JPEG_EOF || state->err->msg_code == JWRN_HIT_MARKER) {
        state->err->error_exit(state);
      }
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  // All of it, or if there is a view, what that needs.
  Decoded decode(std::string_view bytes, const View* view) {
    if (setjmp(failure_) != 0) {
      std::array<char, JMSG_LENGTH_MAX> message{};
      errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message.data());
      throw InputError(message.data());
    }
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    jpeg_read_header(&state_, TRUE);
    require_few_pixels(state_.image_height, state_.image_width);
    if (view != nullptr) {
      start_around(*view);
    } else {
      jpeg_start_decompress(&state_);
      rows_ = {0, state_.output_height};
    }
    pixels_ = at::empty({1, rows_.size(), state_.output_width, state_.num_components}, at::kByte);
    uint8_t* row = pixels_.data_ptr<uint8_t>();
    while (state_.output_scanline < rows_.end) {
      const int64_t count = jpeg_read_scanlines(&state_, &row, 1);
      row += count * pixels_.stride(1);
    }
    if (state_.out_color_space != JCS_CMYK) {
      return {pixels_, box_};
    }
    // The inks are stored inverted, as Adobe's programs write them.
    uint8_t* ink = pixels_.data_ptr<uint8_t>();
    for (int64_t i = 0; i < pixels_.numel(); ++i) {
      ink[i] = static_cast<uint8_t>((ink[i] * ink[i | 3] + 127) / 255);
    }
    return {pixels_.narrow(3, 0, 3), box_};
  }

 private:
  // The library has vector code for the scales that are powers of two, so others would save
  // nothing.
  void start_around(const View& view) {
    Box& box = box_.emplace(view.choose({1, state_.image_height, state_.image_width}));
    state_.scale_num = state_.scale_denom = 1;
    while (state_.scale_denom < 8 && box.size[1] >= 2 * static_cast<double>(view.extent[1]) &&
           box.size[2] >= 2 * static_cast<double>(view.extent[2])) {
      state_.scale_denom *= 2;
      for (size_t axis = 1; axis < 3; ++axis) {
        box.begin[axis] /= 2;
        box.size[axis] /= 2;
      }
    }
    jpeg_start_decompress(&state_);
    const auto around = [&](size_t axis, int64_t available) {
      // Colour has half the resolution, and is interpolated worse at the edges of what is decoded.
      const double margin = filter_reach(box.size[axis], view.extent[axis]) + 2;
      return intersect({std::llround(box.begin[axis] - margin),
                        std::llround(box.begin[axis] + box.size[axis] + margin)},
                       {0, available});
    };
    rows_ = around(1, state_.output_height);
    const Span columns = around(2, state_.output_width);
    auto left = static_cast<JDIMENSION>(columns.begin);
    auto width = static_cast<JDIMENSION>(columns.size());
    jpeg_crop_scanline(&state_, &left, &width);  // which moves `left` to the start of a block
    jpeg_skip_scanlines(&state_, static_cast<JDIMENSION>(rows_.begin));
    box.begin[1] -= static_cast<double>(rows_.begin);
    box.begin[2] -= left;
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf failure_{};
  Span rows_;
  std::optional<Box> box_;
  at::Tensor pixels_;
};

class PngDecoder {
 public:
  PngDecoder()
      : png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, &message_,
            [](png_structp png, const char* message) {
              *static_cast<std::string*>(png_get_error_ptr(png)) = message;
              png_longjmp(png, 1);
            },
            [](png_structp /*png*/, const char* /*warning*/) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  // With its alpha channel, if it has any transparency.
  at::Tensor decode(std::string_view bytes) {
    rest_ = bytes;
    if (setjmp(png_jmpbuf(png_)) != 0) {
      throw InputError(message_);
    }
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep out, size_t count) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (count > rest.size()) {
        png_error(png, "it is cut short");
      }
      std::memcpy(out, rest.data(), count);
      rest.remove_prefix(count);
    });
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    require_few_pixels(height, width);
    pixels_ = at::empty({1, height, width, png_get_channels(png_, info_)},
                        png_get_bit_depth(png_, info_) == 16 ? at::kUInt16 : at::kByte);
    for (int64_t row = 0; row < passes * pixels_.size(1); ++row) {
      png_read_row(png_,
                   static_cast<uint8_t*>(pixels_.data_ptr()) +
                       row % pixels_.size(1) * png_get_rowbytes(png_, info_),
                   nullptr);
    }
    return pixels_;
  }

 private:
  std::string message_;
  png_structp png_;
  png_infop info_;
  std::string_view rest_;
  at::Tensor pixels_;
};

// From grey or colour, with or without alpha.
Picture with_channels(const Picture& source, int64_t channels) {
  const int64_t colours = source.channels < 3 ? 1 : 3;
  channels = channels == 0 ? colours : channels;
  if (source.channels == channels) {
    return source;
  }
  const auto read = [=, values = std::vector<float>()](int64_t row, int64_t x, int64_t length,
                                                       float* out) mutable {
    values.resize(length * source.channels);
    source.read(row, x, length, values.data());
    for (int64_t i = 0; i < length; ++i) {
      const float* pixel = &values[i * source.channels];
      const float alpha = source.channels > colours ? pixel[colours] : 1;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float value =
            colours > channels ? luminance(pixel) : pixel[colours > 1 ? channel : 0];
        *out++ = alpha * value + (1 - alpha);
      }
    }
  };
  // Only grey that is repeated keeps its levels.
  return {source.extent, channels, read, source.from_bytes, source.channels > 1};
}

Decoded decode_file(const std::string& path, const View* view) {
  const std::string bytes = read_file(path);
  try {
    const bool is_png = bytes.starts_with("\x89PNG");
    require(is_png || bytes.starts_with("\xFF\xD8"),
            bytes.empty() ? "it is empty" : "it is neither a JPEG nor a PNG");
    return is_png ? Decoded{PngDecoder().decode(bytes)} : JpegDecoder().decode(bytes, view);
  } catch (const InputError& cause) {
    throw InputError(concat("cannot decode ", path, ": ", cause.what()));
  }
}

Picture picture_of_file(const at::Tensor& pixels, int64_t channels) {
  const float level = pixels.scalar_type() == at::kByte ? kLevel : 1.0F / 65535;
  return with_channels(picture_of(pixels, level), channels);
}

}  // namespace

Picture decode_image(const std::string& path, int64_t channels) {
  return picture_of_file(decode_file(path, nullptr).pixels, channels);
}

Picture decode_image(const std::string& path, int64_t channels, const View& view) {
  const auto [pixels, box] = decode_file(path, view.may_approximate ? &view : nullptr);
  const Picture picture = picture_of_file(pixels, channels);
  return resample(picture, box ? *box : view.choose(picture.extent), view.extent);
}

}  // namespace vitpar::data
