// Cross-entropy of given logits, as an autograd operation on a `SoftmaxShard`.

#include "vitpar/ops/cross_entropy.h"

#include <ATen/ATen.h>

#include "vitpar/dist/differentiable.h"

namespace vitpar::ops {

at::Tensor cross_entropy_sum(const at::Tensor& logits, const at::Tensor& targets,
                             const CrossEntropyOptions& options) {
  require(logits.dim() > 0 && logits.sizes().slice(0, logits.dim() - 1) == targets.sizes() &&
              targets.scalar_type() == at::kLong,
          "cross_entropy_sum: logits of shape ", logits.sizes(),
          " need an int64 target for each row; got ", targets.dtype(), targets.sizes());
  const int64_t columns = logits.size(-1);
  const auto classes = options.classes.value_or(VocabularyShard{columns});
  const int64_t held = classes.held.size();

  return dist::differentiable({logits}, [&]() -> dist::Taped {
    const auto exps = logits.reshape({targets.numel(), columns})
                          .to(accumulation_type(logits.scalar_type()), false, /*copy=*/true);
    const SoftmaxShard softmax(exps, targets.flatten(), classes, options.label_smoothing);
    softmax.merge(options.group).wait();
    const auto backward = [softmax, held,
                           shape = logits.sizes().vec()](const dist::BackwardCall& in) {
      const auto [scale, label, floor] = softmax.gradient(in.grads[0]);
      const auto grad = in.saved[0] * scale;
      if (held > 0) {
        grad.scatter_add_(1, softmax.column(), label);
      }
      if (floor.defined()) {
        grad.narrow(1, 0, held).sub_(floor);
      }
      return Tensors{grad.reshape(shape)};
    };
    return {{softmax.loss_sum()}, {exps}, backward};
  })[0];
}

}  // namespace vitpar::ops
