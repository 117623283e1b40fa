#pragma once

// Pre-training without labels: a ViT learns to paint the patches that were hidden from it.

#include <ATen/ops/zeros.h>

#include <cmath>
#include <memory>

#include "vitpar/models/mae.h"
#include "vitpar/models/patchify.h"
#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

// The input and the target are both [batch, this rank's patches, patch_elements]. The target may
// have NaN for missing values. The loss is the mean squared error over the hidden patches, without
// the padding of `grid`. An evaluation predicts the hidden patches, and NaN for the visible ones.
class MaskedAutoencoder : public train::Task {
 public:
  // With `normalises_patches`, each target patch is standardised by its own mean and variance.
  MaskedAutoencoder(const nn::Scope& scope, const models::MaeOptions& model, const PatchGrid& grid,
                    bool normalises_patches = false)
      : Task(scope, train::Targets::per_token,
             {.tokens = model.encoder.tokens(), .counts_targets = true, .loss_name = "loss"}),
        options_(model),
        normalises_patches_(normalises_patches),
        mae_(register_module("mae", std::make_shared<models::Mae>(model, scope))) {
    if (grid.is_padded() && !scope.mesh.device().is_meta()) {
      const auto pixels = at::zeros(grid.extent, at::kBool).unsqueeze(0).unsqueeze(-1);
      padding_ = dist::Shard{mae_->local_patches()}
                     .of(models::to_patches(pixels, grid.patch, 1))
                     .repeat_interleave(model.encoder.patch_elements / grid.patch_pixels(), 2)
                     .to(scope.mesh.device());
    }
  }

  const models::Mae& mae() const { return *mae_; }

  Tensors embed(const Tensors& inputs, const ops::Microbatch& /*microbatch*/) override {
    return inputs;
  }

  // Each stage draws the same visible patches, so the pipeline does not have to pass them on.
  Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) override {
    const auto visible = models::draw_visible(options_, x[0].size(0), microbatch);
    return {mae_->forward(stage, x[0], visible, microbatch)};
  }

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& microbatch) override {
    return loss_of(x[0], targets[0], models::draw_visible(options_, x[0].size(0), microbatch));
  }

  // Returns the loss for a choice of `visible` patches, which the model must have been given too.
  train::Loss loss_of(const at::Tensor& predicted, const at::Tensor& patches,
                      const at::Tensor& visible) const {
    const auto is_visible = mae_->hidden_patches(visible).logical_not().unsqueeze(2);
    auto wanted = patches.masked_fill(padding_.defined() ? is_visible | padding_ : is_visible, NAN);
    const auto counts = weights_of(wanted).sum(2, true);
    at::Tensor mean;
    at::Tensor deviation;
    if (normalises_patches_) {
      mean = wanted.nanmean(2, true);
      wanted = wanted - mean;
      deviation = (wanted.square().nansum(2, true) / (counts - 1).clamp_min(1) + kEpsilon).sqrt();
      wanted = wanted / deviation;
    }
    const auto painted = widen(predicted);
    const int64_t values = (options_.encoder.patches - options_.visible()) * patches.size(2);
    train::Loss result{.sum = errors_of(painted, wanted).square().sum() / values,
                       .count = counts.sum(at::kDouble) / values};
    if (!is_training()) {
      result.predictions =
          (normalises_patches_ ? painted * deviation + mean : painted).masked_fill(is_visible, NAN);
    }
    return result;
  }

 private:
  static constexpr double kEpsilon = 1e-6;  // the paper's, added to a patch's unbiased variance

  models::MaeOptions options_;
  bool normalises_patches_;
  std::shared_ptr<models::Mae> mae_;
  at::Tensor padding_;  // bool [1, this rank's patches, patch_elements], if there is any
};

}  // namespace vitpar::tasks
