#pragma once

// Ring attention, forward and backward, with communication that overlaps the kernels.

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <limits>
#include <utility>
#include <vector>

#include "vitpar/attention/blocks.h"
#include "vitpar/attention/relay.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/ops/matmul.h"

namespace vitpar::attention {

// Attention of this ring rank's queries over every rank's keys. In each step, rank r holds the keys
// and values of a rank r - d, and passes them on while it computes. The steps take every distance d
// in turn, except those at which a sliding window hides all keys on every rank. A ring of one rank
// is local attention.
//
// All tensors are [batch, heads, the ring rank's tokens, head_dim].
class Ring {
 public:
  // `key_head` is int64 [query heads], the key head of each query head. It is undefined if the
  // heads are evenly grouped, which the kernels support directly.
  Ring(const ops::Microbatch& microbatch, int64_t batch, const Kernel& kernel, at::Tensor key_head)
      : group_(microbatch.layout.mesh().ring()), key_head_(std::move(key_head)) {
    const auto& layout = microbatch.layout;
    const auto segments = microbatch.segments(batch);
    const auto own = layout.ring_spans(group_.rank());
    for (int distance = 0; distance < group_.size(); ++distance) {
      if (!kernel.band || is_needed(distance, layout, kernel)) {
        const auto visiting = layout.ring_spans(before(group_.rank(), distance));
        stops_.push_back({distance, total_size(visiting)});
        steps_.push_back({blocks_between(own, visiting, segments, kernel)});
      }
    }
  }

  // Returns the attention output, as one autograd operation that takes over this object.
  at::Tensor attend(const Qkv& in) && {
    return dist::differentiable({in.q, in.k, in.v}, [&]() -> dist::Taped {
      const KernelResult result = forward(in);
      const auto output = result.output.to(in.q.scalar_type());
      return {{output},
              {in.q, in.k, in.v, output, result.logsumexp},
              [ring = std::move(*this)](const dist::BackwardCall& call) {
                const auto& saved = call.saved;
                const Qkv grads = ring.backward({saved[0], saved[1], saved[2]},
                                                {saved[3], saved[4]}, call.grads[0]);
                return Tensors{grads.q, grads.k, grads.v};
              }};
    })[0];
  }

 private:
  struct Step {
    std::vector<Block> blocks;
    std::vector<KernelState> states;  // of each block's forward
  };

  int before(int rank, int distance) const {
    return (rank + group_.size() - distance) % group_.size();
  }

  // Whether any rank sees a key of the rank that is `distance` before it.
  bool is_needed(int distance, const dist::SequenceLayout& layout, const Kernel& kernel) const {
    for (int rank = 0; rank < group_.size(); ++rank) {
      for (const Span query_span : layout.ring_spans(rank)) {
        for (const Span key_span : layout.ring_spans(before(rank, distance))) {
          const auto [queries, keys] = in_sight(query_span, key_span, kernel);
          if (!queries.empty() && !keys.empty()) {
            return true;
          }
        }
      }
    }
    return false;
  }

  // Calls `visit(step, inputs)` for each rank's keys and values.
  template <typename Visit>
  void circulate(const Qkv& own, const Visit& visit) const {
    const auto inputs = [&](const at::Tensor& k, const at::Tensor& v) {
      return key_head_.defined()
                 ? Qkv{own.q, k.index_select(1, key_head_), v.index_select(1, key_head_)}
                 : Qkv{own.q, k, v};
    };
    if (steps_.size() == 1) {
      visit(0, inputs(own.k, own.v));
      return;
    }
    Relay relay(group_, stops_, own.k, own.k.scalar_type());
    for (size_t step = 0; step < steps_.size(); ++step) {
      const auto [k, v] = relay.receive(step);
      if (step == 0) {
        k.copy_(own.k);
        v.copy_(own.v);
      }
      if (step + 1 < steps_.size()) {
        relay.pass_on(step);
      }
      visit(step, inputs(k, v));
    }
  }

  // Whether one kernel call covers everything, so that its result needs no merging.
  bool is_one_block(const Qkv& in) const {
    const auto& blocks = steps_.front().blocks;
    return steps_.size() == 1 && blocks.size() == 1 && blocks[0].samples.size() == in.q.size(0) &&
           blocks[0].queries.size() == in.q.size(2) && blocks[0].keys.size() == in.k.size(2);
  }

  // Returns zeros in fp32 or better, in the kernels' memory layout.
  static at::Tensor wide_zeros(const at::Tensor& like) {
    return at::zeros({like.size(0), like.size(2), like.size(1), like.size(3)},
                     like.options().dtype(accumulation_type(like.scalar_type())))
        .transpose(1, 2);
  }

  KernelResult forward(const Qkv& own) {
    KernelResult total;
    if (!is_one_block(own)) {
      total.output = wide_zeros(own.q);
      total.logsumexp = at::full(own.q.sizes().slice(0, 3),
                                 -std::numeric_limits<double>::infinity(), total.output.options());
    }
    circulate(own, [&](size_t step, const Qkv& in) {
      for (const Block& block : steps_[step].blocks) {
        const KernelResult part = kernel_forward(block.kernel, block.of(in));
        steps_[step].states.push_back(part.state);
        if (is_one_block(own)) {
          total = part;
          return;
        }
        merge({block.of_queries(total.output), block.of_queries(total.logsumexp)}, part);
      }
    });
    return total;
  }

  static Qkv block_backward(const Step& step, size_t index, const Qkv& in,
                            const KernelResult& total, const at::Tensor& grad) {
    const Block& block = step.blocks[index];
    return kernel_backward(
        block.kernel, block.of(in),
        {block.of_queries(total.output), block.of_queries(total.logsumexp), step.states[index]},
        block.of_queries(grad));
  }

  // Adds a block's gradient of the keys or the values, which `circulate` may have repeated.
  void add_key_gradient(const at::Tensor& sum, const at::Tensor& part) const {
    if (key_head_.defined()) {
      sum.index_add_(1, key_head_, widen(part));
    } else {
      ops::accumulate(sum, part);
    }
  }

  // A rank keeps its contribution to its own keys' gradients. The other ranks' contributions are
  // summed in fp32 as they travel one step behind the keys, and the last hop brings the sum to the
  // keys' owner.
  Qkv backward(const Qkv& own, const KernelResult& total, const at::Tensor& grad) const {
    if (is_one_block(own) && !key_head_.defined()) {
      return block_backward(steps_[0], 0, own, total, grad);
    }
    Qkv grads{wide_zeros(own.q), wide_zeros(own.k), wide_zeros(own.v)};
    Relay shares(group_, stops_, own.k, grads.k.scalar_type());
    circulate(own, [&](size_t step, const Qkv& in) {
      const auto& blocks = steps_[step].blocks;
      // The kernels run first, while the earlier ranks' sums are still on their way.
      std::vector<Relay::Pair> parts;
      for (size_t i = 0; i < blocks.size(); ++i) {
        const Qkv part = block_backward(steps_[step], i, in, total, grad);
        ops::accumulate(blocks[i].of_queries(grads.q), part.q);
        parts.push_back({part.k, part.v});
      }
      const Relay::Pair sums = step == 0 ? Relay::Pair{grads.k, grads.v} : shares.receive(step);
      if (step == 1) {
        sums.k.zero_();
        sums.v.zero_();
      }
      for (size_t i = 0; i < blocks.size(); ++i) {
        add_key_gradient(blocks[i].of_keys(sums.k), parts[i].k);
        add_key_gradient(blocks[i].of_keys(sums.v), parts[i].v);
      }
      if (step > 0) {
        shares.pass_on(step);
      }
    });
    if (steps_.size() > 1) {
      const auto [k, v] = shares.receive(steps_.size());
      grads.k.add_(k);
      grads.v.add_(v);
    }
    return grads;
  }

  dist::Group group_;
  at::Tensor key_head_;
  std::vector<Relay::Stop> stops_;  // of each step
  std::vector<Step> steps_;
};

}  // namespace vitpar::attention
