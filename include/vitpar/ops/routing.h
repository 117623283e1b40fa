#pragma once

// How a router chooses among experts, and the losses that keep its choices even.

#include <cstdint>
#include <memory>
#include <optional>

#include "vitpar/ops/microbatch.h"

namespace vitpar::ops {

// What turns the router's logits into the gates, which weight the chosen experts' results.
enum class Scores : uint8_t {
  softmax,         // over the chosen experts, as in Mixtral
  softmax_of_all,  // over all experts, so that the gates add up to less than 1
  sigmoid,         // divided by their sum over the chosen experts, if there are several
};

struct RouterOptions {
  int64_t top_k = 2;  // the experts of each token
  Scores scores = Scores::softmax;
  double scaling = 1;          // multiplies the gates
  double balance_loss = 0.01;  // the coefficients of `RouterLosses`
  double z_loss = 0;
  // If set, a sigmoid router has a bias for its choice, which each update moves by this much.
  std::optional<double> bias_update_rate;
};

// x: [batch, tokens, hidden]; weight: [experts, hidden]. Returns [batch, tokens, experts] in fp32
// or better: logits that were rounded to 16 bits would often tie.
at::Tensor router_logits(const at::Tensor& x, const at::Tensor& weight,
                         const std::shared_ptr<dist::DeferredWork>& deferred = nullptr);

// Returns the indices of the k largest scores along the last axis, the largest first. Of two equal
// scores the earlier wins, on every device.
at::Tensor top_k_indices(const at::Tensor& scores, int64_t k);

struct Routing {
  at::Tensor choices;  // int64 [batch, tokens, top_k]
  at::Tensor gates;    // of that shape, in the type of the logits
};

// bias: [experts], or undefined. It is added to the sigmoids for the choice, and not for the gates.
Routing route(const at::Tensor& logits, const at::Tensor& bias, const RouterOptions& options);

// This rank's share of what a microbatch's samples add up to. Padding counts in none of them.
struct RouterLosses {
  // The sum over the samples of E Σ f P, which is 1 for a sample that uses all E experts equally.
  // f is an expert's share of the sample's choices, and P its mean probability in the sample. It is
  // undefined if its coefficient is 0, and so is the next.
  at::Tensor balance;
  at::Tensor z;      // the sum over the samples of their tokens' mean logsumexp(logits)²
  at::Tensor loads;  // int64 [experts]: how often each was chosen
};

// logits: [batch, local tokens, experts]. All ranks that share the samples call this.
RouterLosses router_losses(const at::Tensor& logits, const Routing& routing,
                           const RouterOptions& options, const Microbatch& microbatch);

// Returns `x`. When backward reaches it, it also runs through `scale` times the loss, a number.
at::Tensor with_side_loss(const at::Tensor& x, const at::Tensor& loss, double scale);

}  // namespace vitpar::ops
