#pragma once

#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/recompute.h"
#include "vitpar/nn/block.h"

namespace vitpar::nn {

// From embedded tokens to normalised hidden states: dropout, the blocks and the final norm.
class Transformer : public torch::nn::Module {
 public:
  Transformer(const Scope& scope, const TransformerOptions& options)
      : options_(options.checked()),
        dropout_(scope.add<Dropout>(*this, "dropout", options.embedding_dropout)) {
    const auto layers = register_module("layers", std::make_shared<torch::nn::Module>("Layers"));
    for (int64_t layer = 0; layer < options.layers; ++layer) {
      blocks_.push_back((scope / "layers").add<Block>(*layers, std::to_string(layer), options));
    }
    final_norm_ = scope.add<Norm>(*this, "final_norm", options.hidden, options.norm);
  }

  // embedded: [batch, residual tokens, hidden]
  at::Tensor forward(const at::Tensor& embedded, const ops::Microbatch& microbatch) const {
    ops::Rotary rotary;
    if (options_.positions == Positions::rotary) {
      rotary = {microbatch.position_ids(microbatch.layout.local()), options_.rotary_channels(),
                options_.rotary_base, embedded.scalar_type()};
    }
    auto x = dropout_->forward(embedded, microbatch);
    for (const auto& block : blocks_) {
      const auto run = [=](const at::Tensor& in) { return block->forward(in, microbatch, rotary); };
      x = options_.recompute == Recompute::full ? dist::recompute(run, x, block->parameters())
                                                : run(x);
    }
    return final_norm_->forward(x);
  }

 private:
  TransformerOptions options_;
  std::shared_ptr<Dropout> dropout_;
  std::vector<std::shared_ptr<Block>> blocks_;
  std::shared_ptr<Norm> final_norm_;
};

}  // namespace vitpar::nn
