#pragma once

// A language model's embedding and output head, whose rows are spread over ranks.

#include "vitpar/nn/scope.h"
#include "vitpar/ops/embedding.h"
#include "vitpar/ops/head.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::nn {

struct VocabularyOptions {
  int64_t size = 0;
  int64_t hidden = 0;
  double init_std = 0.02;
  // Zero rows pad each rank's table to a multiple of this, for faster matmuls. They change no
  // result.
  int64_t row_multiple = 128;
  double label_smoothing = 0;  // of the loss in training mode
  bool over_pipeline = false;  // whether the pipeline ranks cut the rows too
  double z_loss = 0;           // the coefficient of (log Z)² in the loss, in training mode
};

// A table with a row for each token: an input embedding, an output head, or both when they are
// tied. The tensor ranks cut its rows, and optionally the pipeline ranks before them. `embed` and
// `logits` then give this pipeline rank's part of a sum.
class Vocabulary : public torch::nn::Module {
 public:
  Vocabulary(const Scope& scope, const VocabularyOptions& options)
      : label_smoothing_(options.label_smoothing),
        z_loss_(options.z_loss),
        pipeline_(options.over_pipeline ? scope.mesh.vocabulary() : dist::Group()) {
    require(options.size > 0, "a vocabulary needs a token; got the size ", options.size);
    const auto& tensor = scope.mesh.tensor();
    shard_ = {options.size, split(options.size, int64_t{pipeline_.size()} * tensor.size(),
                                  int64_t{pipeline_.rank()} * tensor.size() + tensor.rank())};
    const dist::Record table{"weight",
                             {options.size, options.hidden},
                             {.std = options.init_std},
                             dist::Placement::sharded,
                             {shard_.held, {0, options.hidden}}};
    weight_ = register_parameter("weight", scope.parameter({table}, options.row_multiple));
    sharded_ = scope.shard({weight_});
    // A lookup ends as a row-parallel layer does, with a sum over the tensor ranks.
    scope.declare({.moved = {.whole = 5 * static_cast<double>(options.hidden)}, .cut = Cost::row});
    if (scope.inventory) {
      scope.entry().table = {options.size, options.hidden, options.row_multiple};
    }
  }

  // Tells the estimates that a table with these options computes logits in `scope`.
  static void declare_head(const Scope& scope, const VocabularyOptions& options) {
    const auto rows = static_cast<double>(options.size);
    const auto width = static_cast<double>(options.hidden);
    scope.declare({.matmul = rows * width,
                   .saved = {.residual = width, .sharded = rows},
                   .saved_for_weights = {.sharded = rows, .whole = width},
                   .moved = {.sharded = 3 * rows},
                   .inputs = width,
                   .cut = Cost::column});
    if (scope.inventory) {
      scope.entry().table = {options.size, options.hidden, options.row_multiple, /*is_head=*/true};
    }
  }

  const at::Tensor& weight() const { return weight_; }

  // ids: int64 [batch, local_tokens]. Returns [batch, residual tokens, hidden].
  at::Tensor embed(const at::Tensor& ids, const ops::Microbatch& microbatch) const {
    return dist::with_weights<dist::Reads::in_forward>(sharded_, [&] {
      return ops::embedding(weight_, ids, shard_, microbatch.layout.tensor_link());
    });
  }

  // hidden: [batch, residual tokens, hidden]. Returns [batch, local_tokens, size] on each tensor
  // rank.
  at::Tensor logits(const at::Tensor& hidden, const ops::Microbatch& microbatch) const {
    const auto link = microbatch.layout.tensor_link();
    const auto own = dist::with_weights(sharded_, [&] {
      return ops::linear(hidden, weight_, {}, {ops::Parallel::column, link, microbatch.deferred});
    });
    const auto placed = at::constant_pad_nd(own.narrow(-1, 0, shard_.held.size()),
                                            {shard_.held.begin, shard_.size - shard_.held.end});
    return dist::sum(placed, link.tensor, dist::Loss::same);
  }

  // Returns the sum of the cross-entropies of the local tokens, the same on each rank that holds
  // rows. It needs one buffer, of this rank's logits only. targets: int64 [batch, local_tokens],
  // with `ops::kIgnoreTarget` where there is none.
  at::Tensor loss_sum(const at::Tensor& hidden, const at::Tensor& targets,
                      const ops::Microbatch& microbatch) const {
    return dist::with_weights<dist::Reads::in_forward>(sharded_, [&] {
      return ops::head_loss_sum(hidden, weight_, targets, head_options(microbatch), pipeline_,
                                microbatch.deferred);
    });
  }

  // Runs the first step of `loss_sum`, for a pipeline's S pass.
  ops::HeadShard begin_loss(const at::Tensor& hidden, const at::Tensor& targets,
                            const ops::Microbatch& microbatch) const {
    return dist::with_weights<dist::Reads::in_forward>(sharded_, [&] {
      return ops::HeadShard(hidden, weight_, targets, head_options(microbatch));
    });
  }

 private:
  ops::HeadOptions head_options(const ops::Microbatch& microbatch) const {
    // A sharded table is then gathered once, and not again for backward.
    const bool early = sharded_ && sharded_->is_sharded() && at::GradMode::is_enabled();
    return {shard_,          is_training() ? label_smoothing_ : 0, microbatch.layout.tensor_link(),
            early,
            /*padded=*/true, is_training() ? z_loss_ : 0};
  }

  double label_smoothing_, z_loss_;
  dist::Group pipeline_;
  ops::VocabularyShard shard_;
  at::Tensor weight_;
  std::shared_ptr<dist::ShardedWeights> sharded_;
};

}  // namespace vitpar::nn
