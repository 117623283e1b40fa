// Computes the angles of positions, and applies the rotary embedding by our kernel or by ATen.

#include "vitpar/ops/positions.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/launch.h"
#include "vitpar/core/error.h"
#include "vitpar/dist/differentiable.h"

namespace vitpar::ops {
namespace {

at::Tensor rotate(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin,
                  float direction) {
  // Queries that are a view into the fused QKV tensor need no copy.
  const bool is_rows =
      x.stride(3) == 1 && x.stride(2) == x.size(3) && x.stride(0) == x.size(1) * x.stride(1);
  const auto rows = is_rows ? x : x.contiguous();
  auto y = at::empty(x.sizes(), x.options());
  const int64_t pairs = cos.size(-1);
  const int64_t width = x.size(2) * x.size(3);
  kernels::launch(
      kernels::Rotate{x.size(2), x.size(3), pairs, rows.data_ptr(), is_rows ? x.stride(1) : width,
                      cos.const_data_ptr<float>(), sin.const_data_ptr<float>(), cos.numel() / pairs,
                      direction, y.data_ptr()},
      y, x.size(0) * x.size(1), width);
  return y;
}

// Returns for each frequency the share, from 0 to 1, by which it moves to its slowed value.
at::Tensor slowed_shares(const at::Tensor& frequencies, int64_t channels, double base,
                         const RopeScaling& scaling) {
  const double turns_per_frequency =
      static_cast<double>(scaling.original_context) / (2 * std::numbers::pi);
  if (scaling.kind == RopeScaling::llama3) {
    return ((scaling.fast_turns - frequencies * turns_per_frequency) /
            (scaling.fast_turns - scaling.slow_turns))
        .clamp(0, 1);
  }
  if (scaling.kind == RopeScaling::yarn) {
    const auto width = static_cast<double>(channels);
    const auto pair_with = [&](double turns) {
      return width / 2 * std::log(turns_per_frequency / turns) / std::log(base);
    };
    const double fast = pair_with(scaling.fast_turns);
    const double slow = pair_with(scaling.slow_turns);
    const double begin = std::max(scaling.rounds_ramp ? std::floor(fast) : fast, 0.0);
    const double end = std::min(scaling.rounds_ramp ? std::ceil(slow) : slow, width - 1);
    const auto pairs = at::arange(frequencies.size(0), frequencies.options());
    return ((pairs - begin) / (end == begin ? 0.001 : end - begin)).clamp(0, 1);
  }
  return at::ones_like(frequencies);
}

// Returns each token's rows of the axes' tables, side by side. `table_of` makes an axis's table
// from its angles, [side, pairs], so its work grows with the sides and not with the tokens.
template <typename Table>
at::Tensor along_axes(const at::Tensor& positions, const TokenGrid& grid, int64_t channels,
                      double base, const Table& table_of) {
  const int64_t axes = std::ssize(grid.sides);
  require(axes > 0 && channels >= 2 * axes, "positions along ", axes,
          " axes need a grid of patches, and 2 channels for each axis; got ", channels,
          " channels");
  auto patches = (positions - grid.class_tokens).clamp_min(0);
  Tensors parts;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const int64_t side = grid.sides[axis];
    const auto table = table_of(
        position_angles(at::arange(side, positions.options()), channels / 2 / axes * 2, base));
    parts.push_back(at::embedding(table, patches.remainder(side)));
    patches = patches.div(side, "floor");
  }
  return at::cat(parts, -1);
}

}  // namespace

at::Tensor position_angles(const at::Tensor& positions, int64_t channels, double base,
                           const RopeScaling& scaling) {
  const auto pairs = at::arange(0, channels, 2, positions.options().dtype(at::kDouble));
  const auto frequencies = pairs.mul(-std::log(base) / static_cast<double>(channels)).exp();
  if (scaling.factor != 1) {
    frequencies.lerp_(frequencies / scaling.factor,
                      slowed_shares(frequencies, channels, base, scaling));
  }
  return positions.unsqueeze(-1).mul(frequencies);
}

at::Tensor axial_angles(const at::Tensor& positions, const TokenGrid& grid, int64_t channels,
                        double base) {
  return along_axes(positions, grid, channels, base,
                    [](const at::Tensor& angles) { return angles; });
}

at::Tensor axial_sinusoid(const at::Tensor& positions, const TokenGrid& grid, int64_t width,
                          at::ScalarType type) {
  const auto waves = along_axes(positions, grid, width, 10000, [&](const at::Tensor& angles) {
    return at::cat({angles.sin(), angles.cos()}, -1).to(type);
  });
  return at::constant_pad_nd(waves, {0, width - waves.size(-1)})
      .masked_fill_(positions.lt(grid.class_tokens).unsqueeze(-1), 0);
}

Rotary::Rotary(const at::Tensor& angles, at::ScalarType type, double magnitude) {
  const auto table = [&](const at::Tensor& unit) {
    return (magnitude == 1 ? unit : unit * magnitude)
        .to(accumulation_type(type))
        .unsqueeze(-2)
        .contiguous();
  };
  cos_ = table(angles.cos());
  sin_ = table(angles.sin());
}

at::Tensor Rotary::operator()(const at::Tensor& x) const {
  if (!cos_.defined() || cos_.numel() == 0) {
    return x;
  }
  const int64_t half = cos_.size(-1);
  require(x.dim() == 4 && x.size(1) == cos_.size(-3) && x.size(3) >= 2 * half &&
              (cos_.dim() == 3 || cos_.size(0) == x.size(0)),
          "Rotary: the angles ", cos_.sizes(), " do not fit [batch, tokens, heads, head_dim] of ",
          x.sizes());
  if (kernels::has_kernel(Kernel::rope, x) && cos_.scalar_type() == at::kFloat &&
      cos_.device() == x.device()) {
    const auto backward = [cos = cos_, sin = sin_](const dist::BackwardCall& in) {
      return Tensors{rotate(in.grads[0], cos, sin, -1)};
    };
    return dist::differentiable(
        {x}, [&]() -> dist::Taped { return {{rotate(x, cos_, sin_, 1)}, {}, backward}; })[0];
  }
  const auto parts = widen(x).split_with_sizes({half, half, x.size(-1) - 2 * half}, -1);
  const auto first = parts[0].mul(cos_).addcmul_(parts[1], sin_, -1);
  const auto second = parts[1].mul(cos_).addcmul_(parts[0], sin_);
  return at::cat({first, second, parts[2]}, -1).to(x.scalar_type());
}

}  // namespace vitpar::ops
