#pragma once

#include <torch/nn/module.h>

#include <string>

#include "vitpar/nn/scope.h"
#include "vitpar/ops/dropout.h"
#include "vitpar/ops/norm.h"

namespace vitpar::nn {

// Dropout whose mask is the same under every layout.
class Dropout : public torch::nn::Module {
 public:
  Dropout(const Scope& scope, double probability) : site_(scope.path), probability_(probability) {
    ops::check_probability("Dropout", probability);
  }

  // x: [batch, residual tokens, width]
  at::Tensor forward(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    return is_training() ? ops::dropout(x, probability_, site_, microbatch) : x;
  }

  // For `ops::add_and_norm`.
  ops::Branch branch(const ops::Biased& output) const {
    return {output, is_training() ? probability_ : 0, site_};
  }

 private:
  std::string site_;
  double probability_;
};

}  // namespace vitpar::nn
