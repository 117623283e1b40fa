#pragma once

// A ViT that classifies images, and its dataset. Copy from it for a task of your own.

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "vitpar/data/images.h"
#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

// Inputs: [batch, this rank's patches, patch_elements]. Targets: int64 labels [batch].
class ImageDataset : public train::Dataset {
 public:
  ImageDataset(data::ImageData images, models::VitOptions model, at::Device device)
      : images_(std::move(images)),
        model_(std::move(model)),
        device_(device),
        normalise_(images_, device) {}

  const data::ImageData& images() const { return images_; }

  int64_t size(data::Split split) const override { return images_.size(split); }

  // A CPU's workers normalise as they read, and a GPU is sent bytes. A single sample is normalised
  // in any case, since it may be joined with a blank.
  train::Batch read(const train::Request& request) const override {
    const auto& [split, samples, tokens, scored] = request;
    const auto patches = model_.patches_at(tokens);
    const auto batch = device_.is_cpu() || samples.size() == 1
                           ? images_.read(split, samples.begin, samples.size(), patches)
                           : images_.read_compact(split, samples.begin, samples.size(), patches);
    return {{batch.patches}, {batch.labels}};
  }

  Tensors on_device(Tensors inputs) const override { return {normalise_(inputs[0])}; }

  // A held-out image may have no label.
  int64_t count_targets(data::Split split, Span samples) const override {
    int64_t labelled = samples.size();
    for (int64_t sample = samples.begin; split != data::Split::train && sample < samples.end;
         ++sample) {
      labelled -= images_.label(split, sample) < 0 ? 1 : 0;
    }
    return labelled;
  }

  bool has_targets(data::Split split) const override {
    return count_targets(split, {0, size(split)}) > 0;
  }

  std::optional<train::Batch> blank(const train::Request& request) const override {
    return train::Batch{
        {at::zeros({1, total_size(model_.patches_at(request.tokens)), model_.patch_elements},
                   at::kFloat)},
        {at::full({1}, ops::kIgnoreTarget, at::kLong)}};
  }

  int64_t item_of(data::Split split, int64_t sample) const override {
    return images_.item_of(split, sample);
  }
  data::Split part_of(data::Split split) const override { return images_.part_of(split); }

  std::string fingerprint() const override;
  std::optional<std::vector<std::string>> compare_with(const checkpoint::Info& info) const override;

 private:
  data::ImageData images_;
  models::VitOptions model_;
  at::Device device_;
  data::PixelNormaliser normalise_;
};

// An evaluation reports the accuracy, and predicts each image's likeliest class and its
// probability.
class ImageClassifier : public VitTask {
 public:
  ImageClassifier(const nn::Scope& scope, const models::VitOptions& options)
      : VitTask(scope, options, {.metrics = {"accuracy"}}) {}

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& /*microbatch*/) override {
    train::Loss result{vit().loss_of_logits(x[0], targets[0])};
    if (!is_training()) {
      const auto [probability, best] = x[0].to(at::kDouble).softmax(1).max(1);
      result.metrics["accuracy"] = {best.eq(targets[0]).sum()};
      result.predictions = at::stack({best.to(at::kDouble), probability}, 1);
    }
    return result;
  }
};

// Restores a ViT's weights for other classes. `head_rows[i]` is the stored head's row for class i,
// or -1 if the class keeps its initial row. With no rows at all, the whole head stays as it is.
void restore_for_classes(const checkpoint::Checkpoint& checkpoint, optim::Optimizer& optimizer,
                         const std::vector<int64_t>& head_rows);

}  // namespace vitpar::tasks
