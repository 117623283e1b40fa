// Draws a masked autoencoder's visible patches, and moves tokens between its two layouts.

#include "vitpar/models/mae.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace vitpar::models {
namespace {

// x: [batch, tokens, width], numbers: int64 [batch, taken] on the host. Returns each sample's
// tokens of those numbers, and `otherwise` for a number that is outside the tokens.
at::Tensor take_tokens(const at::Tensor& x, const at::Tensor& numbers,
                       const at::Tensor& otherwise) {
  const int64_t tokens = x.size(1);
  if (tokens == 0) {
    return otherwise.expand({x.size(0), numbers.size(1), x.size(2)}).contiguous();
  }
  const auto within = numbers.clamp(0, tokens - 1);
  const auto rows = within + at::arange(x.size(0)).unsqueeze(1) * tokens;
  const auto taken = x.flatten(0, 1).index_select(0, upload(rows.flatten(), x.device()));
  return at::where(upload(within.eq(numbers).unsqueeze(2), x.device()),
                   taken.unflatten(0, numbers.sizes()), otherwise);
}

}  // namespace

at::Tensor draw_visible(const MaeOptions& options, int64_t batch,
                        const ops::Microbatch& microbatch) {
  const Random random = microbatch.random("mae.mask");
  const int64_t count = options.visible();
  auto visible = at::empty({batch, count}, at::kLong);
  std::vector<std::pair<double, int64_t>> noise(options.encoder.patches);
  for (int64_t i = 0; i < batch; ++i) {
    for (int64_t patch = 0; patch < std::ssize(noise); ++patch) {
      noise[patch] = {random.uniform(*microbatch.first_sample + i, patch), patch};
    }
    std::ranges::nth_element(noise, noise.begin() + count);
    int64_t* const row = visible.data_ptr<int64_t>() + i * count;
    std::transform(noise.begin(), noise.begin() + count, row,
                   [](const auto& drawn) { return drawn.second; });
    std::sort(row, row + count);
  }
  return visible;
}

Mae::Mae(const MaeOptions& options, const nn::Scope& scope)
    : options_(options), layout_(scope.mesh, {.tokens = options.encoder.tokens()}) {
  const VitOptions& whole = options.encoder;
  require(options.visible() > 0 && options.visible() < whole.patches, "a mask ratio of ",
          options.mask_ratio, " leaves ", options.visible(), " of the ", whole.patches,
          " patches visible; the encoder must see some, and not all");
  VitOptions encoder = whole;
  encoder.grid = whole.token_grid().sides;
  encoder.patches = options.visible();
  encoder.classes = encoder.patch_outputs = 0;
  encoder.transformer.chain.after = options.decoder.layers;
  const int ranks = scope.mesh.sequence().size() * scope.mesh.residual().size();
  require(encoder.tokens() >= ranks, "a mask ratio of ", options.mask_ratio, " leaves the encoder ",
          encoder.tokens(), " tokens, which cannot be spread over ", ranks,
          " sequence-parallel ranks; use fewer of those ranks, or smaller patches");
  const nn::Scope encoding = scope.with_tokens(encoder.tokens());
  encoder_ = register_module("encoder", std::make_shared<Vit>(encoder, encoding));

  nn::TransformerOptions decoder = options.decoder;
  decoder.grid = whole.token_grid();
  decoder.chain.before = whole.transformer.layers;
  const nn::Scope decoding = scope / "decoder";
  const nn::LinearOptions linear{.init_std = decoder.init_std};
  const nn::Scope handover = encoder_->transformer().at_end(decoding);
  embed_ = handover.with_tokens(encoder.tokens())
               .add<nn::Sharded<nn::Linear>>(*this, "embed", whole.transformer.hidden,
                                             decoder.hidden, linear);
  mask_token_ =
      handover.add_parameter(*this, "mask_token", {decoder.hidden}, {.std = decoder.init_std});
  positions_ = handover.add<nn::PositionEmbedding>(*this, "positions", whole.tokens(), decoder);
  decoder_ = decoding.add<nn::Transformer>(*this, "transformer", decoder);
  head_ = decoding.last_stage()
              .with_tokens(whole.patches)
              .add<nn::Sharded<nn::Linear>>(*this, "head", decoder.hidden, whole.patch_elements,
                                            linear);
}

at::Tensor Mae::positions_of(const at::Tensor& visible) const {
  require(visible.is_cpu() && visible.dim() == 2 && visible.size(1) == options_.visible(),
          "Mae: expected the visible patches as [batch, ", options_.visible(),
          "] on the host; got ", visible.sizes());
  const int64_t class_tokens = options_.encoder.class_tokens();
  return at::constant_pad_nd(visible + class_tokens, {class_tokens, 0});
}

at::Tensor Mae::hidden_patches(const at::Tensor& visible) const {
  const auto hidden =
      at::ones({visible.size(0), options_.encoder.patches}, at::kBool).scatter_(1, visible, false);
  return upload(dist::Shard{local_patches()}.of(hidden), layout_.mesh().device());
}

// Without a causal mask, a rank's tokens are one span. Each rank puts the visible patches that it
// has read into their places, and the sum over the ranks has them all.
at::Tensor Mae::take_visible(const at::Tensor& patches, const at::Tensor& visible) const {
  const Span own = local_patches().front();
  require(patches.dim() == 3 && patches.size(1) == own.size(), "Mae: expected [batch, ", own.size(),
          ", patch_elements]; got ", patches.sizes());
  const auto placed = take_tokens(patches, visible - own.begin, patches.new_zeros({}));
  return encoder_->shard(layout_.sum_over_tokens(placed));
}

at::Tensor Mae::fill_gaps(const at::Tensor& encoded, const at::Tensor& positions) const {
  const int64_t count = positions.size(1);
  const Span own = encoder_->layout().residual().spans.front();
  const auto all = layout_.sum_over_tokens(
      own.size() == count ? encoded
                          : at::constant_pad_nd(encoded, {0, 0, own.begin, count - own.end}));
  const auto numbers = at::full({positions.size(0), layout_.tokens()}, -1, at::kLong)
                           .scatter_(1, positions, at::arange(count).expand_as(positions));
  return take_tokens(all, layout_.residual().of(numbers), mask_token_);
}

}  // namespace vitpar::models
