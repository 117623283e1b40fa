#pragma once

// The keys and values of the tokens that a model has already seen, for generation.

#include <memory>
#include <span>

#include "vitpar/attention/attend.h"

namespace vitpar::attention {

// Holds every layer's keys and values for several sequences, each of its own length, so that a
// forward computes only their new tokens. It is for inference, on a mesh that does not cut the
// sequence. A tensor rank holds its own heads, and a pipeline rank its own layers.
//
//   microbatch.cache = cache;
//   microbatch.positions = cache->extend(counts).view({batch, tokens});
//   const auto logits = gpt.forward(new_tokens, microbatch);
class Cache {
 public:
  explicit Cache(int64_t sequences);
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  ~Cache();

  // Announces the next forward. Its [batch, tokens] input, read row by row, has counts[0] new
  // tokens of sequence 0, then counts[1] of sequence 1, and so on; a count may be 0. Returns their
  // positions, as int64 [the sum of the counts] on the host.
  at::Tensor extend(std::span<const int64_t> counts);

  // Returns how many tokens of the sequence have been announced.
  int64_t length(int64_t sequence) const;
  // Forgets the sequence's tokens from `length` on.
  void truncate(int64_t sequence, int64_t length);

  // Stores the new tokens' keys and values under `options.site`, which names the layer, and lets
  // each new token attend to its own sequence up to itself. The shapes are those of
  // `attention::attend`, and q and k are already rotated.
  at::Tensor attend(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                    const ops::Microbatch& microbatch, const AttentionOptions& options);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace vitpar::attention
