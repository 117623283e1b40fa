#pragma once

// Sinusoidal and rotary position embeddings.

#include <ATen/ops/stack.h>

#include <cstdint>
#include <vector>

#include "vitpar/dist/tensor.h"

namespace vitpar::ops {

// Stretches a rotary embedding over a longer context, by slowing its frequencies down.
struct RopeScaling {
  enum Kind : uint8_t {
    linear,  // all frequencies by `factor`
    llama3,  // the low ones, with a ramp that is linear in the frequency
    yarn,    // the low ones, with a ramp that is linear in the channel
  };

  Kind kind = linear;
  double factor = 1;
  // A frequency that makes fewer than `slow_turns` turns in the original context is slowed by the
  // whole factor, and one that makes more than `fast_turns` is left as it is.
  int64_t original_context = 8192;
  double slow_turns = 1;
  double fast_turns = 4;
  bool rounds_ramp = true;  // whether YaRN's ramp starts and ends at whole pairs of channels
  double magnitude = 1;     // of the rotation; YaRN's attention factor
};

// Returns the angles position x base^(-2i / channels) as fp64 [..., ceil(channels / 2)], for
// positions: int64 [...]. In fp32 the angle of the millionth token would be off by 0.03.
at::Tensor position_angles(const at::Tensor& positions, int64_t channels, double base,
                           const RopeScaling& scaling = {});

// Returns the sinusoidal embedding [..., width], with sines in the even channels and cosines in the
// odd ones.
inline at::Tensor sinusoid(const at::Tensor& positions, int64_t width, at::ScalarType type) {
  const auto angles = position_angles(positions, width, 10000);
  return at::stack({angles.sin().to(type), angles.cos().to(type)}, -1)
      .flatten(-2)
      .narrow(-1, 0, width);
}

// Where the tokens of an image or a volume lie: its class tokens, and then its patches in row-major
// order. A plain sequence has no `sides`.
struct TokenGrid {
  std::vector<int64_t> sides;  // the patches along each axis
  int64_t class_tokens = 0;
};

// Returns fp64 [..., axes x (channels / 2 / axes)]: the `position_angles` of each token's
// coordinate along each axis, with the last axis first. A class token's angles are zero.
at::Tensor axial_angles(const at::Tensor& positions, const TokenGrid& grid, int64_t channels,
                        double base);

// Returns MAE's fixed embedding [..., width]: for each axis, from the last on, its sines and then
// its cosines. The channels that are left over, and a class token's, are zero.
at::Tensor axial_sinusoid(const at::Tensor& positions, const TokenGrid& grid, int64_t width,
                          at::ScalarType type);

// The rotary embedding of the first `channels` of each head. Channel i pairs with i + channels / 2.
class Rotary {
 public:
  // Makes a rotation that leaves its input unchanged.
  Rotary() = default;

  // positions: int64 [tokens] or [batch, tokens]. `type` is that of the tensors to rotate.
  Rotary(const at::Tensor& positions, int64_t channels, double base, at::ScalarType type,
         const RopeScaling& scaling = {})
      : Rotary(position_angles(positions, channels, base, scaling), type, scaling.magnitude) {}

  // angles: [tokens, pairs] or [batch, tokens, pairs], which rotate the first 2 x pairs channels.
  Rotary(const at::Tensor& angles, at::ScalarType type, double magnitude = 1);

  // Rotates x: [batch, tokens, heads, head_dim].
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  at::Tensor cos_, sin_;
};

}  // namespace vitpar::ops
