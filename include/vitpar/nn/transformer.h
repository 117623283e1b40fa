#pragma once

// A stack of blocks, cut into pipeline stages.

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/recompute.h"
#include "vitpar/nn/block.h"

namespace vitpar::nn {

namespace detail {

// For inference in a pipeline: gives every pipeline rank the sum of their `part`s, of which an
// undefined one counts as zeros of this shape.
inline at::Tensor from_pipeline(const Scope& scope, const at::Tensor& part, at::IntArrayRef shape) {
  const auto& ranks = scope.mesh.pipeline();
  require(ranks.size() == 1 || !at::GradMode::is_enabled(),
          "a model that is cut into stages trains through pipeline::Executor; its whole forward "
          "needs a NoGradGuard");
  return dist::sum(part.defined() ? part : at::zeros(shape, scope.options()), ranks,
                   dist::Loss::same);
}

}  // namespace detail

// Takes embedded tokens to normalised hidden states, through dropout, the blocks and a final norm.
// A rank builds only the blocks of its own stages, which the scope's `stages` give.
class Transformer : public torch::nn::Module {
 public:
  Transformer(const Scope& scope, const TransformerOptions& options)
      : options_(options.checked()),
        scope_(scope),
        dropout_(register_module(
            "dropout", std::make_shared<Dropout>(scope / "dropout", options.embedding_dropout))),
        layers_(scope.stages.count()) {
    scope.stages.require_to_suit(scope.mesh);
    require(!scope.stage,
            "Transformer: its blocks span all pipeline stages, so build it in the model's own "
            "scope, not in that of one stage");
    scope_.recompute = std::max(scope.recompute, options.recompute);
    add_blocks();
    final_norm_ = at_end(scope).add<Norm>(*this, "final_norm", options.hidden, options.norm);
  }

  // These return the stages that take the input and give the output: the pipeline's two ends,
  // unless the transformer is part of a chain. There, each starts where the one before it ends.
  int first_stage() const { return first_stage_; }
  int last_stage() const { return last_stage_; }

  // Returns the scope for a module that runs right after the blocks.
  Scope at_end(const Scope& scope) const {
    if (options_.chain.after == 0) {
      return scope.last_stage();
    }
    Scope end = scope.in_stage(last_stage_);
    end.place = last_place_;
    return end;
  }

  // Runs one of this rank's stages. x: [batch, residual tokens, hidden]
  at::Tensor forward(int stage, const at::Tensor& x, ops::Microbatch microbatch) const {
    require(scope_.stages.is_on(stage, scope_.mesh), "pipeline rank ",
            scope_.mesh.pipeline().rank(), " does not hold stage ", stage);
    if (options_.positions == Positions::rotary) {
      microbatch.rotary =
          rotation(microbatch.position_ids(microbatch.layout.local()), x.scalar_type());
    }
    Stream stream(stage == first_stage_ ? dropout_->forward(x, microbatch) : x, microbatch,
                  scope_.recompute);
    for (const Layer& layer : layers_[stage]) {
      run(layer, stream, microbatch);
    }
    return stage == last_stage_ ? stream.normed(final_norm_).value : stream.value();
  }

  // Runs all stages in turn, and gives every pipeline rank the result. In a pipeline this is for
  // inference only.
  at::Tensor forward(at::Tensor x, const ops::Microbatch& microbatch) const {
    for (int stage = first_stage_; stage <= last_stage_; ++stage) {
      const auto y =
          scope_.stages.is_on(stage, scope_.mesh) ? forward(stage, x, microbatch) : at::Tensor();
      x = detail::from_pipeline(scope_, y, x.sizes());
    }
    return x;
  }

 private:
  struct Layer {
    std::shared_ptr<Block> block;
    std::shared_ptr<dist::ShardedWeights> weights;
  };

  ops::Rotary rotation(const at::Tensor& positions, at::ScalarType type) const {
    const int64_t channels = options_.rotary_channels();
    if (options_.grid.sides.empty()) {
      return {positions, channels, options_.rotary_base, type, options_.rope_scaling};
    }
    return {ops::axial_angles(positions, options_.grid, channels, options_.rotary_base), type};
  }

  void add_blocks() {
    const Stages& stages = scope_.stages;
    const auto [before, after] = options_.chain;
    const int64_t total = before + options_.layers + after;
    first_stage_ = before == 0 ? 0 : stages.stage_of(before - 1, total);
    last_stage_ = after == 0 ? stages.last() : stages.stage_of(total - after - 1, total);

    const auto usual =
        options_.parallel_residual ? block_of<ParallelBlock>() : block_of<PreNormBlock>();
    const auto list = register_module("layers", std::make_shared<torch::nn::Module>("Layers"));
    Place place{Place::layer};
    if (const auto& inventory = scope_.inventory) {
      place.stack = inventory->stacks.size();
      inventory->stacks.push_back({options_.layers, options_.hidden,
                                   scope_.recompute == Recompute::full, scope_.tokens,
                                   options_.chain});
    }
    for (int stage = 0; const int64_t count : stages.layers_of(options_.layers, options_.chain)) {
      for (int64_t i = 0; i < count; ++i, ++place.index) {
        const std::string name = std::to_string(place.index);
        Scope own = (scope_ / "layers" / name).in_stage(stage);
        own.place = last_place_ = place;
        if (own.is_here()) {
          const auto block =
              list->register_module(name, (options_.block ? options_.block : usual)(own, options_));
          layers_[stage].push_back({block, own.shard(block->parameters())});
        }
      }
      ++stage;
    }
  }

  // A block's last branch waits for the next block's norm, unless the block must end in one tensor:
  // recomputation keeps only that tensor, and ZeRO 3 frees the branch's bias with the block.
  void run(const Layer& layer, Stream& stream, const ops::Microbatch& microbatch) const {
    const bool recomputes = scope_.recompute == Recompute::full;
    if (!recomputes && !(layer.weights && layer.weights->is_sharded())) {
      const dist::detail::Gathered up_to_date(layer.weights);
      layer.block->forward(stream, microbatch);
      return;
    }
    const auto alone = [block = layer.block, microbatch,
                        recompute = scope_.recompute](const at::Tensor& x) {
      Stream own(x, microbatch, recompute);
      block->forward(own, microbatch);
      return own.value();
    };
    stream.reset(dist::with_weights(layer.weights, [&] {
      return recomputes ? dist::recompute(alone, stream.value(), layer.block->parameters())
                        : alone(stream.value());
    }));
  }

  TransformerOptions options_;
  Scope scope_;
  std::shared_ptr<Dropout> dropout_;
  std::vector<std::vector<Layer>> layers_;  // by stage
  std::shared_ptr<Norm> final_norm_;
  int first_stage_ = 0, last_stage_ = 0;
  Place last_place_;  // of the last block
};

}  // namespace vitpar::nn
