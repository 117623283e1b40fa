// Chooses the mean and standard deviation that normalise a dataset, and checks that they suit it.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "image_set.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr double kFarOff = 10;
constexpr int64_t kImagesToCompare = 256;

// `given` for each channel, or `otherwise` if none is given.
std::vector<double> per_channel(std::string_view flag, const std::vector<double>& given,
                                const std::vector<double>& otherwise, bool checks_range) {
  if (given.empty()) {
    return otherwise;
  }
  require(given.size() == 1 || given.size() == otherwise.size(), flag, " has ", given.size(),
          " values; give one, or one for each of the images' channels (", otherwise.size(), ")");
  for (const double value : given) {
    require(!checks_range || (value >= 0 && value <= 1), flag, " ", value,
            " is not on the scale 0 to 1; divide a value for 0 to 255 by 255");
  }
  return given.size() == 1 ? std::vector<double>(otherwise.size(), given[0]) : given;
}

// The first channel whose measured moments, `own`, are far from `mean` and `stddev`.
std::optional<size_t> channel_far_off(const PixelMoments& own, const std::vector<double>& mean,
                                      const std::vector<double>& stddev) {
  for (size_t i = 0; i < mean.size(); ++i) {
    const bool is_constant = own.stddev[i] == 1;
    if (std::abs(own.mean[i] - mean[i]) >= kFarOff * stddev[i] ||
        (!is_constant && std::abs(std::log(own.stddev[i] / stddev[i])) >= std::log(kFarOff))) {
      return i;
    }
  }
  return std::nullopt;
}

std::string as_scale_flags(const PixelMoments& moments) {
  return fmt::format("--data-mean {} --data-std {}", c10::Join(" ", moments.mean),
                     c10::Join(" ", moments.stddev));
}

// Returns a note for each later split whose values are on another scale than the first split's.
std::vector<std::string> parts_on_other_scales(const ImageSet& set, const PixelMoments& own) {
  const ImageSet::Info& info = set.info();
  std::vector<std::string> lines;
  for (const Split split : {Split::valid, Split::test}) {
    if (split == first_split(set) || info.sizes[index_of(split)] == 0 || own.outlier_rules) {
      continue;
    }
    PixelMoments other;
    try {
      other = measure_pixels(set, split, kImagesToCompare);
    } catch (const InputError&) {
      continue;  // damage is reported when a sample is read
    }
    // A constant channel has no deviation to compare with.
    std::vector<double> stddev = own.stddev;
    for (size_t i = 0; i < stddev.size(); ++i) {
      stddev[i] = stddev[i] == 1 ? other.stddev[i] : stddev[i];
    }
    if (const auto i = channel_far_off(other, own.mean, stddev)) {
      lines.push_back(fmt::format(
          "the {} part of {} is on another scale than the {} part: its values have the mean {:.4g} "
          "and the deviation {:.4g}, against {:.4g} and {:.4g}{}",
          name_of(info.valid_is_test ? Split::test : split), info.name, name_of(first_split(set)),
          other.mean[*i], other.stddev[*i], own.mean[*i], own.stddev[*i],
          other.outlier.empty() ? "" : ". " + other.outlier));
    }
  }
  return lines;
}

// Arrays keep their own values, which may be in another unit than the model has seen.
void require_same_scale(const ImageSet& set, PixelMoments own, double gain,
                        const Normalisation& model) {
  for (size_t i = 0; i < own.mean.size(); ++i) {
    own.mean[i] *= gain;
    own.stddev[i] *= own.stddev[i] == 1 ? 1 : gain;  // 1 marks a constant channel
  }
  if (const auto i = channel_far_off(own, model.mean, model.stddev)) {
    throw InputError(fmt::format(
        "the model knows values of mean {:g} and deviation {:g}, but those of {} have {:g} "
        "and {:g}; give --data-mean and --data-std on their scale, such as {}",
        model.mean[*i], model.stddev[*i], set.info().name, own.mean[*i], own.stddev[*i],
        as_scale_flags(own)));
  }
}

// Whether the model's mean or deviation is too large for pixels. Slightly outside 0 to 1 is usual.
bool is_beyond_pixels(const Normalisation& model) {
  const auto is_large = [](double value) { return std::abs(value) > kFarOff; };
  return std::ranges::any_of(model.mean, is_large) || std::ranges::any_of(model.stddev, is_large);
}

// Dark or flat images, such as 12-bit data in 16-bit files, may be intended, so they get a note.
void compare_pixels_with_model(const ImageSet& set, Normalisation& model) {
  PixelMoments own;
  try {
    own = measure_pixels(set, first_split(set), kImagesToCompare);
  } catch (const InputError&) {
    return;  // damage is reported when a sample is read
  }
  if (is_beyond_pixels(model)) {
    require_same_scale(set, own, 1, model);
  } else if (const auto i = channel_far_off(own, model.mean, model.stddev)) {
    model.notes.push_back(
        fmt::format("the model knows pixels of mean {:.4g} and deviation {:.4g}, but those of {} "
                    "have {:.4g} and {:.4g}; if they are on another scale, give {}",
                    model.mean[*i], model.stddev[*i], set.info().name, own.mean[*i], own.stddev[*i],
                    as_scale_flags(own)));
  }
}

}  // namespace

double gain_of(const ImageOptions& options, const ImageSet& set) {
  require(!options.fit.rescale || (!options.mean.empty() && !options.stddev.empty()),
          "ImageOptions::fit.rescale needs a mean and a stddev on its scale");
  return options.fit.rescale ? *options.fit.rescale * (set.info().bounded ? 255 : 1) : 1;
}

std::vector<std::string> doubts_about_scale(const ImageSet& set, const PixelMoments& own) {
  std::vector<std::string> lines = parts_on_other_scales(set, own);
  if (!own.outlier.empty()) {
    lines.insert(lines.begin(), own.outlier);
  }
  return lines;
}

Normalisation choose_normalisation(const ImageSet& set, const ImageOptions& options) {
  const ImageSet::Info& info = set.info();
  const bool infers = info.sizes[0] > 0 && (options.mean.empty() || options.stddev.empty());
  const bool measures = !options.mock && (infers || !info.bounded);
  PixelMoments own{std::vector<double>(info.channels, 0), std::vector<double>(info.channels, 1)};
  PixelMoments defaults = own;
  // If the user gave the mean and deviation, the measurement is only advisory and may fail.
  const bool relies = infers || options.checks_scale;
  if (measures) {
    try {
      own = measure_pixels(set, first_split(set));
    } catch (const InputError&) {
      if (relies) {
        throw;
      }
    }
    defaults = infers ? own : defaults;
  }
  const std::string whose = options.checks_scale ? "the trained model's " : "";
  const double gain = gain_of(options, set);
  const bool is_for_pixels =
      info.bounded && !options.fit.rescale && !options.normalisation_is_stored;
  const bool checks_range = is_for_pixels && !options.checks_scale;
  Normalisation chosen{
      per_channel(whose + "--data-mean", options.mean, defaults.mean, checks_range),
      per_channel(whose + "--data-std", options.stddev, defaults.stddev, checks_range)};
  require(std::ranges::min(chosen.stddev) > 0, "--data-std must be positive");
  if (options.checks_scale && is_for_pixels && !options.mock) {
    compare_pixels_with_model(set, chosen);
  }
  if (own.images == 0 || options.shapes) {
    return chosen;
  }

  const auto doubts = doubts_about_scale(set, own);
  chosen.notes.insert(chosen.notes.end(), doubts.begin(), doubts.end());
  if (relies && !info.bounded) {
    require(!own.outlier_rules, own.outlier,
            ", and decides the deviation. Replace it, or give --data-mean and --data-std");
    if (options.checks_scale) {
      require_same_scale(set, own, gain, chosen);
    }
    if (chosen.notes.size() > (own.outlier.empty() ? 0 : 1)) {
      throw InputError(chosen.notes.back() + ". Convert it, or if that is meant, give " +
                       as_scale_flags(own));
    }
  }
  if (!own.damage.empty()) {
    chosen.notes.push_back(own.damage);
  }
  return chosen;
}

}  // namespace vitpar::data
