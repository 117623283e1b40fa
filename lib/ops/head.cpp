// The output layer's three matmuls around a sharded softmax, with one buffer of logits.

#include "vitpar/ops/head.h"

#include <ATen/ATen.h>

#include <optional>

#include "vitpar/dist/differentiable.h"
#include "vitpar/ops/matmul.h"

namespace vitpar::ops {
namespace {

at::Tensor product_of(const at::Tensor& left, const at::Tensor& weight) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return ops::matmul(left, weight.to(left.scalar_type()));
}

at::Tensor checked_hidden(const at::Tensor& hidden, const at::Tensor& weight,
                          const at::Tensor& targets, const HeadOptions& options) {
  require(hidden.dim() > 0 && weight.dim() == 2 && hidden.size(-1) == weight.size(1),
          "head: hidden states of shape ", hidden.sizes(), " do not fit a weight of shape ",
          weight.sizes());
  require(options.padded || weight.size(0) == options.classes.held.size(), "head: the weight has ",
          weight.size(0), " rows, but this rank holds the classes ", options.classes.held,
          "; pass only their rows, or set `padded`");
  require(options.classes.held.size() == options.classes.size || dist::is_declared(weight) ||
              !dist::detail::has_gradient_sink(weight),
          "head: the weight holds only some classes and has no record, so its optimizer takes the "
          "ranks' rows for copies of each other; take the table from nn::Vocabulary");
  require(hidden.sizes().slice(0, hidden.dim() - 1) == targets.sizes() &&
              targets.scalar_type() == at::kLong,
          "head: hidden states of shape ", hidden.sizes(),
          " need an int64 target for each row; got ", targets.dtype(), targets.sizes());
  return hidden;
}

// Returns the indices of the tokens that have a target, or an undefined tensor for all tokens. On a
// GPU the host would have to wait for their number.
at::Tensor tokens_to_score(const at::Tensor& targets) {
  if (!targets.is_cpu()) {
    return {};
  }
  const auto found = targets.flatten().ne(kIgnoreTarget).nonzero().flatten();
  if (found.size(0) == targets.numel()) {
    return {};
  }
  // One token stays in any case, so that no matmul or collective is empty.
  return found.size(0) > 0 ? found : at::zeros({1}, found.options());
}

at::Tensor take_tokens(const at::Tensor& all, const at::Tensor& indices) {
  return indices.defined() ? all.index_select(0, indices) : all;
}

}  // namespace

HeadShard::HeadShard(const at::Tensor& hidden, const at::Tensor& weight, const at::Tensor& targets,
                     const HeadOptions& options)
    : options_(options),
      input_(hidden),
      weight_(weight),
      hidden_(checked_hidden(options.link.gather(hidden.detach())(), weight, targets, options)),
      scored_(tokens_to_score(targets)),
      rows_(take_tokens(hidden_.reshape({targets.numel(), weight.size(1)}), scored_)),
      exps_(product_of(rows_, weight.detach().t())),
      softmax_(exps_, take_tokens(targets.flatten(), scored_), options.classes,
               options.label_smoothing, options.z_loss) {
  softmax_.merge(options.link.tensor).wait();
  if (options.multiply_early) {
    multiply_early();
  }
}

void HeadShard::multiply_early() {
  if (product_.defined()) {
    return;
  }
  product_ = product_of(exps_, weight_.detach());
  const auto held = weight_.detach().narrow(0, 0, options_.classes.held.size());
  label_rows_ = held.size(0) > 0 ? held.index_select(0, softmax_.column().flatten())
                                 : at::zeros_like(product_);
  if (options_.label_smoothing > 0) {
    row_sum_ = held.sum(0, /*keepdim=*/true, accumulation_type(held.scalar_type()));
  }
}

dist::Pending HeadShard::hidden_gradient(const at::Tensor& factor) {
  multiply_early();
  const auto [scale, label, floor] = softmax_.gradient(factor);
  const auto grad = widen(std::exchange(product_, {})).mul_(scale);
  grad.addcmul_(std::exchange(label_rows_, {}), label);
  if (floor.defined()) {
    grad.addcmul_(floor, row_sum_, -1);
  }
  if (!scored_.defined()) {
    return options_.link.reduce(grad.view(hidden_.sizes()));
  }
  const auto all = at::zeros(hidden_.sizes(), grad.options());
  all.view({-1, grad.size(1)}).index_copy_(0, scored_, grad);
  return options_.link.reduce(all);
}

at::Tensor HeadShard::contribute_weight_gradient(const at::Tensor& factor,
                                                 dist::DeferredWork* queue) const {
  const auto add = [exps = exps_, rows = rows_, terms = softmax_.gradient(factor),
                    column = softmax_.column(),
                    held = options_.classes.held.size()](const at::Tensor& sum) {
    accumulate_matmul(sum, exps.t(), (rows * terms.scale).to(exps.scalar_type()));
    if (held > 0) {
      sum.index_add_(0, column.flatten(), (rows * terms.label).to(sum.scalar_type()));
    }
    if (terms.floor.defined()) {
      sum.narrow(0, 0, held).sub_((rows * terms.floor).sum(0));
    }
  };
  return dist::contribute(weight_, add, queue);
}

at::Tensor head_loss_sum(const at::Tensor& hidden, const at::Tensor& weight,
                         const at::Tensor& targets, const HeadOptions& options,
                         const dist::Group& group,
                         const std::shared_ptr<dist::DeferredWork>& deferred) {
  const auto kept = std::make_shared<std::optional<HeadShard>>();
  // The tensors are saved only for autograd's checks against a second backward and in-place
  // changes.
  const auto backward = [kept, group, deferred](const dist::BackwardCall& in) {
    require(kept->has_value(), "head_loss_sum: the graph serves one backward");
    HeadShard head = std::move(**kept);
    kept->reset();
    // The reductions over the ranks overlap the weight gradient's matmul.
    dist::Pending hidden_gradient = [] { return at::Tensor(); };
    if (in.needed[0]) {
      hidden_gradient = head.hidden_gradient(in.grads[0]);
      if (group.size() > 1) {
        const auto part = hidden_gradient();
        hidden_gradient =
            dist::after(group.all_reduce(part), [part]() -> const at::Tensor& { return part; });
      }
    }
    const auto weight_gradient =
        in.needed[1] ? head.contribute_weight_gradient(in.grads[0], deferred.get()) : at::Tensor();
    return Tensors{hidden_gradient(), weight_gradient};
  };
  return dist::differentiable({hidden, weight}, [&]() -> dist::Taped {
    const HeadShard& head = kept->emplace(hidden, weight, targets, options);
    head.merge(group).wait();
    return {{head.loss_sum()}, {hidden, weight}, backward};
  })[0];
}

}  // namespace vitpar::ops
