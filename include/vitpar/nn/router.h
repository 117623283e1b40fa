#pragma once

// The router of one layer of experts.

#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/nn/module.h>

#include <optional>
#include <string>

#include "vitpar/nn/scope.h"
#include "vitpar/nn/transformer_options.h"
#include "vitpar/ops/routing.h"

namespace vitpar::nn {

// Chooses each token's experts, and weights them. In training, its losses join the backward pass
// that reaches the gates, and it counts its choices. `Routers` scales the former and reads the
// latter.
class Router : public torch::nn::Module {
 public:
  Router(const Scope& scope, const TransformerOptions& options)
      : options_(options.experts.router),
        path_(scope.path),
        is_first_copy_(scope.mesh.tensor().rank() == 0) {
    const int64_t experts = options.experts.count;
    require(options_.top_k > 0 && options_.top_k <= experts, "a router cannot choose ",
            options_.top_k, " of ", experts, " experts");
    require(options_.scaling > 0 && options_.balance_loss >= 0 && options_.z_loss >= 0 &&
                options_.bias_update_rate.value_or(0) >= 0,
            "a router needs a positive scaling, and no negative coefficient or rate");
    // Each tensor rank's gates weight only its own part of the experts' results.
    weight_ =
        scope.with_placement(dist::Placement::partial)
            .add_parameter(*this, "weight", {experts, options.hidden}, {.std = options.init_std});
    if (options_.bias_update_rate) {
      require(options_.scores == ops::Scores::sigmoid, "only a sigmoid router can have a bias");
      // A step of the usual 0.001 would get lost in 16 bits.
      bias_ = register_buffer(
          "bias", at::zeros({experts}, scope.options().dtype(accumulation_type(scope.dtype))));
      dist::declare(bias_, {(scope / "bias").path, {experts}});
    }
    const auto hidden = static_cast<double>(options.hidden);
    const auto logits = static_cast<double>(experts);
    // The logits have 32 bits, and are kept with their probabilities.
    scope.declare({.matmul = hidden * logits,
                   .saved = {.whole = hidden + 4 * logits},
                   .saved_for_weights = {.whole = hidden + logits},
                   .moved = {.whole = 20 * logits},
                   .inputs = hidden});
  }

  // x: [batch, local tokens, hidden], the same on each tensor rank.
  ops::Routing forward(const at::Tensor& x, const ops::Microbatch& microbatch) {
    const auto logits = ops::router_logits(x, weight_, microbatch.deferred);
    ops::Routing routing = ops::route(logits, bias_, options_);
    if (!is_training()) {
      return routing;
    }
    require(
        scale_ || !logits.requires_grad() ||
            (options_.balance_loss + options_.z_loss == 0 && !bias_.defined()),
        "the router ", path_,
        " balances its experts over the global batch; make an nn::Routers of the model, and call "
        "its `begin_step` and `end_step` around each step");
    if (!scale_) {
      return routing;
    }
    const auto losses = ops::router_losses(logits, routing, options_, microbatch);
    // A forward pass inside a backward pass is a recomputation, which has been counted.
    if (is_first_copy_ && torch::autograd::get_current_graph_task_id() < 0) {
      count(losses);
    }
    for (const auto& [loss, coefficient] :
         {std::pair{losses.balance, options_.balance_loss}, {losses.z, options_.z_loss}}) {
      if (is_first_copy_ && loss.defined()) {
        routing.gates = ops::with_side_loss(routing.gates, loss, coefficient * *scale_);
      }
    }
    return routing;
  }

 private:
  friend class Routers;

  // The tallies are the balance loss, the z-loss and then each expert's load.
  static constexpr int64_t kLosses = 2;

  void count(const ops::RouterLosses& losses) const {
    for (int64_t i = 0; const at::Tensor& loss : {losses.balance, losses.z}) {
      if (loss.defined()) {
        tallies_[i].add_(loss.detach());
      }
      ++i;
    }
    tallies_.slice(0, kLosses).add_(losses.loads);
  }

  ops::RouterOptions options_;
  std::string path_;
  bool is_first_copy_;  // the tensor ranks compute the same losses, which count once
  at::Tensor weight_, bias_;
  // These two are set during a step.
  std::optional<double> scale_;  // of one sample's loss
  at::Tensor tallies_;           // fp64
};

}  // namespace vitpar::nn
