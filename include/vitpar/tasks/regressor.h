#pragma once

// A ViT that predicts floats: a vector for each sample, or a field with a vector for each pixel.

#include <ATen/ops/tensor.h>

#include <cmath>
#include <string>
#include <vector>

#include "vitpar/tasks/vit_task.h"

namespace vitpar::tasks {

struct RegressorOptions {
  // One for each channel. They name the metrics, such as "rmse/t2m", if there are several.
  std::vector<std::string> channels{""};
  // For each channel: the data's units in one unit of the standardised targets.
  std::vector<double> units{1};
  bool absolute = false;  // L1 in place of the squared error
  bool weighted = false;  // whether a batch has weights
};

// Targets, in this order:
//   - the values, with NaN where one is missing. They are [batch, channels], or for a dense head
//     [batch, this rank's patches, patch pixels x channels], with NaN for padding too;
//   - if `weighted`, the weights: [batch, this rank's patches, patch pixels];
//   - optionally what persistence predicts, in the shape of the values.
// The loss is the weighted mean over all known values of the global batch. An evaluation reports
// each channel's errors in the data's units, and predicts the standardised values.
class Regressor : public VitTask {
 public:
  Regressor(const nn::Scope& scope, const models::VitOptions& model,
            const RegressorOptions& options = {})
      : VitTask(scope, model,
                {.metrics = metric_names(options), .counts_targets = true, .loss_name = "loss"}),
        options_(options),
        channels_(std::ssize(options.channels)),
        values_(static_cast<double>(model.patch_outputs > 0 ? model.patches * model.patch_outputs
                                                            : model.classes)) {
    require(options.units.size() == options.channels.size(), "Regressor: has ", channels_,
            " channels, and units for ", options.units.size());
  }

  train::Loss loss(const Tensors& x, const Tensors& targets,
                   const ops::Microbatch& /*microbatch*/) override {
    const auto values = as_rows(targets[0]);
    const auto weights =
        weights_of(values, options_.weighted ? targets[1].flatten().unsqueeze(1) : at::Tensor());
    const auto errors = errors_of(as_rows(widen(x[0])), values);
    const auto losses = options_.absolute ? errors.abs() : errors.square();
    train::Loss result{.sum = (losses * weights).sum() / values_,
                       .count = weights.sum(at::kDouble) / values_};
    if (!is_training()) {
      add_metrics("", errors, weights, result);
      if (targets.size() > (options_.weighted ? 2 : 1)) {
        const auto persisted = as_rows(targets.back());
        add_metrics("persistence_", (persisted - values).nan_to_num(),
                    weights_of(persisted, weights), result);
      }
      result.predictions = x[0];
    }
    return result;
  }

  void finish_metrics(train::Metrics& means) const override {
    for (auto& [name, mean] : means) {
      if (name.starts_with("rmse") || name.starts_with("persistence_rmse")) {
        mean = std::sqrt(mean);
      }
    }
  }

 private:
  static std::string name_of(const std::string& metric, const RegressorOptions& options,
                             size_t channel = 0) {
    return options.channels.size() == 1 ? metric : metric + "/" + options.channels.at(channel);
  }

  static std::vector<std::string> metric_names(const RegressorOptions& options) {
    std::vector<std::string> names;
    for (const char* metric :
         {"rmse", "absolute_error", "persistence_rmse", "persistence_absolute_error"}) {
      for (size_t channel = 0; channel < options.channels.size(); ++channel) {
        names.push_back(name_of(metric, options, channel));
      }
    }
    return names;
  }

  at::Tensor as_rows(const at::Tensor& values) const {
    return values.reshape({values.numel() / channels_, channels_});
  }

  void add_metrics(const std::string& prefix, const at::Tensor& errors, const at::Tensor& weights,
                   train::Loss& result) const {
    const auto units = upload(at::tensor(options_.units, at::kDouble), errors.device());
    const auto count = weights.sum(0, false, at::kDouble);
    const auto sum = [&](const at::Tensor& terms) {
      return (terms * weights).sum(0, false, at::kDouble);
    };
    result.metrics[name_of(prefix + "rmse", options_)] = {sum(errors.square()) * units.square(),
                                                          count};
    result.metrics[name_of(prefix + "absolute_error", options_)] = {sum(errors.abs()) * units,
                                                                    count};
  }

  RegressorOptions options_;
  int64_t channels_;
  double values_;  // of one sample, which so counts as one target at most
};

}  // namespace vitpar::tasks
