#pragma once

// LayerNorm and RMSNorm.

#include <torch/nn/module.h>

#include <cstdint>

#include "vitpar/nn/scope.h"
#include "vitpar/ops/norm.h"

namespace vitpar::nn {

enum class Normalization : uint8_t { layer, rms };

struct NormOptions {
  Normalization kind = Normalization::layer;
  double epsilon = 1e-5;
  bool bias = true;  // RMSNorm never has one
};

// Normalises the last dimension. To apply it to this rank's attention heads, build it in
// `scope.with_placement(dist::Placement::partial)`.
class Norm : public torch::nn::Module {
 public:
  Norm(const Scope& scope, int64_t width, const NormOptions& options = {}) : options_(options) {
    weight_ = scope.add_parameter(*this, "weight", {width}, {.mean = 1});
    if (options.kind == Normalization::layer && options.bias) {
      bias_ = scope.add_parameter(*this, "bias", {width});
    }
    // With its residual add, each pass reads and writes four tensors.
    const auto channels = static_cast<double>(width);
    scope.declare({.saved = {.residual = channels}, .moved = {.residual = 8 * channels}});
  }

  // x: [..., width]
  at::Tensor forward(const at::Tensor& x) const {
    return options_.kind == Normalization::rms
               ? ops::rms_norm(x, weight_, options_.epsilon)
               : ops::layer_norm(x, weight_, bias_, options_.epsilon);
  }

  // Returns the arguments for the fused `ops::add_and_norm`.
  ops::NormCall call() const {
    return {weight_, bias_, options_.kind == Normalization::layer, options_.epsilon};
  }

 private:
  NormOptions options_;
  at::Tensor weight_, bias_;
};

}  // namespace vitpar::nn
