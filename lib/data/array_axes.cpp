// Infers which of an array's axes are the depth and the channels.

#include <fmt/format.h>
#include <fmt/ostream.h>

#include "image_arrays.h"
#include "vitpar/core/error.h"

namespace vitpar::data {

ArrayAxes with_all_axes(const std::string& path, StoredArray array, const ImageOptions& options) {
  constexpr int64_t kMostUsualChannels = 4;
  const at::Tensor values = array.values;
  require(values.dim() >= 3 && values.dim() <= 5, path, " has ",
          std::max<int64_t>(values.dim(), 1) - 1,
          " axes for each image, where [(D,) H, W, (C)] is needed");
  const auto as = [&](at::Tensor all_axes, bool is_volume) {
    return ArrayAxes{{std::move(all_axes), array.big_endian}, is_volume};
  };
  const at::IntArrayRef shape = values.sizes().slice(1);
  if (shape.size() == 2) {
    return as(values.unsqueeze(1).unsqueeze(-1), false);
  }
  const int64_t first = shape[0], last = shape.back();
  const bool may_be_first = first <= kMostUsualChannels && last > kMostUsualChannels;
  const bool is_last = options.channels ? options.channels == last : last <= kMostUsualChannels;
  const bool is_first = !is_last && options.channels == first;
  if (shape.size() == 4) {
    if (is_first) {
      return as(values.movedim(1, -1), true);
    }
    if (may_be_first && !is_last && !options.depth) {
      throw InputError(
          fmt::format("{} holds volumes of shape {}; give --num-channels {} if they have their "
                      "channels first, or --num-channels {} if last",
                      path, fmt::streamed(shape), first, last));
    }
    return as(values, true);
  }
  if (!options.depth && (is_last || is_first)) {
    return as((is_first ? values.movedim(1, -1) : values).unsqueeze(1), false);
  }
  // No image has as many channels as rows and columns.
  const bool is_cube = first == last && shape[1] == last;
  if (!options.depth && !is_cube && (options.channels != 1 || may_be_first)) {
    throw InputError(fmt::format(
        "{} holds samples of shape {}, whose axes can be read in several ways; give "
        "--img-d {} if "
        "they are volumes, --num-channels {} if they have their channels last{}",
        path, fmt::streamed(shape), first, last,
        first == last ? "" : fmt::format(", or --num-channels {} if channels first", first)));
  }
  return as(values.unsqueeze(-1), true);
}

ImageOptions with_settled_axes(ImageOptions options, const ImageSet::Info& set) {
  options.channels = set.channels;
  options.depth = set.extent.size() == 3 ? std::optional(set.extent[0]) : std::nullopt;
  return options;
}

}  // namespace vitpar::data
