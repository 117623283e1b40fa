#pragma once

// A ViT that gives each pixel or voxel a class.

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <string>
#include <vector>

#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

struct SegmenterOptions {
  int64_t classes = 2;    // class 0 is the background
  bool dice = true;       // whether the Dice loss is added to the cross-entropy
  bool weighted = false;  // whether a batch has weights
};

// The model's dense head gives patch pixels x classes logits. Targets: the classes as floats,
// [batch, this rank's patches, patch pixels], with NaN for a pixel that has none, and if `weighted`
// the weights in that shape.
//
// A sample's Dice loss is 1 minus the mean over all classes of its soft Dice, so it does not depend
// on the other samples of a microbatch. A sample counts by its labelled pixels. An evaluation
// reports Dice and IoU over all its pixels, for each class and as the mean of those beside the
// background, and predicts the logits.
class Segmenter : public VitTask {
 public:
  Segmenter(const nn::Scope& scope, const models::VitOptions& model,
            const SegmenterOptions& options = {})
      : VitTask(scope, model,
                {.metrics = metric_names(options.classes),
                 .counts_targets = true,
                 .loss_name = "loss"}),
        options_(options),
        label_smoothing_(model.label_smoothing) {
    require(options.classes >= 2 && model.patch_outputs > 0 &&
                model.patch_outputs % options.classes == 0,
            "Segmenter: needs at least 2 classes, and a logit for each at every pixel; got ",
            options.classes, " classes and ", model.patch_outputs, " outputs of a patch");
    pixels_ = model.patches * (model.patch_outputs / options.classes);
  }

  // The classes come before the pixels here, which keeps the softmax's inner loop long.
  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& /*microbatch*/) override {
    const auto as_row = [](const at::Tensor& tensor) { return tensor.flatten(1).unsqueeze(1); };
    const auto labels = as_row(targets[0]);  // [batch, 1, pixels]
    const auto weights = weights_of(labels, options_.weighted ? as_row(targets[1]) : at::Tensor());
    const auto truth = is_each_class(labels) * weights;  // [batch, classes, pixels]
    const auto logits = widen(x[0])
                            .reshape({labels.size(0), labels.size(2), options_.classes})
                            .transpose(1, 2)
                            .contiguous();
    const auto log_probabilities = logits.log_softmax(1);

    const double smoothing = is_training() ? label_smoothing_ : 0;
    const auto wanted = smoothing > 0
                            ? truth * (1 - smoothing) +
                                  weights * (smoothing / static_cast<double>(options_.classes))
                            : truth;
    auto sum = -(log_probabilities * wanted).sum();
    if (options_.dice) {
      sum =
          sum + (dice_losses(log_probabilities.exp(), truth, weights) * weights.sum({1, 2})).sum();
    }
    train::Loss result{.sum = sum / pixels_, .count = weights.sum(at::kDouble) / pixels_};
    if (!is_training()) {
      const auto chosen = is_each_class(logits.argmax(1, true));
      const auto both = (truth * chosen).sum(2, false, at::kDouble).sum(0);
      const auto sizes = (truth + weights * chosen).sum(2, false, at::kDouble).sum(0);
      result.metrics = {{"dice/0", {2 * both, sizes}}, {"iou/0", {both, sizes - both}}};
      result.predictions = x[0];
    }
    return result;
  }

  // A class that is neither labelled nor predicted anywhere has no score, and is not in the mean.
  void finish_metrics(train::Metrics& means) const override {
    for (const std::string metric : {"dice", "iou"}) {
      double sum = 0;
      int scored = 0;
      means.erase(name_of(metric, 0));
      for (int64_t label = 1; label < options_.classes; ++label) {
        if (const auto found = means.find(name_of(metric, label)); found != means.end()) {
          sum += found->second;
          ++scored;
        }
      }
      if (scored > 0) {
        means[metric] = sum / scored;
      }
      if (options_.classes == 2) {
        means.erase(name_of(metric, 1));
      }
    }
  }

 private:
  static constexpr double kDiceSmoothing = 1e-5;  // MONAI's, above and below the fraction

  static std::string name_of(const std::string& metric, int64_t label) {
    return metric + "/" + std::to_string(label);
  }

  static std::vector<std::string> metric_names(int64_t classes) {
    std::vector<std::string> names;
    for (const char* metric : {"dice", "iou"}) {
      for (int64_t label = 0; label < classes; ++label) {
        names.push_back(name_of(metric, label));
      }
    }
    return names;
  }

  // labels: [batch, 1, pixels]. Returns bool [batch, classes, pixels].
  at::Tensor is_each_class(const at::Tensor& labels) const {
    return labels.eq(at::arange(options_.classes, labels.options()).unsqueeze(1));
  }

  // Returns [batch]. The ranks that share a sample add up two numbers for each class.
  at::Tensor dice_losses(const at::Tensor& probabilities, const at::Tensor& truth,
                         const at::Tensor& weights) const {
    const auto sums = layout().sum_over_tokens(
        at::stack({(probabilities * truth).sum(2), truth.addcmul(probabilities, weights).sum(2)}));
    return 1 - ((2 * sums[0] + kDiceSmoothing) / (sums[1] + kDiceSmoothing)).mean(1);
  }

  SegmenterOptions options_;
  double label_smoothing_;
  int64_t pixels_ = 0;  // of one sample, which so counts as one target at most
};

}  // namespace vitpar::tasks
