#pragma once

// How the ring, Ulysses and tensor ranks share the tokens of a sequence.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <memory>
#include <vector>

#include "vitpar/dist/collectives.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/dist/mesh.h"

namespace vitpar::dist {

struct SequenceOptions {
  int64_t tokens = 0;
  bool causal = false;
};

// Some of a sequence's tokens.
struct Shard {
  std::vector<Span> spans;  // ascending
  at::Tensor positions;     // the same as int64 [size], on the mesh's device

  int64_t size() const { return positions.size(0); }

  // These tokens of a tensor that has all of them along `dim`.
  at::Tensor of(const at::Tensor& whole, int64_t dim = 1) const {
    Tensors parts;
    for (const Span span : spans) {
      parts.push_back(narrow(whole, dim, span));
    }
    return parts.size() == 1 ? parts.front() : at::cat(parts, dim);
  }
};

// Which global positions of a sequence each rank holds, for any length. It is a value, cheap to
// copy.
//
// The ring cuts the sequence first. For full attention ring rank r takes the r-th of R parts. For
// causal attention it takes parts r and 2R - 1 - r of 2R, an early and a late one, which gives
// every rank the same work. The Ulysses ranks then cut a ring rank's tokens, and with sequence
// parallelism the tensor ranks cut those again between the layers. The shares of a cut differ by a
// token at most.
class SequenceLayout {
 public:
  SequenceLayout(const Mesh& mesh, const SequenceOptions& options) {
    const int64_t ranks = int64_t{mesh.sequence().size()} * mesh.residual().size();
    require(options.tokens >= ranks, "a sequence of ", options.tokens,
            " tokens cannot be spread over ", mesh.ring().size(), " ring x ", mesh.ulysses().size(),
            " Ulysses x ", mesh.residual().size(),
            " sequence-parallel tensor ranks; it needs at least ", ranks,
            " tokens, or a product of at most ", options.tokens);
    auto shared = std::make_shared<Shared>(Shared{mesh, options});
    shared_ = shared;
    shared->local = cut(ring_spans(mesh.ring().rank()), mesh.ulysses());
    shared->residual = cut(shared->local.spans, mesh.residual());
  }

  const Mesh& mesh() const { return shared_->mesh; }
  int64_t tokens() const { return shared_->options.tokens; }
  bool causal() const { return shared_->options.causal; }

  // This rank's tokens in inputs, targets and attention.
  const Shard& local() const { return shared_->local; }
  int64_t local_tokens() const { return local().size(); }
  // Those in the residual stream: the same, or with sequence parallelism this tensor rank's part.
  const Shard& residual() const { return shared_->residual; }
  // What moves activations between the two.
  TensorLink tensor_link() const { return {mesh().tensor(), mesh().residual(), local_tokens()}; }

  // The tokens of a ring rank's Ulysses group.
  std::vector<Span> ring_spans(int ring_rank) const {
    const int64_t ring = mesh().ring().size();
    if (!causal()) {
      return {split(tokens(), ring, ring_rank)};
    }
    const Span early = split(tokens(), 2 * ring, ring_rank);
    const Span late = split(tokens(), 2 * ring, 2 * ring - 1 - ring_rank);
    if (late.empty()) {
      return {early};
    }
    return early.end == late.begin ? std::vector{Span{early.begin, late.end}}
                                   : std::vector{early, late};
  }

  // This rank's tokens of a tensor that has all of them along `dim`.
  at::Tensor shard(const at::Tensor& whole, int64_t dim = 1) const {
    require(whole.size(dim) == tokens(), "SequenceLayout::shard: expected ", tokens(),
            " tokens along dimension ", dim, "; got shape ", whole.sizes());
    return local().of(whole, dim);
  }

  // Undoes `shard`, with the result on every rank. Backward adds up the ranks' gradients, as for
  // shares of one loss.
  at::Tensor gather(const at::Tensor& part, int64_t dim = 1) const {
    require(part.size(dim) == local_tokens(), "SequenceLayout::gather: expected ", local_tokens(),
            " tokens along dimension ", dim, "; got shape ", part.sizes());
    auto shape = part.sizes().vec();
    shape[at::maybe_wrap_dim(dim, part.dim())] = tokens();
    const auto placed =
        at::zeros(shape, part.options()).index_copy(dim, local().positions.to(part.device()), part);
    return sum(placed, mesh().sequence(), Loss::shares);
  }

  // Returns the sum of `x` over the ranks that hold the residual stream's other tokens. Backward
  // adds up their gradients, as for shares of one loss.
  at::Tensor sum_over_tokens(const at::Tensor& x) const {
    return sum(sum(x, mesh().residual(), Loss::shares), mesh().sequence(), Loss::shares);
  }

  // For a value that all ranks of a sample compute alike, such as pooled logits or their loss. It
  // returns `x`, but lets only the first of those ranks' gradients through. The optimizer adds up
  // the ranks' gradients, and so counts the value once. Applying it twice changes nothing.
  at::Tensor count_once(const at::Tensor& x) const {
    if (mesh().sequence().rank() == 0 && mesh().residual().rank() == 0) {
      return x;
    }
    const auto backward = [](const BackwardCall& in) {
      return Tensors{at::zeros_like(in.grads[0])};
    };
    return differentiable({x}, [&]() -> Taped { return {{x.clone()}, {}, backward}; })[0];
  }

  // Returns this rank's share of a loss that all ranks of a sample compute alike: all of it on the
  // first sequence rank, and zero on the others. Pass the share to backward and to the optimizer.
  at::Tensor share_of(const at::Tensor& loss) const {
    return mesh().sequence().rank() == 0 ? count_once(loss) : loss.mul(0);
  }

 private:
  struct Shared {
    Mesh mesh;
    SequenceOptions options;
    Shard local, residual;
  };

  // This rank's share of the spans, laid end to end.
  static Shard cut(const std::vector<Span>& spans, const Group& group) {
    const Span share = split(total_size(spans), group.size(), group.rank());
    Shard shard;
    Tensors positions;
    int64_t offset = 0;
    for (const Span span : spans) {
      if (const Span own = intersect(span, share.shifted(span.begin - offset)); !own.empty()) {
        shard.spans.push_back(own);
        positions.push_back(
            at::arange(own.begin, own.end, at::TensorOptions(at::kLong).device(group.device())));
      }
      offset += span.size();
    }
    shard.positions = at::cat(positions);
    return shard;
  }

  std::shared_ptr<const Shared> shared_;
};

}  // namespace vitpar::dist
