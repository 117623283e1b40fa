// Decodes JPEG with libjpeg-turbo. The library reports errors by longjmp, so no object with a
// destructor may be created between a setjmp and the library's calls.

#include <cmath>
#include <csetjmp>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "image_formats.h"
#include "vitpar/core/error.h"
#include "vitpar/core/span.h"

namespace vitpar::data {
namespace {

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = &failure_;
    errors_.error_exit = [](j_common_ptr state) {
      std::longjmp(*static_cast<std::jmp_buf*>(state->client_data), 1);
    };
    // libjpeg would fill a truncated image with grey. Its other warnings are harmless.
    errors_.emit_message = [](j_common_ptr state, int /*level*/) {
      if (state->err->msg_code == JWRN_JPEG_EOF || state->err->msg_code == JWRN_HIT_MARKER) {
        state->err->error_exit(state);
      }
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  ImageTraits read_header(std::string_view bytes) {
    if (setjmp(failure_) != 0) {
      throw_failure();
    }
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&state_, TRUE);
    require_few_pixels(state_.image_height, state_.image_width);
    const int64_t bands = state_.out_color_space == JCS_CMYK ? 3 : state_.num_components;
    return {.bands = bands,
            .is_rgb = bands == 3,
            .orientation = Orientation::of_metadata(segment({"Exif\0\0", 6}),
                                                    segment("http://ns.adobe.com/xap/1.0/"))};
  }

  // Decodes the whole image or, given a view, only the region that the view needs.
  StoredPixels decode(std::string_view bytes, const Decoding& decoding, const View* view) {
    result_.traits = read_header(bytes);
    if (setjmp(failure_) != 0) {
      throw_failure();
    }
    if (view != nullptr) {
      start_around(*view, decoding.upright ? result_.traits.orientation : Orientation());
    } else {
      jpeg_start_decompress(&state_);
      rows_ = {0, state_.output_height};
    }
    at::Tensor& pixels = result_.pixels;
    pixels = allocate_pixels(rows_.size(), state_.output_width, state_.num_components, at::kByte);
    uint8_t* row = pixels.data_ptr<uint8_t>();
    while (state_.output_scanline < rows_.end) {
      const int64_t count = jpeg_read_scanlines(&state_, &row, 1);
      row += count * pixels.stride(1);
    }
    if (state_.out_color_space == JCS_CMYK) {
      // The inks are stored inverted, as Adobe's programs write them.
      pixels = rgb_of_inks(pixels, /*inverted=*/true);
    }
    return result_;
  }

 private:
  [[noreturn]] void throw_failure() {
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message.data());
    throw InputError(message.data());
  }

  // The first of the saved segments that starts with `name`.
  std::string_view segment(std::string_view name) const {
    for (jpeg_saved_marker_ptr saved = state_.marker_list; saved != nullptr; saved = saved->next) {
      const std::string_view data(reinterpret_cast<const char*>(saved->data), saved->data_length);
      if (data.starts_with(name)) {
        return data;
      }
    }
    return {};
  }

  // Starts decoding the region around the view's box, at a reduced scale if possible. libjpeg has
  // SIMD code only for the scales that are powers of two, so other scales would save nothing.
  void start_around(const View& view, const Orientation& orientation) {
    const Extent stored{1, state_.image_height, state_.image_width};
    const Extent wanted = orientation.turn(view.extent);
    Box& box =
        result_.box.emplace(orientation.to_stored(view.choose(orientation.turn(stored)), stored));
    state_.scale_num = state_.scale_denom = 1;
    while (state_.scale_denom < 8 && box.size[1] >= 2 * static_cast<double>(wanted[1]) &&
           box.size[2] >= 2 * static_cast<double>(wanted[2])) {
      state_.scale_denom *= 2;
      for (size_t axis = 1; axis < 3; ++axis) {
        box.begin[axis] /= 2;
        box.size[axis] /= 2;
      }
    }
    jpeg_start_decompress(&state_);
    const auto around = [&](size_t axis, int64_t available) {
      // Chroma has half the resolution, and is interpolated worse at the decoded region's edges.
      const double margin = filter_reach(box.size[axis], wanted[axis]) + 2;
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
  StoredPixels result_;
};

}  // namespace

const ImageFormat kJpegFormat{
    "JPEG",
    {".jpg", ".jpeg", ".jpe", ".jfif"},
    [](std::string_view opening) { return opening.starts_with("\xFF\xD8\xFF"); },
    [](std::string_view bytes) { return JpegDecoder().read_header(bytes); },
    [](std::string_view bytes, const Decoding& decoding, const View* view) {
      return JpegDecoder().decode(bytes, decoding, view);
    }};

}  // namespace vitpar::data
