#pragma once

// Dropout as a module, whose mask is the same under every layout.

#include <torch/nn/module.h>

#include <string>

#include "vitpar/nn/scope.h"
#include "vitpar/ops/dropout.h"
#include "vitpar/ops/norm.h"

namespace vitpar::nn {

// Its mask is a function of the microbatch's seed, the scope's path, the sample and the element.
class Dropout : public torch::nn::Module {
 public:
  Dropout(const Scope& scope, double probability) : site_(scope.path), probability_(probability) {
    ops::check_probability("Dropout", probability);
  }

  // Returns the dropout of the output of the module in `scope`.
  static std::shared_ptr<Dropout> after(Scope scope, double probability) {
    scope.path += "_dropout";
    return std::make_shared<Dropout>(scope, probability);
  }

  // x: [batch, residual tokens, width], or pooled vectors: [batch, width]
  at::Tensor forward(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    return is_training() ? ops::dropout(x, probability_, site_, microbatch) : x;
  }

  // Returns the output with this dropout still to be applied, which a `Stream` does as it adds it.
  ops::Branch branch(const ops::Biased& output) const {
    return {output, is_training() ? probability_ : 0, site_};
  }

 private:
  std::string site_;
  double probability_;
};

}  // namespace vitpar::nn
