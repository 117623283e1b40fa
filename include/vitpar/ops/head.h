#pragma once

// The output layer fused with its cross-entropy loss, with the classes sharded across ranks.

#include <memory>

#include "vitpar/dist/collectives.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/ops/softmax_shard.h"

namespace vitpar::ops {

// The sharding and the label smoothing of an output layer's loss.
struct HeadOptions {
  VocabularyShard classes;  // the classes that the weight's rows stand for
  double label_smoothing = 0;
  dist::TensorLink link;        // if tensor ranks hold some of the other classes
  bool multiply_early = false;  // call `HeadShard::multiply_early` on construction
  bool padded = false;          // whether rows of zeros may follow those of the classes
  double z_loss = 0;            // as in `SoftmaxShard`
};

// One microbatch in one rank's shard of an output layer and its cross-entropy, in steps that a
// pipeline can run separately. It holds one buffer of logits, in the compute type. The softmax's
// denominator, which depends on the other shards, is applied to the smaller [tokens, width] side of
// each matmul, so the logits are not rewritten. On the CPU, tokens with no target get no logits.
// Autograd records none of this.
class HeadShard {
 public:
  // Computes the shard's logits and their softmax statistics. hidden: [..., width], or the residual
  // stream if there is a link. weight: [rows, width], used in the type of `hidden`. targets: int64
  // [...], with `kIgnoreTarget` where there is none.
  HeadShard(const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& targets,
            const HeadOptions& options);

  // Runs the input gradient's matmul now, instead of after the merge. The weight's values are then
  // no longer needed.
  void multiply_early();

  // Merges the softmax statistics with `group`, whose ranks hold the classes that the tensor ranks
  // do not. The loss and the gradients are valid only after the merge has finished.
  dist::Work merge(const dist::Group& group) const { return softmax_.merge(group); }

  at::Tensor loss_sum() const { return softmax_.loss_sum(); }

  // Returns the gradient of `factor` x the loss with respect to `hidden`, in fp32 or better. It is
  // summed over the tensor ranks, but not yet over the group of `merge`.
  dist::Pending hidden_gradient(const at::Tensor& factor);

  // Adds the weight's gradient of `factor` x the loss by `dist::contribute`, and returns that
  // call's result.
  at::Tensor contribute_weight_gradient(const at::Tensor& factor,
                                        dist::DeferredWork* queue = nullptr) const;

  const at::Tensor& weight() const { return weight_; }
  // Whether `hidden` is the very tensor that this shard was constructed from.
  bool reads(const at::Tensor& hidden) const { return hidden.is_same(input_); }

 private:
  HeadOptions options_;
  at::Tensor input_, weight_;
  at::Tensor hidden_;  // with all the tokens
  at::Tensor scored_;  // int64 indices of the tokens that get logits; undefined if all do
  at::Tensor rows_;    // [those tokens, width]
  at::Tensor exps_;    // [those tokens, the weight's rows]
  SoftmaxShard softmax_;
  // `exps_` x the weight, the weight's row for each token's label, and the sum of its rows.
  at::Tensor product_, label_rows_, row_sum_;
};

// Returns the sum of the cross-entropies of hidden x weightᵀ, whose classes are sharded over
// `group`. All ranks pass the same `hidden` and `targets`, and get the whole loss and the whole
// gradient of `hidden`. If `deferred` is given, backward queues the weight's gradient there. The
// graph allows only one backward.
at::Tensor head_loss_sum(const at::Tensor& hidden, const at::Tensor& weight,
                         const at::Tensor& targets, const HeadOptions& options,
                         const dist::Group& group = {},
                         const std::shared_ptr<dist::DeferredWork>& deferred = {});

}  // namespace vitpar::ops
