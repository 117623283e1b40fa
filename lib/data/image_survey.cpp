// Passes over an image dataset that measure its statistics and verify its files.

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

// The lowest and the highest distinct values of a channel, each with the first image that has it.
class Extremes {
 public:
  struct Sighting {
    double value = 0;
    int64_t item = 0;
  };
  struct Outlier {
    Sighting far;
    double low = 0, high = 0;  // the range of the other values
  };

  void add(Sighting seen) {
    if (kept_.size() == 2 * kEachEnd && seen.value > kept_[kEachEnd - 1].value &&
        seen.value < kept_[kEachEnd].value) {
      return;
    }
    const auto place = std::ranges::lower_bound(kept_, seen.value, {}, &Sighting::value);
    if (place != kept_.end() && place->value == seen.value) {
      place->item = std::min(place->item, seen.item);
      return;
    }
    kept_.insert(place, seen);
    if (kept_.size() > 2 * kEachEnd) {
      kept_.erase(kept_.begin() + kEachEnd);
    }
  }

  void add_all(const Extremes& other) {
    for (const Sighting& seen : other.kept_) {
      add(seen);
    }
  }

  // An extreme value far beyond the range of the others. Zero, a common background, never counts.
  std::optional<Outlier> outlier() const {
    constexpr double kRanges = 30;
    // Data with many values may have a few different fill values, at either end.
    const bool has_many = kept_.size() == 2 * kEachEnd;
    const size_t own_end = has_many ? 3 : 1, other_end = has_many ? 3 : 0;
    if (kept_.size() < 3) {
      return std::nullopt;
    }
    for (const bool is_high : {true, false}) {
      const Sighting far = is_high ? kept_.back() : kept_.front();
      const double low = kept_[is_high ? other_end : own_end].value;
      const double high = kept_[kept_.size() - 1 - (is_high ? own_end : other_end)].value;
      if (far.value != 0 && std::max(far.value - high, low - far.value) > kRanges * (high - low)) {
        return Outlier{far, low, high};
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kEachEnd = 8;

  std::vector<Sighting> kept_;  // in ascending order
};

}  // namespace

std::string describe_image(const std::vector<int64_t>& extent, int64_t channels) {
  return fmt::format("{}, with {} channel{}", fmt::join(extent, " x "), channels,
                     channels == 1 ? "" : "s");
}

// Reads small images whole, and scattered rows of large images.
PixelMoments measure_pixels(const ImageSet& set, Split split, int64_t most) {
  constexpr int64_t kValuesPerImage = 4096;
  const int64_t channels = set.info().channels;
  const int64_t size = set.info().sizes[index_of(split)], images = std::min(size, most);
  const SampleOrder image_order(size, 0, Split::train);
  // Means are kept per image and channel, so that the thread count does not change the sums.
  std::vector<double> means(images * channels);
  std::vector<double> squares(images * channels);
  std::vector<std::string> errors(images);
  std::vector<Extremes> extremes(set.info().bounded ? 0 : channels);
  std::mutex mutex;
  const auto measure = [&](int64_t i, std::vector<Extremes>& seen) {
    const int64_t item = image_order(i);
    const Picture picture = set.open(split, item);
    const SampleOrder row_order(picture.rows(), 0, Split::train);
    const int64_t length = picture.row_values();
    const int64_t rows = std::min(picture.rows(), ceil_div(kValuesPerImage, length));
    const double weight = 1 / static_cast<double>(rows * picture.extent[2]);
    std::vector<float> values(rows * length);
    for (int64_t row = 0; row < rows; ++row) {
      picture.read(row_order(i * rows + row), 0, picture.extent[2], &values[row * length]);
    }
    require_finite(values, set, split, item);
    for (int64_t j = 0; j < std::ssize(values); ++j) {
      means[i * channels + j % channels] += weight * values[j];
      squares[i * channels + j % channels] += weight * values[j] * values[j];
      if (!seen.empty()) {
        seen[j % channels].add({values[j], item});
      }
    }
  };
  at::parallel_for(0, images, 16, [&](int64_t begin, int64_t end) {
    std::vector<Extremes> seen(extremes.size());
    for (int64_t i = begin; i < end; ++i) {
      try {
        measure(i, seen);
      } catch (const InputError& error) {
        errors[i] = error.what();
      }
    }
    const std::scoped_lock lock(mutex);
    for (size_t channel = 0; channel < seen.size(); ++channel) {
      extremes[channel].add_all(seen[channel]);
    }
  });

  // A damaged image is only noted here. It becomes an error when it is read as a sample.
  std::erase(errors, "");
  PixelMoments moments{.images = images - std::ssize(errors)};
  if (!errors.empty()) {
    require(moments.images > 0, errors[0]);
    moments.damage =
        fmt::format("{} of {} sampled images cannot be used: {}; `vitpar inspect` lists them",
                    errors.size(), images, errors[0]);
  }
  for (int64_t channel = 0; channel < channels; ++channel) {
    double mean = 0;
    double square = 0;
    for (int64_t i = 0; i < images; ++i) {
      mean += means[i * channels + channel] / static_cast<double>(moments.images);
      square += squares[i * channels + channel] / static_cast<double>(moments.images);
    }
    const double variance = square - mean * mean;
    moments.mean.push_back(mean);
    moments.stddev.push_back(variance <= 1e-10 * square ? 1 : std::sqrt(variance));  // if constant
    const auto outlier = extremes.empty() ? std::nullopt : extremes[channel].outlier();
    if (outlier && !moments.outlier_rules) {
      moments.outlier = fmt::format(
          "{} has the value {:g}, where nearly all others lie between {:g} and {:g}; it looks like "
          "a "
          "fill value",
          set.locate(split, outlier->far.item), outlier->far.value, outlier->low, outlier->high);
      // The other values alone could not deviate by more than half of their range.
      moments.outlier_rules = moments.stddev.back() > (outlier->high - outlier->low) / 2;
    }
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
    std::vector<int64_t> by_class(std::max<int64_t>(info.classes, 1));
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
          if (const int64_t label = set.label(split, item); label >= 0) {
            ++by_class[label];
          }
        } catch (const InputError& error) {
          const std::scoped_lock lock(mutex);
          problems.insert(error.what());
        }
      }
    });
    if (const int64_t size = info.sizes[index_of(split)]; size > 0) {
      counts += fmt::format(
          "{:12}{} images{}\n",
          name_of(split == Split::valid && info.valid_is_test ? Split::test : split), size,
          std::ranges::max(by_class) == 0
              ? ""
              : fmt::format(", {} to {} in a class", std::ranges::min(by_class),
                            std::ranges::max(by_class)));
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
      extents.size() > 1 ? fmt::format(", fitted from {} sizes", extents.size()) : "", info.classes,
      info.class_names.empty() ? "" : ": ", fmt::join(first_few(info.class_names), ", "),
      info.class_names.size() > kMostListed ? ", ..." : "", counts));
}

}  // namespace vitpar::data
