// Chooses what a run of pretrain_vit writes besides its logs and checkpoints.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "predictions.h"
#include "sample_figure.h"
#include "train/evaluated_samples.h"
#include "vit_parts.h"
#include "vitpar/models/patchify.h"
#include "vitpar/tasks/field_dataset.h"
#include "vitpar/tasks/masked_autoencoder.h"
#include "vitpar/tasks/regressor.h"
#include "vitpar/tasks/segmenter.h"

namespace vitpar::tasks {
namespace {

template <typename... Kinds, typename Base>
bool is_one_of(const Base& object) {
  return ((dynamic_cast<const Kinds*>(&object) != nullptr) || ...);
}

// Returns the place of a sample without its folders, which would only fill the heading.
std::string short_place(std::string place) {
  if (const size_t slash = place.rfind('/'); slash != std::string::npos) {
    const size_t path = place.rfind(' ', slash) + 1;
    place.erase(path, slash + 1 - path);
  }
  return place;
}

// In these two, `predicted` is [1, patches, width].
ShownSample shown_field(const fields::Samples& samples, data::Split split, int64_t sample,
                        const at::Tensor& predicted) {
  const fields::Encoding& encoding = samples.encoding();
  const auto [inputs, targets] = samples.view(split, sample);
  const auto outputs = models::from_patches(predicted, samples.grid())[0];
  const bool paints = samples.options().target == fields::Target::itself;
  const auto& latitudes = samples.inputs().latitudes;
  ShownSample shown{
      .title = short_place(samples.locate(split, sample)),
      .input = inputs.slice(-1, -samples.inputs().channels()),
      .target = paints ? inputs : targets,
      .prediction = paints ? encoding.decode_inputs(outputs)
                           : encoding.decode_targets(outputs, encoding.predicts_change
                                                                  ? encoding.last_state(inputs)
                                                                  : at::Tensor()),
      .input_names = samples.inputs().channel_names,
      .target_names = (paints ? samples.inputs() : samples.targets()).channel_names,
      .forecast_channels = encoding.forecast_channels,
      .y_points_up = latitudes.empty() ? inputs.dim() == 4 : latitudes.front() < latitudes.back()};
  const fields::Window window = samples.place(split, sample).window;
  for (at::Tensor* values : {&shown.input, &shown.target, &shown.prediction}) {
    for (int64_t axis = 0; axis < std::ssize(window.box); ++axis) {
      *values = narrow(*values, axis, window.scored[axis].shifted(-window.box[axis].begin));
    }
  }
  return shown;
}

ShownSample shown_image(const data::ImageData& images, const config::Settings& settings,
                        data::Split split, int64_t sample, const at::Tensor& predicted) {
  const int64_t channels = images.geometry().channels;
  const bool is_photo = !images.has_raw_values() && (channels == 1 || channels == 3);
  const auto as_pixels = [&](const at::Tensor& patches) {
    const auto values = models::from_patches(patches, images.geometry().grid())[0] *
                            at::tensor(images.stddev(), at::kDouble) +
                        at::tensor(images.mean(), at::kDouble);
    return (settings.img_bgr ? values.flip(-1) : values) /
           (settings.img_rescale ? *settings.img_rescale * (is_photo ? 255 : 1) : 1);
  };
  const auto original = as_pixels(images.read(split, sample, 1).patches);
  ShownSample shown{.title = short_place(images.locate(split, sample)),
                    .input = original,
                    .target = original,
                    .prediction = as_pixels(predicted),
                    .is_photo = is_photo};
  for (int64_t channel = 0; channel < channels; ++channel) {
    shown.target_names.push_back(std::to_string(channel));
  }
  return shown;
}

}  // namespace

std::unique_ptr<train::Epilogue> vit_epilogue(train::Trainer& trainer) {
  return trainer.settings().predictions_file ? std::make_unique<Predictions>(trainer) : nullptr;
}

std::vector<train::PictureRecord> vit_pictures(train::Trainer& trainer, data::Split split) {
  const config::Settings& s = trainer.settings();
  const train::Dataset& dataset = trainer.dataset();
  // A changed recipe may have a task or a dataset whose predictions mean something else.
  if (trainer.task().targets() == train::Targets::per_sample ||
      !is_one_of<Regressor, Segmenter, MaskedAutoencoder>(trainer.task()) ||
      !is_one_of<FieldDataset, ImageDataset>(dataset)) {
    return {};
  }
  const int64_t scored = train::evaluated_samples(trainer.run().batches, dataset.size(split));
  const int64_t count = std::min(s.eval_pictures, scored);
  std::vector<train::PictureRecord> pictures;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t sample = (2 * index + 1) * scored / (2 * count);
    const auto predicted = trainer.predict(split, {sample, sample + 1});
    // A sample that cannot be read has been left out.
    if (trainer.mesh().world().rank() > 0 || predicted.isnan().all().item<bool>()) {
      continue;
    }
    const auto* of_fields = dynamic_cast<const FieldDataset*>(&dataset);
    const ShownSample shown = of_fields != nullptr
                                  ? shown_field(of_fields->samples(), split, sample, predicted)
                                  : shown_image(dynamic_cast<const ImageDataset&>(dataset).images(),
                                                s, split, sample, predicted);
    pictures.push_back(
        train::draw_figure(fmt::format("{}_{}", data::name_of(dataset.part_of(split)), index),
                           sample_figure(s.task, shown)));
  }
  return pictures;
}

}  // namespace vitpar::tasks
