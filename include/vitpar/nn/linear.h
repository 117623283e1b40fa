#pragma once

// The linear layer: whole on each rank, column-parallel or row-parallel.

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "vitpar/kernels/switches.h"
#include "vitpar/nn/scope.h"
#include "vitpar/ops/biased.h"
#include "vitpar/ops/linear.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::nn {

struct LinearOptions {
  ops::Parallel parallel = ops::Parallel::none;
  bool bias = true;
  double init_std = 0.02;
  // Whether `forward_biased` may leave the bias to the fused operation that follows. A row-parallel
  // layer's bias is then added in the residual stream.
  bool bias_apart = false;
};

// y = x Wᵀ + b, for one layer or for several layers of the same input, which share one matmul. The
// tensor ranks cut each of a column-parallel layer's outputs, or a row-parallel layer's inputs.
class Linear : public torch::nn::Module {
 public:
  // One of several fused layers. They are named as siblings of the scope: `Linear(scope / "qkv",
  // ...)` has the record "query.weight" in `scope`, so no global name depends on what is fused.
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
    const bool column = parallel_ == ops::Parallel::column;
    const bool adds_bias_to_all_tokens = parallel_ == ops::Parallel::row && !bias_apart_;
    const auto placement = adds_bias_to_all_tokens ? dist::Placement::replicated : scope.placement;
    std::vector<dist::Record> weights;
    std::vector<dist::Record> biases;
    double width = 0;
    for (const auto& [name, size] : outputs) {
      const dist::Record weight{
          "../" + name + ".weight", {size, inputs}, {.std = options.init_std}, placement};
      const dist::Record bias{"../" + name + ".bias", {size}, {}, placement};
      weights.push_back(parallel_ == ops::Parallel::none ? weight
                                                         : scope.cut(weight, column ? 0 : 1));
      biases.push_back(column ? scope.cut(bias, 0) : bias);
      sizes_.push_back(column ? weights.back().box[0].size() : size);
      width += static_cast<double>(size);
    }
    weight_ = register_parameter("weight", scope.parameter(weights));
    if (options.bias) {
      bias_ = register_parameter("bias", scope.parameter(biases));
    }
    scope.declare(cost(static_cast<double>(inputs), width));
  }

  // Returns the outputs side by side. A column-parallel layer takes [batch, residual tokens,
  // inputs] and gives [batch, local_tokens, this rank's outputs]; a row-parallel layer does the
  // reverse. A whole layer takes [..., inputs].
  at::Tensor forward(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return forward_biased(x, microbatch).sum();
  }

  // Returns the output with its bias still to be added, if `bias_apart` allows that.
  ops::Biased forward_biased(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    return {ops::linear(x, weight_, bias_apart_ ? at::Tensor() : bias_, call_of(microbatch)),
            bias_apart_ ? bias_ : at::Tensor()};
  }

  // Returns a view for each of the fused layers' outputs, with its bias added.
  Tensors forward_apart(const ops::LinearInput& x, const ops::Microbatch& microbatch) const {
    if (bias_apart_) {
      return forward(x, microbatch).split_with_sizes(sizes_, -1);
    }
    return ops::linear_apart(x, weight_, bias_, call_of(microbatch), sizes_);
  }

  at::ScalarType dtype() const { return weight_.scalar_type(); }

 private:
  ops::LinearCall call_of(const ops::Microbatch& microbatch) const {
    return {parallel_, microbatch.layout.tensor_link(), microbatch.deferred};
  }

  // Backward needs the input. A deferred weight gradient also keeps the output's gradient.
  Cost cost(double in, double out) const {
    switch (parallel_) {
      case ops::Parallel::column:
        return {.matmul = in * out,
                .saved = {.residual = in},
                .saved_for_weights = {.sharded = out, .whole = in},
                .inputs = in,
                .cut = Cost::column};
      case ops::Parallel::row:
        return {.matmul = in * out,
                .saved = {.sharded = in},
                .saved_for_weights = {.sharded = in, .whole = out},
                .inputs = in,
                .cut = Cost::row};
      default:
        return {.matmul = in * out,
                .saved = {.residual = in},
                .saved_for_weights = {.residual = in + out},
                .inputs = in};
    }
  }

  ops::Parallel parallel_;
  bool bias_apart_;
  std::vector<int64_t> sizes_;
  at::Tensor weight_, bias_;
};

}  // namespace vitpar::nn
