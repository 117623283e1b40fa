#pragma once

// The autograd graph of one microbatch in one stage. It holds neither the inputs nor the outputs,
// so each is freed as soon as no operation needs it.

#include <ATen/ATen.h>

#include <memory>
#include <utility>

#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/parameter.h"

namespace vitpar::pipeline {

class Tape {
 public:
  // `is_partial` is whether the rank has other graphs for the same microbatch.
  explicit Tape(bool is_partial) : is_partial_(is_partial) {}

  // Returns the inputs, with the floating-point ones as the start of the graph. They are not
  // leaves, so a stage may change them in place.
  Tensors begin(Tensors inputs) {
    const Tensors floating = floating_of(inputs);
    if (!at::GradMode::is_enabled() || floating.empty()) {
      return inputs;
    }
    for (const auto& input : floating) {
      input_options_.emplace_back(input.sizes().vec(), input.options());
    }
    const auto backward = [gradients = gradients_](const dist::BackwardCall& in) {
      *gradients = in.grads;
      return Tensors(1);
    };
    const Tensors tracked =
        dist::differentiable({at::empty({}, floating[0].options()).requires_grad_()},
                             [&]() -> dist::Taped { return {floating, {}, backward}; });
    for (size_t next = 0; auto& input : inputs) {
      input = input.is_floating_point() ? tracked[next++] : input;
    }
    return inputs;
  }

  // Returns the outputs, detached from the graph.
  Tensors end(Tensors outputs) {
    const Tensors floating = floating_of(outputs);
    if (at::GradMode::is_enabled() && !floating.empty()) {
      const auto backward = [gradients = gradients_,
                             is_partial = is_partial_](const dist::BackwardCall& /*in*/) {
        if (is_partial) {
          dist::detail::mark_partial_backward();
        }
        return std::exchange(*gradients, {});
      };
      root_ = dist::differentiable(floating, [&]() -> dist::Taped {
        return {{at::zeros({}, floating[0].options())}, {}, backward};
      })[0];
    }
    for (auto& output : outputs) {
      output = output.detach();
    }
    return outputs;
  }

  // Takes the gradients of the floating-point outputs, and returns those of the floating-point
  // inputs.
  Tensors backward(Tensors output_gradients) {
    if (root_.defined() && root_.requires_grad()) {
      *gradients_ = std::move(output_gradients);
      std::exchange(root_, {}).backward();
    }
    Tensors found = std::exchange(*gradients_, {});
    for (size_t i = found.size(); i < input_options_.size(); ++i) {  // no output depends on them
      found.push_back(at::zeros(input_options_[i].first, input_options_[i].second));
    }
    return found;
  }

 private:
  static Tensors floating_of(Tensors tensors) {
    std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.is_floating_point(); });
    return tensors;
  }

  std::vector<std::pair<std::vector<int64_t>, at::TensorOptions>> input_options_;
  std::shared_ptr<Tensors> gradients_ = std::make_shared<Tensors>();  // into and out of the graph
  at::Tensor root_;
  bool is_partial_;
};

}  // namespace vitpar::pipeline
