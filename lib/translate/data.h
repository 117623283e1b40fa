#pragma once

// Turns resolved settings into the options of the tokenizers and the data.

#include <functional>
#include <map>

#include "fit.h"
#include "vitpar/config/resolve.h"
#include "vitpar/data/images.h"
#include "vitpar/data/tokens.h"

namespace vitpar::train {

// Returns null if the settings name no tokenizer.
inline std::shared_ptr<const data::Tokenizer> open_tokenizer(const config::Settings& settings) {
  if (!settings.tokenizer_type) {
    return nullptr;
  }
  return data::Tokenizer::open({*settings.tokenizer_type, settings.vocab_file.value_or(""),
                                settings.merge_file.value_or(""),
                                settings.tokenizer_model.value_or("")});
}

// The result has no tokenizer yet.
inline data::TokenOptions token_options(const config::Settings& settings,
                                        const config::Resolved& resolved) {
  const auto evaluated = settings.eval_iters < 0
                             ? std::nullopt
                             : std::optional(settings.eval_iters * resolved.global_batch_size);
  std::function<int64_t(int64_t)> samples_by_epochs;
  if (settings.train_epochs && !settings.skip_train) {
    samples_by_epochs = [settings, resolved](int64_t epoch_size) {
      const config::Standing standing{resolved.standing.iteration, resolved.standing.samples,
                                      epoch_size};
      return config::derive(settings, static_cast<int>(resolved.world_size), standing)
          .train_samples;
    };
  }
  return {
      .paths = settings.data_path,
      .split = settings.split,
      .split_paths = {settings.train_data_path, settings.valid_data_path, settings.test_data_path},
      .seq_length = settings.seq_length.value_or(0),
      .seed = static_cast<uint64_t>(settings.seed),
      .samples = {settings.skip_train ? 0 : resolved.train_samples, evaluated, evaluated},
      .planned_samples = resolved.planned_samples,
      .samples_by_epochs = samples_by_epochs,
      .vocab_size = settings.vocab_size,
      .cache_path = settings.data_cache_path.value_or(""),
      .mock = settings.mock_data};
}

inline data::ImageOptions image_options(const config::Settings& settings,
                                        at::Device device = at::kCPU) {
  const std::map<std::string, data::Augment> augments{{"none", data::Augment::none},
                                                      {"flip", data::Augment::flip},
                                                      {"resized-crop", data::Augment::resized_crop},
                                                      {"crop-flip", data::Augment::crop_flip},
                                                      {"full", data::Augment::full}};
  const auto& numbers = settings.rand_augment;
  require(numbers.empty() || numbers.size() == 2, "--rand-augment takes two numbers, N and M");
  return {.folder = settings.data_path.empty() ? "" : settings.data_path.front(),
          .mock = settings.mock_data,
          .shapes = settings.shapes_data,
          .height = settings.img_h,
          .width = settings.img_w,
          .depth = settings.img_d,
          .channels = settings.num_channels,
          .classes = settings.num_classes,
          .mean = settings.data_mean,
          .stddev = settings.data_std,
          .patch_size = settings.patch_dim,
          .seed = static_cast<uint64_t>(settings.seed),
          .augment = augments.at(settings.augment),
          .pinned = !device.is_cpu(),
          .fit = fit_of(settings),
          .upright = settings.img_orientation == "exif",
          .over_white = settings.img_alpha == "white",
          .rand_augment =
              numbers.empty() ? data::RandAugment() : data::RandAugment{numbers[0], numbers[1]},
          .needs_labels = settings.task != "mae",
          .max_train_samples = settings.max_train_samples};
}

}  // namespace vitpar::train
