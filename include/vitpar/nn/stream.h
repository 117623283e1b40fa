#pragma once

// The residual stream, which fuses each residual add with the norm that follows it.

#include <memory>
#include <utility>

#include "vitpar/nn/norm.h"
#include "vitpar/ops/linear.h"

namespace vitpar::nn {

// A tensor [batch, residual tokens, hidden] that a block adds its branches to:
//
//   stream += attention->forward(stream.normed(attention_norm), microbatch);
//
// An added branch waits for the next norm, which may be the next block's. One kernel then adds its
// bias, applies its dropout, adds it to the stream and normalises the sum.
class Stream {
 public:
  // The microbatch must outlive the stream.
  Stream(at::Tensor x, const ops::Microbatch& microbatch, Recompute recompute = Recompute::none)
      : sum_(std::move(x)),
        microbatch_(&microbatch),
        recomputes_norms_(recompute == Recompute::selective) {}

  Stream& operator+=(const ops::Branch& branch) {
    value();
    pending_ = branch;
    return *this;
  }

  Stream& operator+=(const at::Tensor& branch) { return *this += ops::Branch{{branch}}; }

  // Returns the normalised stream, as the input of a linear layer. Its `value` is the tensor.
  ops::LinearInput normed(const std::shared_ptr<Norm>& norm) {
    const auto [sum, normed] =
        ops::add_and_norm(sum_, std::exchange(pending_, {}), norm->call(), *microbatch_);
    sum_ = sum;
    return {normed, [norm](const at::Tensor& x) { return norm->forward(x); }, sum,
            recomputes_norms_};
  }

  // Returns the stream with all its branches added.
  const at::Tensor& value() {
    if (pending_.output.value.defined()) {
      sum_ = ops::add_and_norm(sum_, std::exchange(pending_, {}), {}, *microbatch_).stream;
    }
    return sum_;
  }

  // Replaces the stream, as a post-norm block does.
  void reset(at::Tensor x) {
    sum_ = std::move(x);
    pending_ = {};
  }

 private:
  at::Tensor sum_;
  ops::Branch pending_;
  const ops::Microbatch* microbatch_;
  bool recomputes_norms_;
};

}  // namespace vitpar::nn
