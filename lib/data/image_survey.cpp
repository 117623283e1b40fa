// Passes over a set of images: for its statistics, and to verify it.

#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <mutex>
#include <set>

#include "image_set.h"
#include "vitpar/core/error.h"
#include "vitpar/data/order.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::data {
namespace {

constexpr size_t kMostListed = 20;

void require_finite(std::span<const float> values, const ImageSet& set, Split split, int64_t item) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    throw InputError(set.locate(split, item) + " has a pixel that is NaN or infinite");
  }
}

}  // namespace

std::string describe_image(const std::vector<int64_t>& extent, int64_t channels) {
  return fmt::format("{}, with {} channel{}", fmt::join(extent, " x "), channels,
                     channels == 1 ? "" : "s");
}

// Of whole small images, and of scattered rows of large ones.
PixelMoments measure_pixels(const ImageSet& set) {
  constexpr int64_t kImages = 2048;
  constexpr int64_t kValuesPerImage = 4096;
  const int64_t channels = set.info().channels;
  const Split split = set.info().sizes[0] > 0 ? Split::train : Split::valid;
  const int64_t size = set.info().sizes[index_of(split)], images = std::min(size, kImages);
  const SampleOrder image_order(size, 0, Split::train);
  // Means of each image and channel, so that the threads do not change the sums.
  std::vector<double> means(images * channels);
  std::vector<double> squares(images * channels);
  at::parallel_for(0, images, 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const Picture picture = set.open(split, image_order(i));
      const SampleOrder row_order(picture.rows(), 0, Split::train);
      const int64_t rows =
          std::min(picture.rows(), ceil_div(kValuesPerImage, picture.row_values()));
      const double weight = 1 / static_cast<double>(rows * picture.extent[2]);
      std::vector<float> values(picture.row_values());
      for (int64_t row = 0; row < rows; ++row) {
        picture.read(row_order(i * rows + row), 0, picture.extent[2], values.data());
        require_finite(values, set, split, image_order(i));
        for (int64_t j = 0; j < std::ssize(values); ++j) {
          means[i * channels + j % channels] += weight * values[j];
          squares[i * channels + j % channels] += weight * values[j] * values[j];
        }
      }
    }
  });

  PixelMoments moments;
  for (int64_t channel = 0; channel < channels; ++channel) {
    double mean = 0;
    double square = 0;
    for (int64_t i = 0; i < images; ++i) {
      mean += means[i * channels + channel] / static_cast<double>(images);
      square += squares[i * channels + channel] / static_cast<double>(images);
    }
    const double variance = square - mean * mean;
    moments.mean.push_back(mean);
    moments.stddev.push_back(variance <= 1e-10 * square ? 1 : std::sqrt(variance));  // if constant
  }
  return moments;
}

std::string verify_images(const ImageSet& set) {
  const ImageSet::Info& info = set.info();
  std::mutex mutex;
  std::set<std::string> problems;
  std::set<Extent> extents;
  std::string counts;
  for (const Split split : kSplits) {
    std::vector<int64_t> by_class(info.classes);
    at::parallel_for(0, info.sizes[index_of(split)], 16, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        try {
          const Picture picture = set.open(split, item);
          std::vector<float> values(picture.row_values());
          for (int64_t row = 0; !info.bounded && row < picture.rows(); ++row) {
            picture.read(row, 0, picture.extent[2], values.data());
            require_finite(values, set, split, item);
          }
          const std::scoped_lock lock(mutex);
          extents.insert(picture.extent);
          ++by_class[set.label(split, item)];
        } catch (const InputError& error) {
          const std::scoped_lock lock(mutex);
          problems.insert(error.what());
        }
      }
    });
    if (const int64_t size = info.sizes[index_of(split)]; size > 0) {
      counts += fmt::format("{:12}{} images, {} to {} in a class\n", name_of(split), size,
                            std::ranges::min(by_class), std::ranges::max(by_class));
    }
  }
  const auto first_few = [](const auto& all) {
    return std::vector(all.begin(), std::next(all.begin(), std::min(all.size(), kMostListed)));
  };
  require(problems.empty(), fmt::format("{} of the images cannot be used:\n  - {}", problems.size(),
                                        fmt::join(first_few(problems), "\n  - ")));
  return printable(fmt::format(
      "{}: {}\nsize        {}{}\nclasses     {}{}{}{}\n{}", info.name, info.format,
      describe_image(info.extent, info.channels),
      extents.size() > 1 ? concat(", fitted from ", extents.size(), " sizes") : "", info.classes,
      info.class_names.empty() ? "" : ": ", fmt::join(first_few(info.class_names), ", "),
      info.class_names.size() > kMostListed ? ", ..." : "", counts));
}

}  // namespace vitpar::data
