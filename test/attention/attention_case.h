#pragma once

#include <ostream>

#include "support/check.h"
#include "vitpar/attention/attend.h"

namespace vitpar::test {

struct AttentionCase {
  int64_t batch = 2;
  int64_t heads = 4;
  int64_t key_heads = 4;
  int64_t tokens = 19;
  int64_t head_dim = 8;
  bool causal = false;
  double dropout = 0;
  at::Tensor lengths, documents;
  std::optional<int64_t> window;

  // Values that every type holds exactly.
  Tensors inputs(at::ScalarType type) const {
    const auto make = [&](const char* name, int64_t count) {
      return noise(name, {batch, count, tokens, head_dim}, at::kBFloat16).to(type);
    };
    return {make("q", heads), make("k", key_heads), make("v", key_heads)};
  }

  // [batch, 1, queries, keys]
  at::Tensor visible() const {
    const auto position = at::arange(tokens);
    auto mask = at::ones({batch, tokens, tokens}, at::kBool);
    if (causal) {
      mask = mask.tril();
    }
    if (window) {
      mask = mask.triu(1 - *window);
    }
    if (lengths.defined()) {
      const auto valid = position.lt(lengths.unsqueeze(1));
      mask = mask.logical_and(valid.unsqueeze(1)).logical_and(valid.unsqueeze(2));
    }
    if (documents.defined()) {
      mask = mask.logical_and(documents.unsqueeze(1).eq(documents.unsqueeze(2)));
    }
    return mask.unsqueeze(1).to(device());
  }

  // The definition, with the whole matrix of probabilities: the output, dQ, dK and dV in fp64.
  Tensors expected() const {
    const auto mask = visible();
    const auto keep = ops::keep_mask({.random = Random(5, "attention"),
                                      .probability = dropout,
                                      .samples = Span{0, batch}.shifted(3),
                                      .starts = at::zeros({1}, at::kLong),
                                      .width = heads * tokens * tokens});
    return with_gradients(inputs(at::kDouble), [&](const Tensors& in) {
      const auto k = in[1].repeat_interleave(heads / key_heads, 1);
      const auto v = in[2].repeat_interleave(heads / key_heads, 1);
      const auto scores = (in[0].matmul(k.mT()) / std::sqrt(head_dim)).masked_fill(~mask, -1e30);
      const auto kept = scores.softmax(-1) * mask * keep.view_as(scores).to(device());
      return (kept / (1 - dropout)).matmul(v);
    });
  }

  at::Tensor attend(const Tensors& in, const dist::SequenceLayout& layout,
                    bool deterministic = true) const {
    return attention::attend(in[0], in[1], in[2],
                             {.layout = layout,
                              .seed = 5,
                              .first_sample = 3,
                              .deterministic = deterministic,
                              .lengths = lengths,
                              .documents = documents},
                             {.dropout = dropout, .site = "attention", .window = window});
  }

  // The same four from `attend` over the mesh, whole on every rank.
  Tensors actual(const dist::Mesh& mesh, at::ScalarType type) const {
    const dist::SequenceLayout layout(mesh, {tokens, causal});
    Tensors own;
    for (const auto& input : inputs(type)) {
      own.push_back(leaf(layout.shard(input, 2)));
    }
    const auto output = attend(own, layout);
    output.backward(layout.shard(output_gradient({batch, heads, tokens, head_dim}, type), 2));
    Tensors whole;
    for (const auto& part : {output.detach(), own[0].grad(), own[1].grad(), own[2].grad()}) {
      whole.push_back(layout.gather(part, 2));
    }
    return whole;
  }
};

inline std::ostream& operator<<(std::ostream& out, const AttentionCase& test) {
  return out << "batch " << test.batch << ", heads " << test.heads << "/" << test.key_heads
             << ", tokens " << test.tokens << ", causal " << test.causal << ", dropout "
             << test.dropout << ", padded " << test.lengths.defined() << ", packed "
             << test.documents.defined() << ", window " << test.window.value_or(0);
}

}  // namespace vitpar::test
