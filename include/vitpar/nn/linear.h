#pragma once

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "vitpar/nn/scope.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::nn {

struct LinearOptions {
  bool bias = true;
  double init_std = 0.02;
};

// One or several linear layers of the same input, computed as one matrix product.
class Linear : public torch::nn::Module {
 public:
  // Fused layers are siblings: `Linear(scope / "qkv", ...)` has the records `scope.query.weight`
  // and so on, so that no global name depends on what is fused.
  struct Output {
    std::string name;
    int64_t size = 0;
  };

  Linear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options = {})
      : Linear(scope, inputs, {{scope.path.substr(scope.path.rfind('.') + 1), outputs}}, options) {}

  Linear(const Scope& scope, int64_t inputs, const std::vector<Output>& outputs,
         const LinearOptions& options = {}) {
    std::vector<dist::Record> weights;
    std::vector<dist::Record> biases;
    for (const auto& output : outputs) {
      weights.push_back(
          {output.name + ".weight", {output.size, inputs}, {.std = options.init_std}});
      biases.push_back({output.name + ".bias", {output.size}});
      sizes_.push_back(output.size);
    }
    weight_ = register_parameter("weight", scope.parent().parameter(weights));
    if (options.bias) {
      bias_ = register_parameter("bias", scope.parent().parameter(biases));
    }
  }

  // x: [..., inputs]. Returns the outputs side by side.
  at::Tensor forward(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    return ops::linear(x, weight_, bias_, {.deferred = microbatch.deferred});
  }

  // The same, as a view for each output.
  Tensors forward_apart(const at::Tensor& x, const ops::Microbatch& microbatch) const {
    return forward(x, microbatch).split_with_sizes(sizes_, -1);
  }

  at::ScalarType dtype() const { return weight_.scalar_type(); }

 private:
  std::vector<int64_t> sizes_;
  at::Tensor weight_, bias_;
};

}  // namespace vitpar::nn
