#pragma once

// Catch2, after LibTorch has had its say: both define CHECK.

#include <ATen/ATen.h>
#include <c10/util/Logging.h>
#include <torch/csrc/autograd/autograd.h>

#undef CHECK

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/ranks.h"
#include "vitpar/core/random.h"

namespace vitpar::test {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

// Standard normal values on the device under test: the same for the same name and shape.
inline at::Tensor noise(std::string_view name, at::IntArrayRef shape,
                        at::ScalarType type = at::kDouble) {
  const auto values = at::empty(shape, at::kFloat);
  Random(0, name).normal(0, 0, values.numel(), 1, values.data_ptr<float>());
  // The division fills fp64's mantissa, so that a stray rounding to fp32 shows.
  return (values.to(at::kDouble) / 1.1).to(device(), type);
}

inline at::Tensor leaf(const at::Tensor& values) {
  return values.detach().clone().requires_grad_();
}

// |actual - expected| / |expected|, or infinity if the shapes differ.
inline double error(const at::Tensor& actual, const at::Tensor& expected) {
  if (actual.sizes() != expected.sizes()) {
    return INFINITY;
  }
  const auto truth = expected.detach().to(at::kCPU, at::kDouble);
  const auto distance = (actual.detach().to(at::kCPU, at::kDouble) - truth).norm().item<double>();
  return distance == 0 ? 0 : distance / truth.norm().item<double>();
}

inline at::Tensor output_gradient(at::IntArrayRef shape, at::ScalarType type) {
  return noise("output gradient", shape, at::kBFloat16).to(type);
}

// The output, then the gradient of each input, for a fixed random gradient of the output.
inline Tensors with_gradients(const Tensors& inputs,
                              const std::function<at::Tensor(const Tensors&)>& function) {
  Tensors leaves;
  for (const auto& input : inputs) {
    leaves.push_back(leaf(input));
  }
  const auto output = function(leaves);
  Tensors results{output.detach().clone()};
  output.backward(output_gradient(output.sizes(), output.scalar_type()));
  for (const auto& input : leaves) {
    results.push_back(input.grad());
  }
  return results;
}

inline void check_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK(error(actual[i], expected[i]) <= tolerance);
  }
}

}  // namespace vitpar::test
