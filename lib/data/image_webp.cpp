// Decodes WebP with libwebp. An animation gives its first frame.

#include <webp/demux.h>

#include <cstring>
#include <memory>

#include "image_formats.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

WebPData as_webp_data(std::string_view bytes) {
  return {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

std::string_view webp_chunk(const WebPDemuxer* file, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(file, name, 1, &found) == 0) {
    return {};
  }
  const std::string_view bytes(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return bytes;
}

ImageTraits probe_webp(std::string_view bytes) {
  const WebPData data = as_webp_data(bytes);
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  require(file != nullptr, "it is a WebP that is cut short or damaged");
  require_few_pixels(WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT),
                     WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH));
  return {.alpha = (WebPDemuxGetI(file.get(), WEBP_FF_FORMAT_FLAGS) & ALPHA_FLAG) != 0,
          .orientation = Orientation::of_metadata(webp_chunk(file.get(), "EXIF"),
                                                  webp_chunk(file.get(), "XMP "))};
}

// The decoder of animations also reads still images, and always gives RGBA.
StoredPixels decode_webp(std::string_view bytes, const Decoding& /*decoding*/,
                         const View* /*view*/) {
  const ImageTraits traits = probe_webp(bytes);
  const WebPData data = as_webp_data(bytes);
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int time = 0;
  require(decoder != nullptr && WebPAnimDecoderGetInfo(decoder.get(), &canvas) != 0 &&
              WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) != 0,
          "it is a WebP with damaged pixels");
  const at::Tensor pixels =
      allocate_pixels(canvas.canvas_height, canvas.canvas_width, traits.alpha ? 4 : 3, at::kByte);
  uint8_t* out = pixels.data_ptr<uint8_t>();
  if (traits.alpha) {
    std::memcpy(out, rgba, pixels.nbytes());
  } else {
    for (int64_t i = 0, count = pixels.numel() / 3; i < count; ++i) {
      std::memcpy(out + 3 * i, rgba + 4 * i, 3);
    }
  }
  return {traits, pixels};
}

bool is_webp(std::string_view opening) {
  return opening.starts_with("RIFF") && opening.size() >= 12 && opening.substr(8, 4) == "WEBP";
}

}  // namespace

const ImageFormat kWebpFormat{"WebP", {".webp"}, is_webp, probe_webp, decode_webp};

}  // namespace vitpar::data
