#pragma once

// The masked autoencoder (He et al., 2022): a ViT sees a few patches, and a decoder paints the
// rest.

#include <memory>

#include "vitpar/models/vit.h"

namespace vitpar::models {

struct MaeOptions {
  VitOptions encoder;  // with all of the image's patches; its head is left out
  nn::TransformerOptions decoder;
  double mask_ratio = 0.75;

  // Returns how many patches of each sample the encoder sees.
  int64_t visible() const {
    return static_cast<int64_t>(static_cast<double>(encoder.patches) * (1 - mask_ratio));
  }
};

// Returns int64 [batch, options.visible()] on the host: the ascending numbers of the patches that
// the encoder sees. They are a function of the microbatch's seed and the sample's number.
at::Tensor draw_visible(const MaeOptions& options, int64_t batch,
                        const ops::Microbatch& microbatch);

// The encoder's weights have the names that they have in a `Vit`, and the others start with
// "decoder". A pipeline cuts the encoder's blocks and the decoder's as one chain. The sequence
// ranks share the visible patches evenly in the encoder, and all patches in the decoder.
class Mae : public torch::nn::Module {
 public:
  explicit Mae(const MaeOptions& options, const nn::Scope& scope = {});

  // Returns the layout for the model's microbatches, which is the decoder's.
  const dist::SequenceLayout& layout() const { return layout_; }

  // Returns the numbers of the patches that this rank is given, and predicts.
  std::vector<Span> local_patches() const {
    return options_.encoder.patches_at(layout_.residual().spans);
  }

  // Runs one of this rank's stages. The first takes [batch, local patches, patch_elements], and the
  // last returns its predictions in that shape. `visible` is as `draw_visible` returns it.
  at::Tensor forward(int stage, at::Tensor x, const at::Tensor& visible,
                     const ops::Microbatch& microbatch) const {
    const int handover = decoder_->first_stage();
    if (stage <= handover) {
      auto encoding = microbatch.with_layout(encoder_->layout());
      encoding.positions = positions_of(visible);
      x = encoder_->forward(stage, stage == 0 ? take_visible(x, visible) : x, encoding);
      if (stage == handover) {
        x = fill_gaps(embed_->forward(x, encoding), encoding.positions);
        x = positions_->forward(x, microbatch);
      }
    }
    if (stage >= handover) {
      x = decoder_->forward(stage, x, microbatch);
    }
    return stage == decoder_->last_stage()
               ? head_->forward(without_class_token(x, local_patches()), microbatch)
               : x;
  }

  // Returns bool [batch, local patches] on the device: whether the encoder did not see the patch.
  at::Tensor hidden_patches(const at::Tensor& visible) const;

 private:
  // Returns int64 [batch, the encoder's tokens] on the host: their positions among all tokens.
  at::Tensor positions_of(const at::Tensor& visible) const;
  // Takes this rank's patches, and returns those that it embeds in the encoder.
  at::Tensor take_visible(const at::Tensor& patches, const at::Tensor& visible) const;
  // Takes this rank's tokens of the encoder, and returns its tokens of the decoder, with the mask
  // token in the place of each hidden patch.
  at::Tensor fill_gaps(const at::Tensor& encoded, const at::Tensor& positions) const;

  MaeOptions options_;
  dist::SequenceLayout layout_;
  std::shared_ptr<Vit> encoder_;
  std::shared_ptr<nn::Sharded<nn::Linear>> embed_, head_;
  at::Tensor mask_token_;
  std::shared_ptr<nn::PositionEmbedding> positions_;
  std::shared_ptr<nn::Transformer> decoder_;
};

}  // namespace vitpar::models
