#pragma once

#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/recompute.h"
#include "vitpar/nn/block.h"
#include "vitpar/nn/stages.h"

namespace vitpar::nn {

// From embedded tokens to normalised hidden states: dropout, the blocks and the final norm. A rank
// builds only its own stages.
class Transformer : public torch::nn::Module {
 public:
  Transformer(const Scope& scope, const TransformerOptions& options, const Stages& stages = {})
      : options_(options.checked()),
        scope_(scope),
        stages_(stages.checked(options.layers, scope_.mesh)),
        dropout_(scope.add<Dropout>(*this, "dropout", options.embedding_dropout)),
        blocks_(stages_.count()) {
    const auto layers = register_module("layers", std::make_shared<torch::nn::Module>("Layers"));
    int64_t first = 0;
    for (int stage = 0; stage < stages_.count(); first += stages_.layers[stage++]) {
      for (int64_t i = 0; stages_.is_on(stage, scope_.mesh) && i < stages_.layers[stage]; ++i) {
        const auto block = (scope / "layers")
                               .in_stage(stage)
                               .add<Block>(*layers, std::to_string(first + i), options);
        blocks_[stage].push_back({block, scope.shard(block->parameters())});
      }
    }
    if (stages_.is_on(stages_.last(), scope_.mesh)) {
      final_norm_ = scope.in_stage(stages_.last())
                        .add<Norm>(*this, "final_norm", options.hidden, options.norm);
    }
  }

  const Stages& stages() const { return stages_; }

  // One of this rank's stages. x: [batch, residual tokens, hidden]
  at::Tensor forward(int stage, at::Tensor x, const ops::Microbatch& microbatch) const {
    require(stages_.is_on(stage, scope_.mesh), "pipeline rank ", scope_.mesh.pipeline().rank(),
            " does not hold stage ", stage);
    ops::Rotary rotary;
    if (options_.positions == Positions::rotary) {
      rotary = {microbatch.position_ids(microbatch.layout.local()), options_.rotary_channels(),
                options_.rotary_base, x.scalar_type()};
    }
    x = stage == 0 ? dropout_->forward(x, microbatch) : x;
    for (const Layer& layer : blocks_[stage]) {
      const auto run = [=, block = layer.block](const at::Tensor& in) {
        return block->forward(in, microbatch, rotary);
      };
      const dist::Gathered weights(layer.weights);
      x = weights.again_in_backward(options_.recompute == Recompute::full
                                        ? dist::recompute(run, x, layer.block->parameters())
                                        : run(x));
    }
    return stage == stages_.last() ? final_norm_->forward(x) : x;
  }

  // All the stages in turn, with the result on every pipeline rank.
  at::Tensor forward(at::Tensor x, const ops::Microbatch& microbatch) const {
    for (int stage = 0; stage < stages_.count(); ++stage) {
      const auto y =
          stages_.is_on(stage, scope_.mesh) ? forward(stage, x, microbatch) : at::Tensor();
      x = from_pipeline(scope_, y, x.sizes());
    }
    return x;
  }

 private:
  struct Layer {
    std::shared_ptr<Block> block;
    std::shared_ptr<dist::ShardedWeights> weights;
  };

  TransformerOptions options_;
  Scope scope_;
  Stages stages_;
  std::shared_ptr<Dropout> dropout_;
  std::vector<std::vector<Layer>> blocks_;  // by stage
  std::shared_ptr<Norm> final_norm_;
};

}  // namespace vitpar::nn
