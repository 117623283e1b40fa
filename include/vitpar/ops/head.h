#pragma once

#include <memory>

#include "vitpar/dist/collectives.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/ops/softmax_shard.h"

namespace vitpar::ops {

struct HeadOptions {
  VocabularyShard classes;  // of the weight's rows
  double label_smoothing = 0;
  dist::TensorLink link;        // if tensor ranks hold some of the other classes
  bool multiply_early = false;  // at once; see below
  bool padded = false;          // whether rows of zeros may follow those of the classes
};

// One microbatch in one rank's rows of an output layer and its cross-entropy, in steps that a
// pipeline can run apart. It holds one buffer of logits, in the compute type, which is written
// once: what the other shards add to the softmax scales whole rows, and so is applied to the narrow
// side of each product. Autograd sees none of it.
class HeadShard {
 public:
  // hidden: [..., width], or the residual stream if there is a link. weight: [rows, width],
  // used in the type of `hidden`.
  // targets: int64 [...], with `kIgnoreTarget` where there is none.
  HeadShard(const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& targets,
            const HeadOptions& options);

  // Computes the input gradient's product now, instead of after the merge. The weight's values are
  // then no longer needed.
  void multiply_early();

  // With the ranks that hold the classes that the tensor ranks do not. What follows needs that
  // done.
  dist::Work merge(const dist::Group& group) const { return softmax_.merge(group); }

  at::Tensor loss_sum() const { return softmax_.loss_sum(); }

  // Of `factor` x the loss, in fp32 or better. It is summed over the tensor ranks, but not yet over
  // the merged group.
  dist::Pending hidden_gradient(const at::Tensor& factor);

  // As `dist::contribute` does, and with its result.
  at::Tensor contribute_weight_gradient(const at::Tensor& factor,
                                        dist::DeferredWork* queue = nullptr) const;

  const at::Tensor& weight() const { return weight_; }
  // Whether `hidden_gradient` is of this very tensor.
  bool reads(const at::Tensor& hidden) const { return hidden.is_same(input_); }

 private:
  HeadOptions options_;
  at::Tensor input_, weight_;
  at::Tensor hidden_;  // with all the tokens
  at::Tensor exps_;    // [tokens, rows]
  SoftmaxShard softmax_;
  // Of the weight: its product with `exps_`, each token's label's row, and the sum of its rows.
  at::Tensor product_, label_rows_, row_sum_;
};

// The sum of the cross-entropies of hidden x weightᵀ, whose classes the ranks of `group` hold
// between them. All pass the same `hidden` and `targets`, and get the whole loss and the whole
// gradient of `hidden`. With a queue, backward leaves the weight's gradient there. The graph serves
// one backward.
at::Tensor head_loss_sum(const at::Tensor& hidden, const at::Tensor& weight,
                         const at::Tensor& targets, const HeadOptions& options,
                         const dist::Group& group = {},
                         const std::shared_ptr<dist::DeferredWork>& deferred = {});

}  // namespace vitpar::ops
