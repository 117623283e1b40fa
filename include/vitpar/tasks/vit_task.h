#pragma once

// What the tasks of a ViT share, and the recipe of pretrain_vit, which chooses among them.

#include <ATen/ops/where.h>

#include <memory>
#include <string>
#include <vector>

#include "vitpar/models/vit.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// A task on a `Vit`, to which a derived class adds the loss. Its input is [batch, this rank's
// patches, patch_elements]. With a dense head, each rank scores the patches that it holds.
class VitTask : public train::Task {
 public:
  VitTask(const nn::Scope& scope, const models::VitOptions& model, train::TaskOptions options)
      : Task(scope,
             model.patch_outputs > 0 ? train::Targets::per_token : train::Targets::per_sample,
             with_tokens(std::move(options), model.tokens())),
        vit_(register_module("vit", std::make_shared<models::Vit>(model, scope))) {}

  const models::Vit& vit() const { return *vit_; }

  // The model's first stage embeds the patches, and its last returns the head's output.
  Tensors embed(const Tensors& inputs, const ops::Microbatch& /*microbatch*/) override {
    return inputs;
  }

  Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) override {
    return {vit_->forward(stage, x[0], microbatch)};
  }

 private:
  static train::TaskOptions with_tokens(train::TaskOptions options, int64_t tokens) {
    options.tokens = tokens;
    return options;
  }

  std::shared_ptr<models::Vit> vit_;
};

// Returns how much each target counts: 0 where it is NaN, which marks a missing value, and
// elsewhere `weights`, or 1 if those are undefined.
inline at::Tensor weights_of(const at::Tensor& targets, const at::Tensor& weights = {}) {
  const auto known = targets.eq(targets).to(targets.scalar_type());
  return weights.defined() ? known * weights : known;
}

// Returns predicted - targets, and 0 where the target is missing.
inline at::Tensor errors_of(const at::Tensor& predicted, const at::Tensor& targets) {
  return at::where(targets.isnan(), 0, predicted - targets);
}

// Returns the parameter groups of --layer-decay. Add them to any groups that replace the recipe's.
std::vector<optim::ParameterGroup> layer_groups(const train::Setup& setup);

// Opens the data and builds the task that --task names. The name "ViT" is pretrain_vit's: it tells
// `vitpar convert` that the settings describe the model.
train::Recipe vit_recipe(std::string name);

}  // namespace vitpar::tasks
