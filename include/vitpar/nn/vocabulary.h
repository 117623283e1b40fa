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
  // Zero rows pad the table to a multiple of this, for faster products. They change no result.
  int64_t row_multiple = 128;
};

// A table with a row for each token: an input embedding, an output head, or both when they are
// tied.
class Vocabulary : public torch::nn::Module {
 public:
  Vocabulary(const Scope& scope, const VocabularyOptions& options) : size_(options.size) {
    require(size_ > 0, "a vocabulary needs a token; got the size ", size_);
    const dist::Record table{"weight", {size_, options.hidden}, {.std = options.init_std}};
    weight_ = register_parameter("weight", scope.parameter({table}, options.row_multiple));
  }

  // ids: int64 [batch, local_tokens]. Returns [batch, local_tokens, hidden].
  at::Tensor embed(const at::Tensor& ids) const { return ops::embedding(weight_, ids, size_); }

  // hidden: [..., hidden]. Returns [..., size].
  at::Tensor logits(const at::Tensor& hidden) const {
    return ops::linear(hidden, weight_).narrow(-1, 0, size_);
  }

  // The sum of the cross-entropies of this rank's tokens, through one buffer of logits.
  // targets: int64 [batch, local_tokens], with `ops::kIgnoreTarget` where there is none.
  at::Tensor loss_sum(const at::Tensor& hidden, const at::Tensor& targets,
                      const ops::Microbatch& microbatch) const {
    const auto padded = ops::linear(hidden, weight_, {}, {.deferred = microbatch.deferred});
    return ops::cross_entropy_sum(padded, targets, {.classes = size_});
  }

 private:
  int64_t size_;
  at::Tensor weight_;
};

}  // namespace vitpar::nn
