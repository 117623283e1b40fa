#pragma once

// A mixture of experts, in place of a block's MLP.

#include <ATen/ops/constant_pad_nd.h>

#include <memory>
#include <string>
#include <vector>

#include "vitpar/nn/mlp.h"
#include "vitpar/nn/router.h"
#include "vitpar/ops/dispatch.h"

namespace vitpar::nn {

// One linear layer of each of this rank's experts. Their records are siblings of the scope with the
// expert's global number before them, as "3.up.weight", so no name depends on the layout. The
// tensor ranks cut each expert as they cut an `Mlp`, but the caller gathers and sums for them.
class ExpertLinear : public torch::nn::Module {
 public:
  ExpertLinear(const Scope& scope, const ExpertOptions& experts, int64_t inputs,
               const std::vector<Linear::Output>& outputs, const LinearOptions& options) {
    const dist::Group& ranks = scope.mesh.experts();
    require(experts.count % ranks.size() == 0, ranks.size(), " expert ranks do not divide ",
            experts.count, " experts");
    const bool column = options.parallel == ops::Parallel::column;
    const auto cut = [&](const dist::Record& whole, size_t dim) {
      dist::Record record = scope.cut(whole, dim);
      record.placement = dist::Placement::expert;
      return record;
    };
    std::vector<dist::Record> weights;
    std::vector<dist::Record> biases;
    const Span own = split(experts.count, ranks.size(), ranks.rank());
    for (int64_t expert = own.begin; expert < own.end; ++expert) {
      for (const auto& [name, size] : outputs) {
        const std::string path = concat("../", expert, ".", name);
        weights.push_back(
            cut({path + ".weight", {size, inputs}, {.std = options.init_std}}, column ? 0 : 1));
        biases.push_back(cut({path + ".bias", {size}}, 0));
      }
    }
    weight_ = register_parameter("weight", scope.parameter(weights));
    if (options.bias) {
      bias_ = register_parameter("bias", scope.parameter(biases));
    }
    const int64_t width = outputs.front().size * std::ssize(outputs);
    if (const Span held = biases.front().box[0]; !column && held.size() < width) {
      bias_padding_ = {held.begin, width - held.end};
    }
    scope.declare(cost(static_cast<double>(inputs), static_cast<double>(width), column, experts));
  }

  // x: [rows, inputs], sorted by this rank's experts
  at::Tensor forward(const ops::LinearInput& x, const ops::Groups& groups,
                     const ops::Microbatch& microbatch) const {
    // Of a row-parallel layer's bias, each tensor rank adds its own columns to its partial sum.
    auto bias = bias_;
    if (bias.defined() && !bias_padding_.empty()) {
      const auto rows = bias.view({groups.count(), bias.size(0) / groups.count()});
      bias = at::constant_pad_nd(rows, bias_padding_).flatten();
    }
    return ops::grouped_linear(x, weight_, bias, groups, microbatch.deferred);
  }

 private:
  // The first layer keeps each token once for each of its experts, and so does the sum that follows
  // the second.
  static Cost cost(double in, double out, bool column, const ExpertOptions& experts) {
    const auto chosen = static_cast<double>(experts.router.top_k);
    const double inner = chosen * (column ? out : in);
    const double outer = chosen * (column ? in : out);
    return {.matmul = chosen * in * out,
            .saved = {.sharded = column ? 0 : inner, .whole = outer},
            .saved_for_weights = {.sharded = inner, .whole = outer},
            .experts = experts.count,
            .chosen = experts.router.top_k,
            .moved = {.whole = (column ? 2 : 3) * outer},
            .inputs = in,
            .cut = column ? Cost::column : Cost::row};
  }

  at::Tensor weight_, bias_;
  std::vector<int64_t> bias_padding_;
};

// dropout(Σ gate x expert(x) + shared(x)), where a `Router` chooses each token's experts and gives
// their gates. No token is dropped. The mesh's expert ranks each hold a share of the experts, and
// must all run the same number of microbatches. Training needs an `nn::Routers`.
class ExpertMlp : public FeedForward {
 public:
  ExpertMlp(const Scope& scope, const TransformerOptions& options)
      : count_(options.checked().experts.count),
        ranks_(scope.mesh.experts()),
        activation_(scope, options.activation),
        router_(scope.add<Router>(*this, "router", options)) {
    const ExpertOptions& experts = options.experts;
    const int64_t width = experts.ffn_hidden.value_or(options.ffn_width());
    require(width > 0 && experts.shared_hidden >= 0, "experts need a positive width; got ", width,
            ", and ", experts.shared_hidden, " for the shared one");
    if (experts.shared_hidden > 0) {
      TransformerOptions shared = options;
      shared.ffn_hidden = experts.shared_hidden;
      shared.hidden_dropout = 0;
      shared_ = scope.add<Mlp>(*this, "shared", shared);
    }
    const Scope own = scope / "experts";
    up_ = own.add<ExpertLinear>(*this, "up", experts, options.hidden,
                                detail::up_projections(options.activation, width),
                                options.input_linear(options.mlp_bias));
    down_ = own.add<ExpertLinear>(*this, "down", experts, width,
                                  std::vector<Linear::Output>{{"down", options.hidden}},
                                  options.output_linear(options.mlp_bias));
    dropout_ = register_module("dropout", Dropout::after(scope, options.hidden_dropout));

    Cost cost = activation_.cost(experts.router.top_k * width);
    cost.working.whole = static_cast<double>((experts.router.top_k + 2) * options.hidden);
    scope.declare(cost);
  }

  ops::Branch forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const override {
    const dist::TensorLink link = microbatch.layout.tensor_link();
    const auto tokens = link.enter(x.value);
    const auto [choices, gates] = router_->forward(tokens, microbatch);

    // The shared expert runs while the tokens travel.
    const ops::Dispatch dispatch(choices.flatten(0, 1), count_, ranks_);
    const dist::Pending arrived = dispatch.send(tokens.flatten(0, 1));
    const ops::Biased shared = shared_ ? shared_->forward(x, microbatch).output : ops::Biased();

    const ops::Groups& groups = dispatch.groups();
    const auto inner = up_->forward(arrived(), groups, microbatch);
    const auto results = down_->forward(activation_({inner}), groups, microbatch);
    const auto routed = link.leave(
        ops::detail::in_shape_of(tokens, dispatch.combine(results, gates.flatten(0, 1))));
    return dropout_->branch({shared_ ? routed + shared.value : routed, shared.bias});
  }

 private:
  int64_t count_;
  dist::Group ranks_;
  detail::MlpActivation activation_;
  std::shared_ptr<Router> router_;
  std::shared_ptr<Mlp> shared_;
  std::shared_ptr<ExpertLinear> up_, down_;
  std::shared_ptr<Dropout> dropout_;
};

// Adds to a block what the options give the scope's layer: an `ExpertMlp`, or else an `Mlp`.
inline std::shared_ptr<FeedForward> add_feed_forward(const Scope& scope, torch::nn::Module& block,
                                                     const std::string& name,
                                                     const TransformerOptions& options) {
  if (options.has_experts(scope.place.index)) {
    return scope.add<ExpertMlp>(block, name, options);
  }
  return scope.add<Mlp>(block, name, options);
}

}  // namespace vitpar::nn
