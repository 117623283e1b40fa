// Decodes TIFF with libtiff. Plain samples keep their dtype and channel count, as scientific images
// need. Palettes, 1-bit images and other colour spaces go through libtiff's 8-bit RGBA conversion.

#include <tiffio.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>

#include "image_formats.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// The I/O callbacks through which libtiff reads a file in memory.
struct TiffSource {
  std::string_view bytes;
  toff_t at = 0;
  std::string first_error;

  static TiffSource& of(thandle_t handle) { return *static_cast<TiffSource*>(handle); }

  static tmsize_t read(thandle_t handle, void* out, tmsize_t count) {
    TiffSource& source = of(handle);
    const size_t done = source.at < source.bytes.size()
                            ? source.bytes.copy(static_cast<char*>(out), count, source.at)
                            : 0;
    source.at += done;
    return static_cast<tmsize_t>(done);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    TiffSource& source = of(handle);
    const toff_t from = whence == SEEK_END ? source.bytes.size() : source.at;
    return source.at = offset + (whence == SEEK_SET ? 0 : from);
  }

  static int keep_error(TIFF* /*file*/, void* handle, const char* /*module*/, const char* format,
                        va_list values) {
    std::array<char, 200> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    if (std::string& first = of(handle).first_error; first.empty()) {
      first = text.data();
    }
    return 1;
  }

  TIFF* open() {
    const auto write = [](thandle_t /*handle*/, void* /*in*/, tmsize_t /*count*/) -> tmsize_t {
      return 0;
    };
    const auto close = [](thandle_t /*handle*/) { return 0; };
    const auto size = [](thandle_t handle) -> toff_t { return of(handle).bytes.size(); };
#if TIFFLIB_VERSION >= 20221213
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(),
        [](TIFF* /*file*/, void* /*handle*/, const char* /*module*/, const char* /*format*/,
           va_list /*values*/) { return 1; },
        nullptr);
    return TIFFClientOpenExt("TIFF", "rm", this, read, write, seek, close, size, nullptr, nullptr,
                             options.get());
#else  // Before 4.5, the library prints its messages.
    return TIFFClientOpen("TIFF", "rm", this, read, write, seek, close, size, nullptr, nullptr);
#endif
  }
};

class TiffDecoder {
 public:
  explicit TiffDecoder(std::string_view bytes) : source_{bytes}, file_(source_.open(), TIFFClose) {
    check(file_ != nullptr);
    height_ = field<uint32_t>(TIFFTAG_IMAGELENGTH);
    width_ = field<uint32_t>(TIFFTAG_IMAGEWIDTH);
    require_few_pixels(height_, width_);
    require(field<const uint8_t*>(TIFFTAG_DNGVERSION) == nullptr && !is_preview(),
            "its first image is only a preview, as in a camera's raw file; convert it to PNG");
    require_one_page();
    samples_ = field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    colours_ = field<uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
    type_ = plain_type();
  }
  TiffDecoder(const TiffDecoder&) = delete;
  TiffDecoder& operator=(const TiffDecoder&) = delete;

  ImageTraits traits() const {
    const bool is_grey = colours_ == PHOTOMETRIC_MINISBLACK || colours_ == PHOTOMETRIC_MINISWHITE;
    const bool alpha = alpha_kind() != EXTRASAMPLE_UNSPECIFIED;
    const bool keeps_samples = type_ && colours_ != PHOTOMETRIC_SEPARATED;
    const int64_t bands = keeps_samples ? samples_ - (alpha ? 1 : 0) : (is_grey ? 1 : 3);
    return {.bands = bands,
            .is_rgb = !is_grey || bands == 3,
            .alpha = alpha,
            .bounded = !type_ || type_ == at::kByte || type_ == at::kUInt16,
            .orientation = orientation()};
  }

  StoredPixels decode() {
    const ImageTraits found = traits();
    if (!type_) {
      return {found, read_converted(found)};
    }
    const at::Tensor pixels = read_plain();
    if (colours_ == PHOTOMETRIC_SEPARATED) {
      return {found, rgb_of_inks(pixels, /*inverted=*/false)};
    }
    if (type_ == at::kByte) {
      straighten<uint8_t>(pixels, found);
    } else if (type_ == at::kUInt16) {
      straighten<uint16_t>(pixels, found);
    }
    return {found, pixels};
  }

 private:
  void check(bool succeeded) const {
    require(succeeded, source_.first_error.empty() ? "it is a damaged TIFF" : source_.first_error);
  }

  template <typename T>
  T field(uint32_t tag, T value = {}) const {
    TIFFGetFieldDefaulted(file_.get(), tag, &value);
    return value;
  }

  bool is_preview() const {
    return (field<uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) != 0;
  }

  // Later pages of another size are previews. A page of the same size would be lost, so it throws.
  void require_one_page() {
    if (TIFFLastDirectory(file_.get()) != 0) {
      return;
    }
    while (TIFFReadDirectory(file_.get()) != 0) {
      require(is_preview() || field<uint32_t>(TIFFTAG_IMAGELENGTH) != height_ ||
                  field<uint32_t>(TIFFTAG_IMAGEWIDTH) != width_,
              "it has several pages; give each a file, or save the stack as a .npy volume");
    }
    check(TIFFSetDirectory(file_.get(), 0) != 0);
  }

  Orientation orientation() const {
    if (uint16_t number = 0; TIFFGetField(file_.get(), TIFFTAG_ORIENTATION, &number) != 0) {
      return Orientation(number);
    }
    uint32_t size = 0;
    const char* xmp = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_XMLPACKET, &size, &xmp);
    return Orientation::of_metadata({}, {xmp, size});
  }

  // Only the one sample that follows grey or RGB can be alpha.
  int alpha_kind() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    const bool may_be = count == 1 && (samples_ == 2 || samples_ == 4);
    return may_be && colours_ != PHOTOMETRIC_SEPARATED ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  // The samples' type, if they can be taken as they are.
  std::optional<at::ScalarType> plain_type() const {
    constexpr std::array kUnsigned{at::kByte, at::kUInt16, at::kUInt32};
    constexpr std::array kSigned{at::kChar, at::kShort, at::kInt, at::kLong};
    constexpr std::array kFloats{at::kHalf, at::kFloat, at::kDouble};
    const size_t bits = field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const auto sized = [&](const auto& types) -> std::optional<at::ScalarType> {
      const auto found = std::ranges::find(
          types, bits, [](at::ScalarType type) { return 8 * c10::elementSize(type); });
      return found == types.end() ? std::nullopt : std::optional(*found);
    };
    const bool is_plain = colours_ == PHOTOMETRIC_MINISBLACK ||
                          colours_ == PHOTOMETRIC_MINISWHITE ||
                          (colours_ == PHOTOMETRIC_RGB && samples_ >= 3);
    switch (field<uint16_t>(TIFFTAG_SAMPLEFORMAT)) {
      case SAMPLEFORMAT_UINT:
      case SAMPLEFORMAT_VOID:
        return is_plain || (colours_ == PHOTOMETRIC_SEPARATED && samples_ >= 4 && bits == 8)
                   ? sized(kUnsigned)
                   : std::nullopt;
      case SAMPLEFORMAT_INT:
        return is_plain ? sized(kSigned) : std::nullopt;
      case SAMPLEFORMAT_IEEEFP:
        return is_plain ? sized(kFloats) : std::nullopt;
      default:
        throw InputError("its values are complex numbers");
    }
  }

  // The rows and columns of a strip or a tile. A tile may overhang the image, within reason.
  std::pair<int64_t, int64_t> block_extent() const {
    if (TIFFIsTiled(file_.get()) == 0) {
      return {std::clamp<int64_t>(field<uint32_t>(TIFFTAG_ROWSPERSTRIP), 1, height_), width_};
    }
    constexpr int64_t kMostOverhang = 2048;
    const int64_t rows = field<uint32_t>(TIFFTAG_TILELENGTH);
    const int64_t columns = field<uint32_t>(TIFFTAG_TILEWIDTH);
    check(rows <= height_ + kMostOverhang && columns <= width_ + kMostOverhang);
    return {rows, columns};
  }

  // A block holds all the samples of its pixels, or one plane of them.
  at::Tensor read_plain() {
    TIFF* file = file_.get();
    const bool has_planes = field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const auto [rows, columns] = block_extent();
    at::Tensor pixels = allocate_pixels(height_, width_, samples_, *type_);
    const at::Tensor block = allocate_pixels(rows, columns, has_planes ? 1 : samples_, *type_);
    const int64_t planes = has_planes ? samples_ : 1;
    const int64_t pixel = samples_ * pixels.element_size(), piece = pixel / planes;
    auto* in = static_cast<char*>(block.data_ptr());
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t top = 0; top < height_; top += rows) {
        for (int64_t left = 0; left < width_; left += columns) {
          const int64_t down = std::min(rows, height_ - top);
          const int64_t across = std::min(columns, width_ - left);
          const int64_t size = down * columns * piece;
          check((TIFFIsTiled(file) != 0
                     ? TIFFReadEncodedTile(file, TIFFComputeTile(file, left, top, 0, plane), in,
                                           static_cast<tmsize_t>(block.nbytes()))
                     : TIFFReadEncodedStrip(file, TIFFComputeStrip(file, top, plane), in, size)) >=
                size);
          // Without planes, a row is one piece.
          const int64_t pieces = planes > 1 ? across : 1, bytes = across * piece / pieces;
          for (int64_t y = 0; y < down; ++y) {
            char* out = static_cast<char*>(pixels.data_ptr()) + ((top + y) * width_ + left) * pixel;
            for (int64_t x = 0; x < pieces; ++x) {
              std::memcpy(out + x * pixel + plane * piece, in + (y * columns + x) * piece, bytes);
            }
          }
        }
      }
    }
    return pixels;
  }

  // Inverts min-is-white images, and undoes premultiplied alpha.
  template <typename T>
  void straighten(const at::Tensor& pixels, const ImageTraits& found) const {
    constexpr uint32_t kFull = std::numeric_limits<T>::max();
    const bool inverts = colours_ == PHOTOMETRIC_MINISWHITE;
    const bool divides = alpha_kind() == EXTRASAMPLE_ASSOCALPHA;
    auto* pixel = static_cast<T*>(pixels.data_ptr());
    for (int64_t i = 0; (inverts || divides) && i < height_ * width_; ++i, pixel += samples_) {
      const uint32_t alpha = divides ? pixel[found.bands] : kFull;
      for (int64_t band = 0; band < found.bands; ++band) {
        const uint32_t value = alpha == 0 ? 0 : std::min(pixel[band] * kFull / alpha, kFull);
        pixel[band] = static_cast<T>(inverts ? kFull - value : value);
      }
    }
  }

  at::Tensor read_converted(const ImageTraits& found) {
    block_extent();
    const at::Tensor packed = allocate_pixels(height_, width_, 1, at::kInt);
    auto* rgba = static_cast<uint32_t*>(packed.data_ptr());
    std::array<char, 1024> refusal{};
    TIFFRGBAImage image{};
    if (TIFFRGBAImageBegin(&image, file_.get(), /*stop=*/1, refusal.data()) == 0) {
      throw InputError(refusal.data());
    }
    // libtiff would mirror but not transpose, so the orientation is applied later instead.
    image.orientation = image.req_orientation = ORIENTATION_TOPLEFT;
    const int done = TIFFRGBAImageGet(&image, rgba, width_, height_);
    TIFFRGBAImageEnd(&image);
    check(done != 0);
    at::Tensor pixels =
        allocate_pixels(height_, width_, found.bands + (found.alpha ? 1 : 0), at::kByte);
    uint8_t* out = pixels.data_ptr<uint8_t>();
    for (int64_t i = 0; i < height_ * width_; ++i) {
      for (int64_t band = 0; band < found.bands; ++band) {
        *out++ = static_cast<uint8_t>(rgba[i] >> (8 * band));
      }
      if (found.alpha) {
        *out++ = TIFFGetA(rgba[i]);
      }
    }
    return pixels;
  }

  TiffSource source_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> file_;
  int64_t height_ = 0, width_ = 0, samples_ = 0;
  int colours_ = 0;  // the photometric interpretation
  std::optional<at::ScalarType> type_;
};

// Either byte order, with 42 or, for BigTIFF, 43.
bool is_tiff(std::string_view opening) {
  constexpr std::array<std::string_view, 4> kOpenings{
      {{"II*\0", 4}, {"MM\0*", 4}, {"II+\0", 4}, {"MM\0+", 4}}};
  return std::ranges::count(kOpenings, opening.substr(0, 4)) > 0;
}

}  // namespace

const ImageFormat kTiffFormat{"TIFF",
                              {".tif", ".tiff"},
                              is_tiff,
                              [](std::string_view bytes) { return TiffDecoder(bytes).traits(); },
                              [](std::string_view bytes, const Decoding& /*decoding*/,
                                 const View* /*view*/) { return TiffDecoder(bytes).decode(); }};

}  // namespace vitpar::data
