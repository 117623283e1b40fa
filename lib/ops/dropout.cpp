// Draws dropout masks from Philox by global element index, and applies them.

#include "vitpar/ops/dropout.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/launch.h"

namespace vitpar::ops {
namespace {

constexpr int64_t kDrawsPerBlock = 8;

int64_t threshold_of(const MaskRows& rows) { return std::llround(rows.probability * 65536); }

void fill_mask_row(const Random& random, int64_t sample, Span elements, int64_t threshold,
                   bool* out) {
  for (int64_t first = elements.begin; first < elements.end;) {
    const auto words = random.block(sample, first / kDrawsPerBlock);
    std::array<bool, kDrawsPerBlock> keep{};
    for (size_t i = 0; i < words.size(); ++i) {
      keep[2 * i] = (words[i] & 0xFFFF) >= threshold;
      keep[2 * i + 1] = (words[i] >> 16) >= threshold;
    }
    const int64_t skip = first % kDrawsPerBlock;
    const int64_t count = std::min(kDrawsPerBlock - skip, elements.end - first);
    if (count == kDrawsPerBlock) {
      out = std::ranges::copy(keep, out).out;  // of fixed size: one store
    } else {
      out = std::copy_n(keep.begin() + skip, count, out);
    }
    first += count;
  }
}

}  // namespace

at::Tensor keep_mask(const MaskRows& rows) {
  if (!rows.starts.is_cpu()) {
    return keep_mask_reference(rows);
  }
  const auto starts = rows.starts.contiguous();
  const int64_t count = starts.numel();
  auto mask = at::empty({rows.samples.size(), count, rows.width}, at::kBool);
  const auto* start = starts.const_data_ptr<int64_t>();
  auto* out = mask.data_ptr<bool>();
  const int64_t threshold = threshold_of(rows);
  const int64_t grain = ceil_div(at::internal::GRAIN_SIZE, std::max<int64_t>(rows.width, 1));
  at::parallel_for(0, rows.samples.size() * count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      fill_mask_row(rows.random, rows.samples.begin + row / count,
                    Span{0, rows.width}.shifted(start[row % count]), threshold,
                    out + row * rows.width);
    }
  });
  return mask;
}

at::Tensor keep_mask_reference(const MaskRows& rows) {
  // Philox's 32-bit words are held in int64, where a multiplication wraps and keeps its 64 bits.
  const auto low = [](const at::Tensor& value) { return value.bitwise_and(int64_t{0xFFFFFFFF}); };
  const auto high = [&](const at::Tensor& value) { return low(value.bitwise_right_shift(32)); };

  const auto indices = rows.starts.options();
  const auto starts = rows.starts.reshape({1, -1, 1});
  const int64_t blocks = ceil_div(rows.width, kDrawsPerBlock) + 1;  // a row may start inside one
  const auto block = starts.floor_divide(kDrawsPerBlock) + at::arange(blocks, indices);
  const auto sample = at::arange(rows.samples.begin, rows.samples.end, indices).view({-1, 1, 1});

  Tensors words{low(block), high(block), low(sample), high(sample)};
  auto key = rows.random.key();
  for (int round = 0; round < Philox::kRounds; ++round) {
    const auto first = words[0] * static_cast<int64_t>(Philox::kFirstMultiplier);
    const auto second = words[2] * static_cast<int64_t>(Philox::kSecondMultiplier);
    words = {high(second).bitwise_xor(words[1]).bitwise_xor_(int64_t{key[0]}), low(second),
             high(first).bitwise_xor(words[3]).bitwise_xor_(int64_t{key[1]}), low(first)};
    key = {key[0] + Philox::kFirstKeyStep, key[1] + Philox::kSecondKeyStep};
  }

  Tensors keep;
  for (const auto& word : words) {
    keep.push_back(word.bitwise_and(0xFFFF).ge(threshold_of(rows)));
    keep.push_back(word.bitwise_right_shift(16).ge(threshold_of(rows)));
  }
  const auto columns = starts.remainder(kDrawsPerBlock) + at::arange(rows.width, indices);
  return at::stack(keep, -1).flatten(2).gather(2, columns.expand({rows.samples.size(), -1, -1}));
}

at::Tensor dropout(const at::Tensor& x, double probability, std::string_view site,
                   const Microbatch& microbatch) {
  check_probability("dropout", probability);
  if (probability == 0) {
    return x;
  }
  if (x.dim() == 2) {  // one vector for each sample, which all its ranks drop alike
    const auto keep =
        keep_mask({.random = microbatch.random(site),
                   .probability = probability,
                   .samples = Span{0, x.size(0)}.shifted(microbatch.first_sample.value_or(0)),
                   .starts = at::zeros({1}, x.options().dtype(at::kLong)),
                   .width = x.size(1)});
    return x * keep.view_as(x) / (1 - probability);
  }
  const auto& positions = microbatch.layout.residual().positions;
  require(x.dim() == 3 && x.size(1) == positions.size(0), "dropout: expected [batch, ",
          positions.size(0), ", width]; got ", x.sizes());
  if (kernels::has_kernel(Kernel::dropout, x) && positions.device() == x.device()) {
    // Backward applies the same dropout to the gradient and draws the mask again, so none is kept.
    const auto apply =
        [rows = positions.contiguous(),
         mask = kernels::mask_of(microbatch.random(site), probability,
                                 microbatch.first_sample.value_or(0))](const at::Tensor& values) {
          const auto input = values.contiguous();
          const auto output = at::empty_like(input);
          kernels::launch(
              kernels::AddNorm{.width = input.size(2),
                               .branch = input.data_ptr(),
                               .dropout = {mask, rows.const_data_ptr<int64_t>(), rows.size(0)},
                               .sum = output.data_ptr()},
              input, input.size(0) * input.size(1), input.size(2));
          return Tensors{output};
        };
    const auto backward = [apply](const dist::BackwardCall& in) { return apply(in.grads[0]); };
    return dist::differentiable({x}, [&]() -> dist::Taped { return {apply(x), {}, backward}; })[0];
  }
  const auto keep =
      keep_mask({.random = microbatch.random(site),
                 .probability = probability,
                 .samples = Span{0, x.size(0)}.shifted(microbatch.first_sample.value_or(0)),
                 .starts = positions.mul(x.size(2)),
                 .width = x.size(2)});
  // Despite its name, native_dropout_backward is x * keep * scale. Autograd's formula for it would
  // save `x` as well.
  const double scale = 1 / (1 - probability);
  const auto backward = [scale](const dist::BackwardCall& in) {
    return Tensors{at::native_dropout_backward(in.grads[0], in.saved[0], scale)};
  };
  return dist::differentiable({x}, [&]() -> dist::Taped {
    return {{at::native_dropout_backward(x, keep, scale)}, {keep}, backward};
  })[0];
}

}  // namespace vitpar::ops
