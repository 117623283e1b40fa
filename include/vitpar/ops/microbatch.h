#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "vitpar/dist/parameter.h"
#include "vitpar/dist/sequence_layout.h"

namespace vitpar::ops {

// All that a forward knows besides its tensors. Backward uses the copy that forward captured.
struct Microbatch {
  dist::SequenceLayout layout;
  uint64_t seed = 0;  // of dropout
  // The number of the first sample, counted over the whole run; the others follow it. Dropout masks
  // are a function of it, so it must advance from step to step.
  int64_t first_sample = 0;
  // Never leave attention dropout to a fused GPU kernel, whose masks depend on the layout.
  bool deterministic = false;

  // These two are optional, describe the whole sequence on every rank, and stay on the host.
  // int64 [batch]: each sample's tokens from here on are padding. They neither see nor are seen,
  // and attention gives them zeros.
  at::Tensor lengths;
  // int64 [batch, tokens]: each run of equal numbers is one document.
  at::Tensor documents;
  bool isolate_documents = true;  // whether a token sees only its own document
  bool reset_positions = false;   // whether each document's positions start at 0

  // If set, backward queues the linear layers' weight gradients here instead of computing them.
  std::shared_ptr<dist::DeferredWork> deferred;

  // Samples, and a stretch of their tokens that attend to each other.
  struct Segment {
    Span samples;
    Span tokens;
  };
  std::vector<Segment> segments(int64_t batch) const;

  // The positions that the model is told, on the mesh's device: int64 [shard.size()], or
  // [batch, shard.size()] if they are reset.
  at::Tensor position_ids(const dist::Shard& shard) const;

  // int64 [batch] on the mesh's device: `lengths`, or all the tokens.
  at::Tensor valid_lengths(int64_t batch) const;
};

}  // namespace vitpar::ops
