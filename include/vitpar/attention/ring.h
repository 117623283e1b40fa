#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <limits>
#include <utility>
#include <vector>

#include "vitpar/attention/blocks.h"
#include "vitpar/dist/differentiable.h"
#include "vitpar/ops/accumulate.h"

namespace vitpar::attention {

// Attention of this ring rank's queries over every rank's keys. In step s it holds the keys and
// values of rank r - s, and passes them on while it computes. A ring of one is local attention.
//
// All tensors are [batch, heads, the ring rank's tokens, head_dim].
class Ring {
 public:
  // `key_head` is int64 [query heads], the key head of each; undefined if they pair up in order.
  Ring(const ops::Microbatch& microbatch, int64_t batch, const Kernel& kernel, at::Tensor key_head)
      : group_(microbatch.layout.mesh().ring()), key_head_(std::move(key_head)) {
    const auto& layout = microbatch.layout;
    const auto segments = microbatch.segments(batch);
    const auto own = layout.ring_spans(group_.rank());
    for (int step = 0; step < group_.size(); ++step) {
      const auto visiting = layout.ring_spans(neighbour(-step));
      steps_.push_back({total_size(visiting), blocks_between(own, visiting, segments, kernel)});
    }
  }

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
    int64_t keys = 0;
    std::vector<Block> blocks;
    std::vector<KernelState> states;  // of each block's forward
  };

  // Keys and values, or their gradients, coming from the previous rank.
  struct Hop {
    at::Tensor k, v;
    dist::Work work;
  };

  int neighbour(int offset) const {
    return (group_.rank() + offset + group_.size()) % group_.size();
  }

  // Sends what belongs to `step` on, and receives what belongs to the next.
  Hop pass_on(const at::Tensor& k, const at::Tensor& v, size_t step) const {
    auto shape = k.sizes().vec();
    shape[2] = steps_[(step + 1) % steps_.size()].keys;
    Hop hop{at::empty(shape, k.options()), at::empty(shape, v.options())};
    hop.work = group_.exchange({{k, neighbour(1)}, {v, neighbour(1)}},
                               {{hop.k, neighbour(-1)}, {hop.v, neighbour(-1)}});
    return hop;
  }

  // Calls `visit(step, inputs)` for each rank's keys and values, repeated to one per query head.
  template <typename Visit>
  void circulate(const Qkv& own, const Visit& visit) const {
    const auto repeat = [&](const at::Tensor& x) {
      return key_head_.defined() ? x.index_select(1, key_head_) : x;
    };
    Hop held{own.k, own.v};
    for (size_t step = 0; step < steps_.size(); ++step) {
      held.work.wait();
      Hop next = step + 1 < steps_.size() ? pass_on(held.k, held.v, step) : Hop{};
      visit(step, Qkv{own.q, repeat(held.k), repeat(held.v)});
      held = std::move(next);
    }
  }

  // Then the kernel's results need no merging.
  bool is_one_block(const Qkv& in) const {
    const auto& blocks = steps_.front().blocks;
    return steps_.size() == 1 && blocks.size() == 1 && blocks[0].samples.size() == in.q.size(0) &&
           blocks[0].queries.size() == in.q.size(2);
  }

  // In fp32 or better, and in the kernels' order in memory.
  static at::Tensor wide_zeros(const at::Tensor& like, int64_t tokens) {
    return at::zeros({like.size(0), tokens, like.size(1), like.size(3)},
                     like.options().dtype(accumulation_type(like.scalar_type())))
        .transpose(1, 2);
  }

  KernelResult forward(const Qkv& own) {
    KernelResult total;
    if (!is_one_block(own)) {
      total.output = wide_zeros(own.q, own.q.size(2));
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

  // The gradients from one step's blocks. `query_grad` adds up over the steps.
  Qkv step_backward(const Step& step, const Qkv& in, const KernelResult& total,
                    const at::Tensor& grad, const at::Tensor& query_grad) const {
    const auto of_block = [&](size_t i) {
      const Block& block = step.blocks[i];
      return kernel_backward(
          block.kernel, block.of(in),
          {block.of_queries(total.output), block.of_queries(total.logsumexp), step.states[i]},
          block.of_queries(grad));
    };
    if (is_one_block(in)) {
      return of_block(0);
    }
    Qkv sums{query_grad.defined() ? query_grad : wide_zeros(in.q, in.q.size(2)),
             wide_zeros(in.k, step.keys), wide_zeros(in.v, step.keys)};
    for (size_t i = 0; i < step.blocks.size(); ++i) {
      const Qkv part = of_block(i);
      const Qkv into = step.blocks[i].of(sums);
      ops::accumulate(into.q, part.q);
      ops::accumulate(into.k, part.k);
      ops::accumulate(into.v, part.v);
    }
    return sums;
  }

  // A rank's share of its own keys' gradients stays at home. The other shares add up in fp32, one
  // step behind the keys, and the last hop brings them there.
  Qkv backward(const Qkv& own, const KernelResult& total, const at::Tensor& grad) const {
    const auto fold = [&](const at::Tensor& x) {
      return key_head_.defined() ? wide_zeros(own.k, x.size(2)).index_add_(1, key_head_, widen(x))
                                 : x;
    };
    Qkv grads;
    Hop travelling;
    const auto collect = [&](const at::Tensor& k, const at::Tensor& v) {
      travelling.work.wait();
      if (travelling.k.defined()) {
        k.add_(travelling.k);
        v.add_(travelling.v);
      }
    };
    circulate(own, [&](size_t step, const Qkv& in) {
      const Qkv part = step_backward(steps_[step], in, total, grad, grads.q);
      const Qkv folded{part.q, fold(part.k), fold(part.v)};
      if (step == 0) {
        grads = folded;
      } else {
        collect(folded.k, folded.v);
        travelling = pass_on(folded.k, folded.v, step);
      }
    });
    collect(grads.k, grads.v);
    return grads;
  }

  dist::Group group_;
  at::Tensor key_head_;
  std::vector<Step> steps_;
};

}  // namespace vitpar::attention
