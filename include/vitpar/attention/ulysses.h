#pragma once

// Ulysses sequence parallelism: the all-to-alls before and after attention.

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "vitpar/dist/collectives.h"
#include "vitpar/dist/differentiable.h"

namespace vitpar::attention {

// The heads that each Ulysses rank attends with. Spans may be empty or, for shared key heads,
// overlap.
using HeadSpans = std::vector<Span>;

// The all-to-all between "some tokens, every head" and "the ring rank's tokens, some heads", for
// any numbers of tokens and heads. Tensors are [batch, heads, tokens, head_dim]. They travel
// token-major, so that the parts from the ranks arrive already concatenated.
class Ulysses {
 public:
  Ulysses(dist::Group group, int64_t ring_tokens)
      : group_(std::move(group)), tokens_(ring_tokens) {}

  // Reshards several tensors from tokens to heads. It is differentiable.
  Tensors to_heads(const Tensors& tensors, const std::vector<HeadSpans>& heads) const {
    return exchange(tensors, heads, &Ulysses::start_to_heads, &Ulysses::start_to_tokens);
  }
  // Reshards several tensors from heads back to tokens. It is differentiable.
  Tensors to_tokens(const Tensors& tensors, const std::vector<HeadSpans>& heads) const {
    return exchange(tensors, heads, &Ulysses::start_to_tokens, &Ulysses::start_to_heads);
  }

 private:
  using Start = dist::Pending (Ulysses::*)(const at::Tensor&, const HeadSpans&) const;

  Tensors exchange(const Tensors& tensors, const std::vector<HeadSpans>& heads, Start there,
                   Start back) const {
    if (group_.size() == 1) {
      return tensors;
    }
    const auto move = [self = *this, heads](const Tensors& sources, Start start) {
      std::vector<dist::Pending> pending;
      pending.reserve(sources.size());
      for (size_t i = 0; i < sources.size(); ++i) {
        pending.push_back((self.*start)(sources[i], heads[i]));
      }
      Tensors results;
      for (const auto& result : pending) {
        results.push_back(result());
      }
      return results;
    };
    const auto backward = [=](const dist::BackwardCall& in) { return move(in.grads, back); };
    return dist::differentiable(
        tensors, [&]() -> dist::Taped { return {move(tensors, there), {}, backward}; });
  }

  int64_t tokens_of(int rank) const { return split(tokens_, group_.size(), rank).size(); }

  // Element counts by peer: of this rank's tokens in the peer's heads, and of the peer's tokens in
  // this rank's heads.
  struct Counts {
    std::vector<int64_t> of_own_tokens, of_own_heads;
  };

  Counts counts(const at::Tensor& x, const HeadSpans& heads) const {
    const int64_t unit = x.size(0) * x.size(3);
    Counts result;
    for (int peer = 0; peer < group_.size(); ++peer) {
      result.of_own_tokens.push_back(unit * tokens_of(group_.rank()) * heads[peer].size());
      result.of_own_heads.push_back(unit * tokens_of(peer) * heads[group_.rank()].size());
    }
    return result;
  }

  static at::Tensor buffer(const std::vector<int64_t>& parts, const at::Tensor& like) {
    return at::empty({std::reduce(parts.begin(), parts.end())}, like.options());
  }

  // Views a flat, token-major part of a buffer as [batch, heads, tokens, head_dim].
  static at::Tensor unpack(const at::Tensor& flat, const at::Tensor& like, int64_t heads,
                           int64_t tokens) {
    return flat.view({tokens, like.size(0), heads, like.size(3)}).permute({1, 2, 0, 3});
  }

  // Whether each rank has as many heads as the others, and shares none.
  static bool are_even(const HeadSpans& heads) {
    return total_size(heads) == heads.back().end &&
           std::ranges::all_of(heads, [&](Span span) { return span.size() == heads[0].size(); });
  }

  // With even heads, `x` in the order in which it travels: [ranks, tokens, batch, a rank's heads,
  // head_dim]. One copy from or to this view then serves all ranks.
  at::Tensor by_rank(const at::Tensor& x) const {
    return x.unflatten(1, {group_.size(), x.size(1) / group_.size()}).permute({1, 3, 0, 2, 4});
  }

  // Returns this rank's tokens as a flat buffer, with a part for each rank's heads.
  at::Tensor cut(const at::Tensor& x, const HeadSpans& heads, const Counts& sizes) const {
    if (are_even(heads)) {
      return by_rank(x).flatten();
    }
    auto flat = buffer(sizes.of_own_tokens, x);
    const auto parts = flat.split_with_sizes(sizes.of_own_tokens);
    for (size_t peer = 0; peer < heads.size(); ++peer) {
      unpack(parts[peer], x, heads[peer].size(), x.size(2)).copy_(narrow(x, 1, heads[peer]));
    }
    return flat;
  }

  // The reverse of `cut`. The gradients of a key head that several ranks used add up.
  at::Tensor join(const at::Tensor& flat, const at::Tensor& like, const HeadSpans& heads,
                  const Counts& sizes) const {
    const int64_t tokens = tokens_of(group_.rank());
    const int64_t count = heads.back().end;
    const bool shared = total_size(heads) > count;
    const auto type = shared ? accumulation_type(like.scalar_type()) : like.scalar_type();
    auto joined = at::empty({like.size(0), tokens, count, like.size(3)}, like.options().dtype(type))
                      .transpose(1, 2);
    if (are_even(heads)) {
      const auto parts = by_rank(joined);
      parts.copy_(flat.view(parts.sizes()));
      return joined;
    }
    joined.zero_();
    const auto parts = flat.split_with_sizes(sizes.of_own_tokens);
    for (size_t peer = 0; peer < heads.size(); ++peer) {
      narrow(joined, 1, heads[peer]).add_(unpack(parts[peer], like, heads[peer].size(), tokens));
    }
    return joined.to(like.scalar_type());
  }

  dist::Pending start_to_heads(const at::Tensor& x, const HeadSpans& heads) const {
    const Counts sizes = counts(x, heads);
    const auto sent = cut(x, heads, sizes);
    const auto received = buffer(sizes.of_own_heads, x);
    return dist::after(
        group_.all_to_all(received, sent, sizes.of_own_heads, sizes.of_own_tokens),
        [result = unpack(received, x, heads[group_.rank()].size(), tokens_)] { return result; });
  }

  dist::Pending start_to_tokens(const at::Tensor& x, const HeadSpans& heads) const {
    const Counts sizes = counts(x, heads);
    const auto received = buffer(sizes.of_own_tokens, x);
    const auto sent = x.permute({2, 0, 1, 3}).flatten();
    return dist::after(group_.all_to_all(received, sent, sizes.of_own_tokens, sizes.of_own_heads),
                       [=, self = *this] { return self.join(received, x, heads, sizes); });
  }

  dist::Group group_;
  int64_t tokens_;
};

}  // namespace vitpar::attention
