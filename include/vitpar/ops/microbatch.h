#pragma once

// The context that goes through every forward pass beside its tensors.

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "vitpar/core/random.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/dist/sequence_layout.h"
#include "vitpar/ops/positions.h"

namespace vitpar::attention {
class Cache;
}  // namespace vitpar::attention

namespace vitpar::ops {

// All that a forward pass knows besides its tensors. Backward uses the copy that forward captured.
struct Microbatch {
  dist::SequenceLayout layout;
  // Dropout masks are a function of these two, so dropout refuses to run without them.
  std::optional<uint64_t> seed;
  // The number of the first sample, counted over the whole run. The other samples follow it.
  std::optional<int64_t> first_sample;
  // Never leave attention dropout to a fused GPU kernel, whose masks depend on the ring's
  // size and, with documents or padding, on the whole layout.
  bool deterministic = false;

  // The next two tensors are optional, describe the whole sequence on every rank, and stay on the
  // host.

  // int64 [batch]: each sample's tokens from here on are padding. Padding neither attends nor is
  // attended to, and attention gives it zeros.
  at::Tensor lengths;
  // int64 [batch, tokens]: each run of equal numbers is one document.
  at::Tensor documents;
  bool isolate_documents = true;  // whether a token attends only within its own document
  bool reset_positions = false;   // whether each document's positions start at 0

  // If set, backward queues the linear layers' weight gradients here instead of computing them.
  std::shared_ptr<dist::DeferredWork> deferred;
  // What attention rotates its queries and keys with. `nn::Transformer` sets it for its blocks.
  Rotary rotary;

  // In generation: the keys and values of earlier tokens, which attention reads and adds to.
  std::shared_ptr<attention::Cache> cache;
  // If defined, int64 [batch, tokens] on the host: the positions that the model is told.
  at::Tensor positions;

  // Returns the context for other sequences of the same samples, such as those of a second tower.
  // It has no lengths and no documents.
  Microbatch with_layout(const dist::SequenceLayout& other) const {
    return {.layout = other,
            .seed = seed,
            .first_sample = first_sample,
            .deterministic = deterministic,
            .deferred = deferred};
  }

  // Returns the random numbers of one dropout, which `site` tells from the model's others.
  Random random(std::string_view site) const {
    require(seed && first_sample,
            "dropout needs the Microbatch's `seed` and its `first_sample`, which numbers the "
            "samples over the whole run; otherwise every step would repeat the same masks");
    require(!site.empty(),
            "dropout needs a `site`, a name that tells it from the model's other dropouts; "
            "otherwise every layer would repeat the same masks");
    return {*seed, site};
  }

  // Some samples, and a range of their tokens that attend to each other.
  struct Segment {
    Span samples;
    Span tokens;
  };
  std::vector<Segment> segments(int64_t batch) const;

  // Returns the positions that the model is told, on the mesh's device: int64 [shard.size()], or
  // [batch, shard.size()] if they are reset or given.
  at::Tensor position_ids(const dist::Shard& shard) const;
  // Returns int64 [batch] on the mesh's device: `lengths`, or else the sequence's length.
  at::Tensor valid_lengths(int64_t batch) const;
};

}  // namespace vitpar::ops
