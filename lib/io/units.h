#pragma once

// Sizes and times as people read them.

#include <fmt/format.h>

#include <string>

namespace vitpar::io {

// Such as "1.50 GiB".
inline std::string in_bytes(double bytes) {
  return bytes >= 0x1p30 ? fmt::format("{:.2f} GiB", bytes / 0x1p30)
                         : fmt::format("{:.1f} MiB", bytes / 0x1p20);
}

// Such as "1.25 s" or "12.5 ms".
inline std::string in_seconds(double seconds) {
  if (seconds >= 100) {
    return fmt::format("{:.0f} s", seconds);
  }
  return seconds >= 1 ? fmt::format("{:.2f} s", seconds) : fmt::format("{:.1f} ms", seconds * 1e3);
}

}  // namespace vitpar::io
