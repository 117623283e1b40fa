#pragma once

// Sinusoidal and rotary position embeddings.

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Returns the angles position x base^(-2i / channels) as fp64 [..., ceil(channels / 2)], for
// positions: int64 [...]. In fp32 the angle of the millionth token would be off by 0.03.
inline at::Tensor position_angles(const at::Tensor& positions, int64_t channels, double base) {
  const auto pairs = at::arange(0, channels, 2, positions.options().dtype(at::kDouble));
  return positions.unsqueeze(-1).mul(
      pairs.mul(-std::log(base) / static_cast<double>(channels)).exp());
}

// Returns the sinusoidal embedding [..., width], with sines in the even channels and cosines in the
// odd ones.
inline at::Tensor sinusoid(const at::Tensor& positions, int64_t width, at::ScalarType type) {
  const auto angles = position_angles(positions, width, 10000);
  return at::stack({angles.sin().to(type), angles.cos().to(type)}, -1)
      .flatten(-2)
      .narrow(-1, 0, width);
}

// The rotary embedding of the first `channels` of each head. Channel i pairs with i + channels / 2.
class Rotary {
 public:
  // Makes a rotation that leaves its input unchanged.
  Rotary() = default;

  // positions: int64 [tokens] or [batch, tokens]. `type` is that of the tensors to rotate.
  Rotary(const at::Tensor& positions, int64_t channels, double base, at::ScalarType type) {
    const auto angles = position_angles(positions, channels, base).unsqueeze(-2);
    cos_ = angles.cos().to(accumulation_type(type)).contiguous();
    sin_ = angles.sin().to(accumulation_type(type)).contiguous();
  }

  // Rotates x: [batch, tokens, heads, head_dim].
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  at::Tensor cos_, sin_;
};

}  // namespace vitpar::ops
