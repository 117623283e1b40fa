// The router's logits, its choice, its gates and its losses.

#include "vitpar/ops/routing.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "vitpar/ops/linear.h"

namespace vitpar::ops {
namespace {

// Keeps each row's best so far in order. A NaN displaces nothing, so the indices are always valid.
template <typename T>
void top_k_on_cpu(const at::Tensor& scores, const at::Tensor& indices) {
  const int64_t width = scores.size(-1), k = indices.size(-1);
  const T* const all = scores.const_data_ptr<T>();
  auto* const out = indices.data_ptr<int64_t>();
  const int64_t grain = ceil_div(at::internal::GRAIN_SIZE, width * k);
  at::parallel_for(0, scores.numel() / width, grain, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) {
      const T* const row = all + token * width;
      int64_t* const best = out + token * k;
      for (int64_t expert = 0; expert < width; ++expert) {
        int64_t place = std::min(expert, k);
        for (; place > 0 && row[expert] > row[best[place - 1]]; --place) {
          best[std::min(place, k - 1)] = best[place - 1];
        }
        if (place < k) {
          best[place] = expert;
        }
      }
    }
  });
}

// Returns int64 [batch, experts]. is_token: bool [batch, tokens], or undefined if all are.
at::Tensor count_choices(const at::Tensor& choices, int64_t experts, const at::Tensor& is_token) {
  const auto ones = is_token.defined() ? is_token.to(at::kLong).unsqueeze(2).expand_as(choices)
                                       : at::ones_like(choices);
  return at::zeros({choices.size(0), experts}, choices.options())
      .scatter_add_(1, choices.flatten(1), ones.flatten(1));
}

at::Tensor probabilities_of(const at::Tensor& logits, Scores scores) {
  if (scores != Scores::sigmoid) {
    return logits.softmax(-1);
  }
  const auto sigmoids = logits.sigmoid();
  return sigmoids / (sigmoids.sum(-1, /*keepdim=*/true) + 1e-20);
}

}  // namespace

at::Tensor router_logits(const at::Tensor& x, const at::Tensor& weight,
                         const std::shared_ptr<dist::DeferredWork>& deferred) {
  require(x.dim() > 0 && weight.dim() == 2 && x.size(-1) == weight.size(1),
          "router_logits: an input of shape ", x.sizes(), " does not fit a weight of shape ",
          weight.sizes());
  const auto backward = [weight, deferred](const dist::BackwardCall& in) {
    const auto grad = detail::as_rows(in.grads[0]).to(weight.dtype());
    Tensors grads(2);
    if (in.needed[0]) {
      grads[0] = detail::in_shape_of(in.saved[0], ops::matmul(grad, in.saved[1]));
    }
    if (in.needed[1]) {
      const auto add = [grad, rows = detail::as_rows(in.saved[0])](const at::Tensor& sum) {
        accumulate_matmul(sum, grad.t(), rows);
      };
      grads[1] = dist::contribute(weight, add, deferred.get());
    }
    return grads;
  };
  return dist::differentiable({x, weight}, [&]() -> dist::Taped {
    const auto rows = detail::as_rows(x);
    // Only CUDA has a matmul of 16-bit operands with an fp32 result.
    const auto logits = x.is_cuda() && x.element_size() == 2
                            ? at::mm(rows, weight.t(), at::kFloat)
                            : ops::matmul(widen(rows), widen(weight).t());
    return {{detail::in_shape_of(x, logits)}, {x, weight}, backward};
  })[0];
}

at::Tensor top_k_indices(const at::Tensor& scores, int64_t k) {
  require(scores.dim() > 0 && k > 0 && k <= scores.size(-1), "top_k_indices: cannot choose ", k,
          " along the last axis of ", scores.sizes());
  const auto values = widen(scores.detach()).contiguous();
  if (!values.is_cpu()) {  // at::topk breaks ties in no fixed way
    return values.argsort(/*stable=*/true, -1, /*descending=*/true).narrow(-1, 0, k).contiguous();
  }
  auto shape = values.sizes().vec();
  shape.back() = k;
  auto indices = at::empty(shape, at::kLong);
  (values.scalar_type() == at::kDouble ? top_k_on_cpu<double> : top_k_on_cpu<float>)(values,
                                                                                     indices);
  return indices;
}

Routing route(const at::Tensor& logits, const at::Tensor& bias, const RouterOptions& options) {
  // Both kinds of score rise with the logit, which does not saturate.
  const auto choices =
      top_k_indices(bias.defined() ? logits.detach().sigmoid() + bias : logits, options.top_k);
  at::Tensor gates;
  if (options.scores == Scores::softmax_of_all) {
    gates = logits.softmax(-1).gather(-1, choices);
  } else if (options.scores == Scores::sigmoid && options.top_k == 1) {
    gates = logits.gather(-1, choices).sigmoid();
  } else {
    gates = probabilities_of(logits.gather(-1, choices), options.scores);
  }
  return {choices, options.scaling == 1 ? gates : gates * options.scaling};
}

RouterLosses router_losses(const at::Tensor& logits, const Routing& routing,
                           const RouterOptions& options, const Microbatch& microbatch) {
  const dist::SequenceLayout& layout = microbatch.layout;
  require(logits.dim() == 3 && logits.size(1) == layout.local_tokens(), "a router expects [batch, ",
          layout.local_tokens(), ", ...] under this microbatch's layout; got ", logits.sizes());
  const int64_t experts = logits.size(2);
  const auto lengths = microbatch.valid_lengths(logits.size(0)).unsqueeze(1);
  const auto is_token =
      microbatch.lengths.defined() ? layout.local().positions.lt(lengths) : at::Tensor();
  const auto per_token = lengths.clamp_min(1).to(logits.dtype()).reciprocal();
  // values: [batch, tokens, width]. Returns this rank's share of each sample's mean.
  const auto sample_means = [&](const at::Tensor& values) {
    return (is_token.defined() ? values * is_token.unsqueeze(2) : values).sum(1) * per_token;
  };

  auto counts = count_choices(routing.choices, experts, is_token);
  RouterLosses losses{.loads = counts.sum(0)};
  if (options.balance_loss > 0) {
    if (options.bias_update_rate) {  // the loss is about the router's own choice, as in Megatron-LM
      counts = count_choices(top_k_indices(logits, options.top_k), experts, is_token);
    }
    layout.mesh().sequence().all_reduce(counts).wait();
    const double factor = static_cast<double>(experts) / static_cast<double>(options.top_k);
    losses.balance =
        (counts * per_token * factor * sample_means(probabilities_of(logits, options.scores)))
            .sum();
    // With every expert chosen the loss is constant, and its gradient would be rounding noise.
    losses.balance = options.top_k == experts ? losses.balance.detach() : losses.balance;
  }
  if (options.z_loss > 0) {
    losses.z = sample_means(logits.logsumexp(-1, /*keepdim=*/true).square()).sum();
  }
  return losses;
}

at::Tensor with_side_loss(const at::Tensor& x, const at::Tensor& loss, double scale) {
  const auto backward = [scale, type = loss.options()](const dist::BackwardCall& in) {
    return Tensors{in.grads[0], at::full({}, scale, type)};
  };
  return dist::differentiable(
      {x, loss}, [&]() -> dist::Taped { return {{x.variable_data()}, {}, backward}; })[0];
}

}  // namespace vitpar::ops
