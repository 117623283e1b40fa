// Puts pretrain_vit together: the data, the task that --task names, and the weights to start from.

#include "common.h"
#include "vit_parts.h"
#include "vitpar/tasks/image_classifier.h"
#include "vitpar/tasks/masked_autoencoder.h"
#include "vitpar/tasks/multilabel.h"
#include "vitpar/tasks/regressor.h"
#include "vitpar/tasks/segmenter.h"

namespace vitpar::tasks {
namespace {

RegressorOptions regressor_options(const train::Setup& setup) {
  const config::Settings& s = setup.settings;
  const auto count = static_cast<size_t>(s.num_targets.value_or(0));
  RegressorOptions options{.channels = target_names(setup),
                           .units = s.target_std,
                           .absolute = s.loss == "l1",
                           .weighted = s.latitude_weights};
  while (options.channels.size() < count) {
    options.channels.push_back(std::to_string(options.channels.size()));
  }
  options.units.resize(count, s.target_std.empty() ? 1 : s.target_std[0]);
  return options;
}

std::shared_ptr<train::Task> build_vit_task(const train::Setup& setup, const nn::Scope& scope) {
  const config::Settings& s = setup.settings;
  const auto model = train::vit_options(s);
  if (s.task == "classify") {
    return std::make_shared<ImageClassifier>(scope, model);
  }
  if (s.task == "multilabel") {
    return std::make_shared<MultilabelClassifier>(scope, model);
  }
  if (s.task == "segment") {
    return std::make_shared<Segmenter>(scope, model,
                                       SegmenterOptions{.classes = s.num_classes.value_or(0),
                                                        .dice = s.loss != "ce",
                                                        .weighted = s.latitude_weights});
  }
  if (s.task == "mae") {
    return std::make_shared<MaskedAutoencoder>(scope, train::mae_options(s), train::patch_grid(s),
                                               s.norm_pix_loss);
  }
  return std::make_shared<Regressor>(scope, model, regressor_options(setup));
}

std::shared_ptr<const train::Dataset> open_vit_data(train::Setup& setup) {
  auto dataset = reads_fields(setup.settings) ? open_fields(setup) : open_images(setup);
  if (setup.start.checkpoint && !setup.start.resumes) {
    check_pretrained(setup);
  }
  return dataset;
}

std::vector<std::string> assume_vit_data(config::Settings& s) {
  std::vector unchecked{absent_data(s)};
  if (unchecked[0].empty()) {
    return {};
  }
  const int64_t side = s.img_h.value_or(s.img_w.value_or(round_up(224, s.patch_dim.back())));
  std::vector<UsualSize> sizes{
      {"img-h", &s.img_h, side}, {"img-w", &s.img_w, side}, {"num-channels", &s.num_channels, 3}};
  if (s.patch_dim.size() == 3) {
    sizes.push_back({"img-d", &s.img_d, side});
  }
  if (config::predicts_floats(s)) {
    sizes.push_back({"num-targets", &s.num_targets, 1});
  } else if (s.task != "mae") {
    sizes.push_back({"num-classes", &s.num_classes, s.task == "segment" ? 2 : 1000});
  }
  assume_sizes(sizes, unchecked);
  return unchecked;
}

}  // namespace

train::Recipe vit_recipe(std::string name) {
  return {.name = std::move(name),
          .dataset = open_vit_data,
          .task = build_vit_task,
          .groups = layer_groups,
          .load_weights = load_pretrained,
          .epilogue = vit_epilogue,
          .pictures = vit_pictures,
          .assume_data = assume_vit_data,
          .base = config::Program::vit};
}

}  // namespace vitpar::tasks
