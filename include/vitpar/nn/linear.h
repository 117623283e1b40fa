#pragma once

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "vitpar/nn/scope.h"
#include "vitpar/ops/biased.h"
#include "vitpar/ops/fused.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/microbatch.h"
#include "vitpar/ops/views.h"

namespace vitpar::nn {

struct LinearOptions {
  ops::Parallel parallel = ops::Parallel::none;
  bool bias = true;
  double init_std = 0.02;
  // Of a layer that is not parallel: whether every tensor rank gives it the same input, even under
  // sequence parallelism. Otherwise it is in the residual stream.
  bool replicated_input = false;
  // Whether `forward_biased` may leave the bias to a fused operation. A row layer's is then added
  // in the residual stream.
  bool bias_apart = false;
};

// One or several linear layers of the same input, computed as one matrix product. The tensor ranks
// cut each of a column layer's outputs on its own, or a row layer's inputs, by `split`.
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
         const LinearOptions& options = {})
      : parallel_(options.parallel),
        bias_apart_(options.bias_apart && ops::has_kernels(scope.mesh.device())) {
    const bool sees_all_tokens =
        options.replicated_input || (parallel_ == ops::Parallel::row && !bias_apart_);
    const auto role = sees_all_tokens ? dist::Role::replicated : dist::Role::residual;
    std::vector<dist::Record> weights;
    std::vector<dist::Record> biases;
    for (const auto& [name, size] : outputs) {
      dist::Record weight{name + ".weight", {size, inputs}, {.std = options.init_std}, role};
      dist::Record bias{name + ".bias", {size}, {}, role};
      const bool column = parallel_ == ops::Parallel::column;
      weights.push_back(parallel_ == ops::Parallel::none ? weight
                                                         : scope.cut(weight, column ? 0 : 1));
      biases.push_back(column ? scope.cut(bias, 0) : bias);
      sizes_.push_back(column ? weights.back().box[0].size() : size);
    }
    weight_ = register_parameter("weight", scope.parent().parameter(weights));
    if (options.bias) {
      bias_ = register_parameter("bias", scope.parent().parameter(biases));
    }
  }

  // Returns the outputs side by side. A column layer takes [batch, residual tokens, inputs] and
  // gives [batch, local_tokens, its outputs]; a row layer does the reverse.
  at::Tensor forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return forward_biased(x, microbatch).sum();
  }

  ops::Biased forward_biased(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return {ops::linear(x, weight_, bias_apart_ ? at::Tensor() : bias_,
                        {parallel_, microbatch.layout.tensor_link(), microbatch.deferred}),
            bias_apart_ ? bias_ : at::Tensor()};
  }

  // The same, as a view for each output.
  Tensors forward_apart(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return ops::split_columns(forward(x, microbatch), sizes_);
  }

  at::ScalarType dtype() const { return weight_.scalar_type(); }

 private:
  ops::Parallel parallel_;
  bool bias_apart_;
  std::vector<int64_t> sizes_;
  at::Tensor weight_, bias_;
};

}  // namespace vitpar::nn
