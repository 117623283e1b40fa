#include <ATen/ATen.h>

#include "../ops/launch.h"
#include "vitpar/attention/kernel.h"

namespace vitpar::attention {

void merge(const KernelResult& total, const KernelResult& part) {
  namespace kernels = ops::kernels;
  const at::Tensor& output = part.output;
  if (kernels::take(output) && output.stride(3) == 1 && total.output.stride(3) == 1) {
    kernels::launch(
        kernels::Merge{output.size(1), output.size(2), output.size(3),
                       kernels::strided(total.output), kernels::strided(total.logsumexp),
                       kernels::strided(output), kernels::strided(part.logsumexp)},
        output, output.size(0) * output.size(2), output.size(1) * output.size(3));
    return;
  }
  // Each side weighs in by its share of the softmax's denominator.
  total.output.lerp_(widen(output), part.logsumexp.sub(total.logsumexp).sigmoid_().unsqueeze(-1));
  total.logsumexp.copy_(at::logaddexp(total.logsumexp, part.logsumexp));
}

}  // namespace vitpar::attention
