#pragma once

// A ViT that says of each of several labels whether a sample has it.

#include <ATen/ops/binary_cross_entropy_with_logits.h>

#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

// Targets: floats [batch, classes] from 0 to 1, with NaN for a label that is not known. The loss is
// the mean binary cross-entropy of the known labels. An evaluation reports their accuracy and their
// micro-averaged F1 score, and predicts the probabilities.
class MultilabelClassifier : public VitTask {
 public:
  MultilabelClassifier(const nn::Scope& scope, const models::VitOptions& model)
      : VitTask(scope, model,
                {.metrics = {"accuracy", "f1"}, .counts_targets = true, .loss_name = "loss"}),
        label_smoothing_(model.label_smoothing) {}

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& /*microbatch*/) override {
    const auto logits = widen(x[0]);
    const auto known = weights_of(targets[0]);
    const auto labels = targets[0].nan_to_num();
    const double smoothing = is_training() ? label_smoothing_ : 0;
    const auto sum = at::binary_cross_entropy_with_logits(
        logits, labels * (1 - smoothing) + smoothing / 2, known, {}, at::Reduction::Sum);
    train::Loss result{.sum = sum / logits.size(1),
                       .count = known.sum(at::kDouble) / logits.size(1)};
    if (!is_training()) {
      const auto chosen = logits.gt(0) * known;
      const auto truth = labels.gt(0.5) * known;
      result.metrics = {{"accuracy", {(chosen.eq(truth) * known).sum(), known.sum()}},
                        {"f1", {2 * (chosen * truth).sum(), (chosen + truth).sum()}}};
      result.predictions = logits.sigmoid();
    }
    return result;
  }

 private:
  double label_smoothing_;
};

}  // namespace vitpar::tasks
