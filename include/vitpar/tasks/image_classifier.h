#pragma once

// A ViT that classifies images, and its dataset. Copy from it for a task of your own.

#include <ATen/ops/stack.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/config/batch_schedule.h"
#include "vitpar/data/images.h"
#include "vitpar/data/mixing.h"
#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

struct ImageDatasetOptions {
  bool reconstructs = false;  // whether the targets are the image's own patches, and not its label
  // Sample i of a train batch of B samples is mixed with sample B - 1 - i.
  data::MixOptions mix;
  config::BatchSchedule batches;  // the run's global batches, which only mixing needs
};

// Inputs: [batch, this rank's patches, patch_elements]. Targets: int64 labels [batch]. Mixed
// samples also have their partners' labels and their own labels' shares, both [batch]. A dataset
// that reconstructs has the target [batch, this rank's scored patches, patch_elements] instead.
class ImageDataset : public train::Dataset {
 public:
  ImageDataset(data::ImageData images, models::VitOptions model, at::Device device,
               ImageDatasetOptions options = {})
      : images_(std::move(images)),
        model_(std::move(model)),
        options_(std::move(options)),
        device_(device),
        normalise_(images_, device) {}

  const data::ImageData& images() const { return images_; }

  int64_t size(data::Split split) const override { return images_.size(split); }

  train::Batch read(const train::Request& request) const override;

  Tensors on_device(Tensors inputs) const override {
    return {normalise_(inputs[0], inputs.size() > 1 ? inputs[1][0] : at::Tensor())};
  }

  // A held-out image may have no label.
  int64_t count_targets(data::Split split, Span samples) const override {
    int64_t labelled = samples.size();
    const bool may_lack = split != data::Split::train && !options_.reconstructs;
    for (int64_t sample = samples.begin; may_lack && sample < samples.end; ++sample) {
      labelled -= images_.label(split, sample) < 0 ? 1 : 0;
    }
    return labelled;
  }

  bool has_targets(data::Split split) const override {
    return count_targets(split, {0, size(split)}) > 0;
  }

  std::optional<train::Batch> blank(const train::Request& request) const override;

  int64_t item_of(data::Split split, int64_t sample) const override {
    return images_.item_of(split, sample);
  }
  data::Split part_of(data::Split split) const override { return images_.part_of(split); }

  std::string fingerprint() const override;
  std::optional<std::vector<std::string>> compare_with(const checkpoint::Info& info) const override;

 private:
  bool mixes(data::Split split) const {
    return split == data::Split::train && options_.mix.mixes();
  }
  train::Batch read_mixed(const train::Request& request) const;

  data::ImageData images_;
  models::VitOptions model_;
  ImageDatasetOptions options_;
  at::Device device_;
  data::PixelNormaliser normalise_;
};

// An evaluation reports the accuracy, and predicts each image's likeliest class and its
// probability.
class ImageClassifier : public VitTask {
 public:
  ImageClassifier(const nn::Scope& scope, const models::VitOptions& options)
      : VitTask(scope, options, {.metrics = {"accuracy"}}),
        label_smoothing_(options.label_smoothing) {}

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& /*microbatch*/) override {
    train::Loss result{targets.size() > 1 ? mixed_loss(x[0], targets[0], targets[1], targets[2])
                                          : vit().loss_of_logits(x[0], targets[0])};
    if (!is_training()) {
      const auto [probability, best] = x[0].to(at::kDouble).softmax(1).max(1);
      result.metrics["accuracy"] = {best.eq(targets[0]).sum()};
      result.predictions = at::stack({best.to(at::kDouble), probability}, 1);
    }
    return result;
  }

 private:
  // Returns the sum of the cross-entropies with labels that are smoothed and then mixed.
  at::Tensor mixed_loss(const at::Tensor& logits, const at::Tensor& labels,
                        const at::Tensor& partner_labels, const at::Tensor& shares) const {
    const auto log_probabilities = widen(logits).log_softmax(1);
    const auto at_label = [&](const at::Tensor& chosen) {
      return log_probabilities.gather(1, chosen.clamp_min(0).unsqueeze(1)).squeeze(1);
    };
    const auto mixed = shares * at_label(labels) + (1 - shares) * at_label(partner_labels);
    const double smoothing = is_training() ? label_smoothing_ : 0;
    const auto smoothed = (1 - smoothing) * mixed + smoothing * log_probabilities.mean(1);
    return -smoothed.masked_fill(labels.lt(0), 0).sum();
  }

  double label_smoothing_;
};

}  // namespace vitpar::tasks
