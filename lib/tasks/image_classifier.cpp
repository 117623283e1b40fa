// Opens the images of pretrain_vit, and checks them against a checkpoint's.

#include "vitpar/tasks/image_classifier.h"

#include <fmt/format.h>

#include "common.h"
#include "translate/data.h"
#include "vit_parts.h"

namespace vitpar::tasks {
namespace {

using data::Split;
using train::Setup;
using train::Start;

data::ImageOptions options_for(const Start& start, at::Device device) {
  auto options = train::image_options(start.settings, device);
  if (start.checkpoint && (start.settings.skip_train || start.resumes)) {
    options.known_classes = start.checkpoint->info().class_names;
    options.classes_may_be_renamed = !start.checkpoint->info().optimizer;
  }
  // A run's settings.yaml repeats the model's values, and only a flag says that they are meant.
  const auto is_the_models = [&](const std::string& name) {
    const config::Settings& given = start.settings;
    const auto origin = given.origins.find(name);
    const auto& stored = start.checkpoint->info().settings;
    return config::is_from_checkpoint(given, name) ||
           (origin != given.origins.end() && !origin->second.place.empty() &&
            stored.contains(name) && stored.at(name) == config::values_of(given)[name]);
  };
  options.checks_scale = start.checkpoint && !start.resumes &&
                         (is_the_models("data-mean") || is_the_models("data-std"));
  options.normalisation_is_stored = options.needs_train_part = start.resumes;
  return options;
}

// An evaluation of a run's own data may include what was trained on, but only if the user asks.
void check_own_images(Setup& setup, const ImageDataset& dataset) {
  const config::Settings& s = setup.start.settings;
  const checkpoint::Info& info = setup.start.checkpoint->info();
  if (dataset.size(Split::train) == 0) {
    require(!config::is_from_checkpoint(s, "data-path"), "the run trained on all of ",
            s.data_path[0], "; name held-out images with --data-path");
    setup.notes.emplace_back("the run trained on these images");
  } else if (!info.data_fingerprint.empty()) {
    train::require_same_data(setup, dataset.compare_with(info));
  }
}

void check_held_out(Setup& setup, const ImageDataset& dataset) {
  const config::Settings& s = setup.settings;
  const data::ImageData& images = dataset.images();
  const int64_t size = images.size(Split::valid);
  if (!s.skip_train) {
    if (s.eval_iters != 0 && size == 0) {
      setup.notes.emplace_back(
          "the data have no part named valid, val or test, so there is no evaluation");
    }
    return;
  }
  const int64_t labelled = dataset.count_targets(Split::valid, {0, size});
  if (only_evaluates(s)) {
    require(size > 0, kNothingToEvaluate, "the data have no part named valid, val or test");
    require(labelled > 0, kNothingToEvaluate,
            "no image is in a folder with a class's name; --predictions-file needs none");
    for (int64_t sample = 0; labelled < size; ++sample) {
      if (images.label(Split::valid, sample) < 0) {
        throw InputError(data::printable(fmt::format(
            "the score would leave out {} of the {} images, such as {}, since their folders are "
            "none of the model's classes; rename or move those, or give --predictions-file",
            size - labelled, size, images.locate(Split::valid, sample))));
      }
    }
  }
  if (!s.data_path.empty() && size > 0) {
    setup.notes.push_back(fmt::format(
        "{} has {} {} images{}", s.data_path[0], size, data::name_of(images.part_of(Split::valid)),
        labelled == size
            ? ""
            : fmt::format("; only the {} in a folder with a class's name are scored", labelled)));
  }
}

}  // namespace

std::shared_ptr<const train::Dataset> open_images(Setup& setup) {
  const Start& start = setup.start;
  choose_split(start, setup.settings);
  const data::ImageData images(options_for(start, setup.device));
  const auto& extent = images.geometry().extent;
  config::Settings& s = setup.settings;
  s.img_d = extent.size() == 3 ? std::optional(extent[0]) : std::nullopt;
  s.img_h = extent[extent.size() - 2];
  s.img_w = extent.back();
  s.num_channels = images.geometry().channels;
  const bool reconstructs = s.task == "mae";
  s.num_classes = reconstructs ? s.num_classes : images.geometry().classes;
  s.data_mean = images.mean();
  s.data_std = images.stddev();
  setup.notes = images.notes();
  setup.info.raw_values = images.has_raw_values();
  setup.info.class_names = images.class_names();

  auto dataset = std::make_shared<ImageDataset>(
      images, train::vit_options(s), setup.device,
      ImageDatasetOptions{.reconstructs = reconstructs,
                          .mix = {s.mixup_alpha, s.cutmix_alpha, setup.seed()},
                          .batches = start.resolved.batches});
  if (scores_own_data(start)) {
    check_own_images(setup, *dataset);
  }
  check_held_out(setup, *dataset);
  return dataset;
}

std::string ImageDataset::fingerprint() const { return fingerprint_text(images_.fingerprint()); }

std::optional<std::vector<std::string>> ImageDataset::compare_with(
    const checkpoint::Info& info) const {
  if (info.format > 1) {
    return Dataset::compare_with(info);
  }
  const std::string& text = info.data_fingerprint;
  uint64_t stored = 0;
  std::from_chars(text.data(), text.data() + text.size(), stored, 16);
  return images_.changes_since_format_1(stored);
}

}  // namespace vitpar::tasks
