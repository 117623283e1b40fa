#pragma once

#include "vitpar/models/gpt.h"
#include "vitpar/models/vit.h"

namespace vitpar::models {

// The floating-point operations of the matrix products in one sample's forward and backward, which
// is three forwards. Masked halves of causal attention, padding and recomputation do not count.
inline double training_flops(const nn::TransformerOptions& options, int64_t tokens, bool causal) {
  const int64_t mlp_matrices = options.activation == nn::Activation::swiglu ? 3 : 2;
  const int64_t projections = 2 * options.hidden + 2 * options.key_heads() * options.head_dim();
  const int64_t attended = causal ? tokens : 2 * tokens;
  const int64_t per_channel = projections + mlp_matrices * options.ffn_width() + attended;
  return 6 * static_cast<double>(options.layers * tokens) *
         static_cast<double>(options.hidden * per_channel);
}

inline double training_flops(const GptOptions& options, int64_t tokens) {
  const int64_t head = tokens * options.transformer.hidden * options.vocab_size;
  return training_flops(options.transformer, tokens, true) + 6 * static_cast<double>(head);
}

inline double training_flops(const VitOptions& options) {
  const int64_t hidden = options.transformer.hidden;
  const int64_t embedding = options.patches * options.patch_elements;
  const int64_t head = options.classes + (options.tanh_head ? hidden : 0);
  // The patches need no gradient, which saves their projection one product of the three.
  return training_flops(options.transformer, options.tokens(), false) +
         static_cast<double>(hidden * (4 * embedding + 6 * head));
}

}  // namespace vitpar::models
