// Loads BMP and PNM with TurboJPEG, through an in-memory file since its loader needs a file name.

#include <fmt/format.h>
#include <sys/mman.h>
#include <turbojpeg.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>

#include "image_formats.h"
#include "vitpar/core/error.h"

namespace vitpar::data {

at::Tensor load_with_turbojpeg(std::string_view bytes, bool wide) {
  const int descriptor = ::memfd_create("image", MFD_CLOEXEC);
  const auto close = [](std::FILE* stream) { std::fclose(stream); };
  const std::unique_ptr<std::FILE, decltype(close)> file(::fdopen(descriptor, "w"), close);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0) {
    const std::error_code error(errno, std::generic_category());
    throw Error("cannot keep an image in memory: " + error.message());
  }
  const std::string name = fmt::format("/proc/self/fd/{}", descriptor);
  int width = 0, height = 0, layout = TJPF_UNKNOWN;
  void* loaded = nullptr;
  if (wide) {
#ifdef TJ_NUMINIT
    const std::unique_ptr<void, void (*)(tjhandle)> handle(tj3Init(TJINIT_COMPRESS), tj3Destroy);
    loaded = tj3LoadImage16(handle.get(), name.c_str(), &width, 1, &height, &layout);
#else
    throw InputError("it has more than 8 bits to a value, which needs libjpeg-turbo 3");
#endif
  } else {
    loaded = tjLoadImage(name.c_str(), &width, 1, &height, &layout, 0);
  }
  const std::unique_ptr<uint8_t, void (*)(uint8_t*)> owner(static_cast<uint8_t*>(loaded), tjFree);
  if (!owner) {
    throw InputError(tjGetErrorStr2(nullptr));
  }

  const bool grey = layout == TJPF_GRAY;
  at::Tensor pixels = allocate_pixels(height, width, grey ? 1 : 3, wide ? at::kUInt16 : at::kByte);
  if (grey || layout == TJPF_RGB) {
    std::memcpy(pixels.data_ptr(), loaded, pixels.nbytes());
    return pixels;
  }
  const uint8_t* in = owner.get();
  uint8_t* out = pixels.data_ptr<uint8_t>();
  for (int64_t i = 0; i < int64_t{height} * width; ++i, in += tjPixelSize[layout]) {
    *out++ = in[tjRedOffset[layout]];
    *out++ = in[tjGreenOffset[layout]];
    *out++ = in[tjBlueOffset[layout]];
  }
  return pixels;
}

}  // namespace vitpar::data
