#pragma once

#include "vitpar/nn/scope.h"
#include "vitpar/ops/cross_entropy.h"
#include "vitpar/ops/embedding.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::nn {

struct VocabularyOptions {
  int64_t size = 0;
  int64_t hidden = 0;
  double init_std = 0.02;
  // Zero rows pad each rank's table to a multiple of this, for faster products. They change no
  // result.
  int64_t row_multiple = 128;
  double label_smoothing = 0;  // of the loss in training mode
};

// A table with a row for each token: an input embedding, an output head, or both when they are
// tied. The tensor ranks cut its rows.
class Vocabulary : public torch::nn::Module {
 public:
  Vocabulary(const Scope& scope, const VocabularyOptions& options)
      : label_smoothing_(options.label_smoothing) {
    require(options.size > 0, "a vocabulary needs a token; got the size ", options.size);
    const auto table =
        scope.cut({"weight", {options.size, options.hidden}, {.std = options.init_std}}, 0);
    shard_ = {options.size, table.box[0]};
    weight_ = register_parameter("weight", scope.parameter({table}, options.row_multiple));
  }

  const at::Tensor& weight() const { return weight_; }

  // ids: int64 [batch, local_tokens]. Returns [batch, residual tokens, hidden].
  at::Tensor embed(const at::Tensor& ids, const ops::Microbatch& microbatch) const {
    return ops::embedding(weight_, ids, shard_, microbatch.layout.tensor_link());
  }

  // hidden: [batch, residual tokens, hidden]. Returns [batch, local_tokens, size] on each tensor
  // rank.
  at::Tensor logits(const at::Tensor& hidden, const ops::Microbatch& microbatch) const {
    const auto own = own_logits(hidden, microbatch).narrow(-1, 0, shard_.held.size());
    const auto placed =
        at::constant_pad_nd(own, {shard_.held.begin, shard_.size - shard_.held.end});
    return dist::sum(placed, microbatch.layout.mesh().tensor(), dist::Loss::same);
  }

  // The sum of the cross-entropies of the local tokens, the same on each tensor rank. It goes
  // through one buffer, of this rank's logits only. targets: int64 [batch, local_tokens], with
  // `ops::kIgnoreTarget` where there is none.
  at::Tensor loss_sum(const at::Tensor& hidden, const at::Tensor& targets,
                      const ops::Microbatch& microbatch) const {
    return ops::cross_entropy_sum(own_logits(hidden, microbatch), targets,
                                  {.classes = shard_,
                                   .group = microbatch.layout.mesh().tensor(),
                                   .label_smoothing = is_training() ? label_smoothing_ : 0,
                                   .overwrite_logits = true});
  }

 private:
  // With the padding's columns.
  at::Tensor own_logits(const at::Tensor& hidden, const ops::Microbatch& microbatch) const {
    return ops::linear(
        hidden, weight_, {},
        {ops::Parallel::column, microbatch.layout.tensor_link(), microbatch.deferred});
  }

  double label_smoothing_;
  ops::VocabularyShard shard_;
  at::Tensor weight_;
};

}  // namespace vitpar::nn
