// Draws a step's share and box, and blends or pastes one sample's patches into another's.

#include "vitpar/data/mixing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "augment.h"
#include "image_set.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// Marsaglia and Tsang (2000) draw from Gamma(shape + 1), and a uniform draw lowers the shape by 1.
// The result is a logarithm, since a small shape's draws underflow.
double log_gamma_draw(double shape, Draws& draws) {
  const auto log_uniform = [&] { return std::log1p(-draws.between(0, 1)); };
  const double d = shape + 2.0 / 3;
  for (;;) {
    const double radius = std::sqrt(-2 * log_uniform());
    const double x = radius * std::cos(draws.between(0, 2 * std::numbers::pi));
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && log_uniform() < x * x / 2 + d * (1 - v + std::log(v))) {
      return std::log(d * v) + log_uniform() / shape;
    }
  }
}

double beta_draw(double alpha, Draws& draws) {
  constexpr double kLeastAlpha = 1e-100;  // keeps both logarithms finite
  const double own = log_gamma_draw(std::max(alpha, kLeastAlpha), draws);
  return 1 / (1 + std::exp(log_gamma_draw(std::max(alpha, kLeastAlpha), draws) - own));
}

// The products of floats are exact in fp64, so it changes no bit whether the compiler fuses them.
void blend_values(float* sample, const float* partner, int64_t count, double share) {
  const double own = static_cast<float>(share), other = static_cast<float>(1 - share);
  for (int64_t i = 0; i < count; ++i) {
    sample[i] = static_cast<float>(own * sample[i] + other * partner[i]);
  }
}

}  // namespace

Mix draw_mix(const MixOptions& options, const std::vector<int64_t>& extent, int64_t step) {
  for (const double alpha : {options.mixup_alpha, options.cutmix_alpha}) {
    require(alpha >= 0 && std::isfinite(alpha), "draw_mix: an alpha cannot be ", alpha);
  }
  if (!options.mixes()) {
    return {};
  }
  Draws draws(options.seed, step, "data.mix");
  const bool cuts = options.cutmix_alpha > 0 && (options.mixup_alpha == 0 || draws.below(2) == 1);
  Mix mix{beta_draw(cuts ? options.cutmix_alpha : options.mixup_alpha, draws)};
  if (!cuts) {
    return mix;
  }
  // An axis of one pixel cannot be cut.
  const auto axes = std::max<int64_t>(std::ssize(extent) - std::ranges::count(extent, 1), 1);
  const double ratio = std::pow(1 - mix.share, 1 / static_cast<double>(axes));
  double pasted = 1;
  for (const int64_t length : extent) {
    const int64_t side = length == 1 ? 1 : std::llround(ratio * static_cast<double>(length));
    mix.box.push_back(
        intersect(Span{0, side}.shifted(draws.below(length) - side / 2), {0, length}));
    pasted *= static_cast<double>(mix.box.back().size()) / static_cast<double>(length);
  }
  mix.share = 1 - pasted;
  return mix;
}

void apply_mix(const Mix& mix, const PatchGrid& grid, const std::vector<Span>& patches,
               const at::Tensor& sample, const at::Tensor& partner) {
  for (const at::Tensor& values : {sample, partner}) {
    require(values.is_cpu() && values.scalar_type() == at::kFloat && values.is_contiguous() &&
                values.dim() == 2 && values.size(0) == total_size(patches) &&
                values.size(1) % grid.patch_pixels() == 0 && values.sizes() == sample.sizes(),
            "apply_mix: expected contiguous float32 [", total_size(patches), ", ",
            grid.patch_pixels(), " x channels] on the CPU; got ", values.toString(), " ",
            values.sizes());
  }
  auto* out = sample.data_ptr<float>();
  const auto* in = partner.const_data_ptr<float>();
  if (mix.box.empty()) {
    blend_values(out, in, sample.numel(), mix.share);
    return;
  }
  require(mix.box.size() == grid.extent.size(), "apply_mix: the box has ", mix.box.size(),
          " axes, and the grid has ", grid.extent.size());
  const Extent sides = as_extent(grid.patch), counts = as_extent(grid.counts());
  const int64_t elements = sample.size(1), channels = elements / grid.patch_pixels();
  std::array<Span, 3> box{Span{0, 1}};
  std::ranges::copy_backward(mix.box, box.end());
  for (const Span span : patches) {
    for (int64_t patch = span.begin; patch < span.end; ++patch, out += elements, in += elements) {
      const auto inside = [&](size_t axis, int64_t place) {
        return intersect(box[axis].shifted(-place * sides[axis]), {0, sides[axis]});
      };
      const Span slices = inside(0, patch / counts[2] / counts[1]);
      const Span rows = inside(1, patch / counts[2] % counts[1]);
      const Span columns = inside(2, patch % counts[2]);
      for (int64_t z = slices.begin; z < slices.end && !columns.empty(); ++z) {
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          const int64_t first = ((z * sides[1] + y) * sides[2] + columns.begin) * channels;
          std::copy_n(in + first, columns.size() * channels, out + first);
        }
      }
    }
  }
}

}  // namespace vitpar::data
