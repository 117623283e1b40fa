#pragma once

// The linear layer, column- or row-parallel, with a weight gradient that can be deferred.

#include <ATen/ops/_unsafe_view.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "vitpar/core/error.h"
#include "vitpar/dist/collectives.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/ops/join.h"
#include "vitpar/ops/matmul.h"

namespace vitpar::ops {

// How a linear layer is sharded over the tensor-parallel ranks.
enum class Parallel : uint8_t {
  none,
  column,  // each rank has some of the outputs; the input is the residual stream
  row,     // each rank has some of the inputs; the output joins the residual stream
};

// How one call of `linear` communicates, and when it computes its weight gradient.
struct LinearCall {
  Parallel parallel = Parallel::none;
  dist::TensorLink link;
  // If set, backward computes only the input's gradient and queues the others here.
  std::shared_ptr<dist::DeferredWork> deferred;
};

// A linear layer's input, which the layer keeps for its weight's gradient.
class LinearInput {
 public:
  using Function = std::function<at::Tensor(const at::Tensor&)>;

  LinearInput(const at::Tensor& x) : value(x), kept(x) {}  // implicit

  // Makes the input `function(source)`. With `recompute` the layer keeps `source` instead of the
  // result, which costs nothing if the function's own backward keeps `source` too, as a norm's and
  // an activation's do.
  LinearInput(const Function& function, const at::Tensor& source, bool recompute)
      : LinearInput(function(source), function, source, recompute) {}

  // Like the constructor above, for a caller that already has `result` = `function(source)`.
  LinearInput(const at::Tensor& result, const Function& function, const at::Tensor& source,
              bool recompute)
      : value(result), kept(recompute ? source : value), remake(recompute ? function : nullptr) {}

  at::Tensor value;
  at::Tensor kept;
  Function remake;
};

namespace detail {

inline at::Tensor as_rows(const at::Tensor& x) {
  return x.dim() > 1 ? x.flatten(0, -2) : x.unsqueeze(0);
}

// Autograd would forbid changing a true view in place.
inline at::Tensor in_shape_of(const at::Tensor& x, const at::Tensor& rows) {
  auto shape = x.sizes().vec();
  shape.back() = rows.size(1);
  return at::_unsafe_view(rows, shape);
}

// Returns the call's link if the layer is of this kind, and otherwise a link that does nothing.
inline dist::TensorLink link_if(Parallel kind, const LinearCall& call) {
  return call.parallel == kind ? call.link : dist::TensorLink{};
}

}  // namespace detail

// Runs several layers whose weights are stacked, such as Q, K and V, as one `linear`. Returns the
// result split into views of `sizes` columns, or whole if `sizes` is empty.
inline Tensors linear_apart(const LinearInput& input, const at::Tensor& weight,
                            const at::Tensor& bias, const LinearCall& call, at::IntArrayRef sizes) {
  const auto& x = input.value;
  require(x.dim() > 0 && weight.dim() == 2 && x.size(-1) == weight.size(1),
          "linear: an input of shape ", x.sizes(), " does not fit a weight of shape ",
          weight.sizes());
  const auto entry = detail::link_if(Parallel::column, call);
  const auto exit = detail::link_if(Parallel::row, call);

  // Only this rank's tokens of the input are kept. Gathering them again overlaps the input
  // gradient's matmul, and reducing the input gradient overlaps the weight gradient's matmul.
  const auto backward = [weight, bias, entry, exit, queue = call.deferred,
                         remake = input.remake](const dist::BackwardCall& in) {
    const Joined joined = join_columns(in.grads, in.needed[2] && exit.tensor.size() == 1);
    const auto whole_grad = exit.gather(joined.columns)();
    const auto grad = detail::as_rows(whole_grad);
    dist::Pending whole_input;
    dist::Pending input_grad;
    if (in.needed[1]) {
      whole_input = entry.gather(remake ? remake(in.saved[0]) : in.saved[0]);
    }
    if (in.needed[0]) {
      input_grad = entry.reduce(detail::in_shape_of(whole_grad, ops::matmul(grad, in.saved[1])));
    }
    Tensors grads(3);
    if (in.needed[1]) {
      const auto add = [grad, rows = detail::as_rows(whole_input())](const at::Tensor& sum) {
        accumulate_matmul(sum, grad.t(), rows);
      };
      grads[1] = dist::contribute(weight, add, queue.get());
    }
    if (in.needed[2]) {
      const auto add = [grad, sums = joined.sums](const at::Tensor& sum) {
        sum.add_(sums.defined() ? sums : grad.sum(0, false, sum.scalar_type()));
      };
      grads[2] = dist::contribute(bias, add, queue.get());
    }
    if (in.needed[0]) {
      grads[0] = input_grad();
    }
    return grads;
  };

  return dist::differentiable({x, weight, bias}, [&]() -> dist::Taped {
    const auto whole = entry.gather(x)();
    const auto rows = detail::as_rows(whole);
    const bool adds_bias = bias.defined() && exit.tensor.rank() == 0;  // once, before the sum
    const auto y = ops::matmul(rows, weight.t(), adds_bias ? bias : at::Tensor());
    const auto all = exit.reduce(detail::in_shape_of(whole, y))();
    return {sizes.empty() ? Tensors{all} : all.split_with_sizes(sizes, -1),
            {input.kept, weight},
            backward};
  });
}

// Returns x weightᵀ + bias as [..., out]. x: [..., in], weight: [out, in], bias: [out] or
// undefined. A row-parallel layer's bias is whole on every rank. The weight's and the bias's
// gradients go straight into their gradient sinks, or else into `.grad()`.
inline at::Tensor linear(const LinearInput& input, const at::Tensor& weight,
                         const at::Tensor& bias = {}, const LinearCall& call = {}) {
  return linear_apart(input, weight, bias, call, {})[0];
}

}  // namespace vitpar::ops
