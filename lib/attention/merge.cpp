// Merges attention results over different keys by their log-sum-exps.

#include <ATen/ATen.h>

#include "kernels/launch.h"
#include "vitpar/attention/kernel.h"
#include "vitpar/core/error.h"

namespace vitpar::attention {

void merge(const KernelResult& total, const KernelResult& part) {
  namespace kernels = ops::kernels;
  const at::Tensor& output = part.output;
  require(output.dim() == 4 && total.output.sizes() == output.sizes() &&
              part.logsumexp.sizes() == output.sizes().slice(0, 3) &&
              total.logsumexp.sizes() == part.logsumexp.sizes(),
          "merge: a result of shape ", output.sizes(), " does not fit a total of shape ",
          total.output.sizes(), ", or a log-sum-exp fits neither");
  if (kernels::has_kernel(ops::Kernel::merge, output) && total.output.scalar_type() == at::kFloat &&
      total.output.device() == output.device() &&
      kernels::has_kernel(ops::Kernel::merge, total.output, {total.logsumexp, part.logsumexp}) &&
      output.stride(3) == 1 && total.output.stride(3) == 1) {
    kernels::launch(
        kernels::Merge{output.size(1), output.size(2), output.size(3),
                       kernels::strided(total.output), kernels::strided(total.logsumexp),
                       kernels::strided(output), kernels::strided(part.logsumexp)},
        output, output.size(0) * output.size(2), output.size(1) * output.size(3));
    return;
  }
  // Each result is weighted by its share of the softmax's denominator.
  total.output.lerp_(output.to(total.output.scalar_type()),
                     part.logsumexp.sub(total.logsumexp).sigmoid_().unsqueeze(-1));
  total.logsumexp.copy_(at::logaddexp(total.logsumexp, part.logsumexp));
}

}  // namespace vitpar::attention
