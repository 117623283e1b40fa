#include "vitpar/attention/attend.h"

#include "support/check.h"

namespace vitpar::test {
namespace {

struct AttentionCase {
  int64_t batch = 2;
  int64_t heads = 4;
  int64_t key_heads = 4;
  int64_t tokens = 19;
  int64_t head_dim = 8;
  bool causal = false;
  double dropout = 0;

  Tensors inputs(at::ScalarType type) const {
    const auto make = [&](const char* name, int64_t count) {
      return noise(name, {batch, count, tokens, head_dim}, at::kBFloat16).to(type);
    };
    return {make("q", heads), make("k", key_heads), make("v", key_heads)};
  }

  // The definition, with the whole matrix of probabilities.
  at::Tensor dense(const Tensors& in) const {
    const auto k = in[1].repeat_interleave(heads / key_heads, 1);
    const auto v = in[2].repeat_interleave(heads / key_heads, 1);
    auto scores = in[0].matmul(k.mT()) / std::sqrt(head_dim);
    if (causal) {
      scores = scores.masked_fill(at::ones_like(scores, at::kBool).triu(1), -INFINITY);
    }
    const auto keep = ops::keep_mask({.random = Random(5, "attention"),
                                      .probability = dropout,
                                      .samples = Span{0, batch}.shifted(3),
                                      .starts = at::zeros({1}, at::kLong),
                                      .width = heads * tokens * tokens});
    return (scores.softmax(-1) * keep.view_as(scores).to(device()) / (1 - dropout)).matmul(v);
  }

  at::Tensor ours(const Tensors& in, bool deterministic = true) const {
    const dist::SequenceLayout layout(dist::Mesh(alone()), {tokens, causal});
    return attention::attend(
        in[0], in[1], in[2],
        {.layout = layout, .seed = 5, .first_sample = 3, .deterministic = deterministic},
        {.dropout = dropout});
  }
};

}  // namespace

TEST_CASE("attention and its gradients match the definition", "[attention][device]") {
  const AttentionCase test{.key_heads = GENERATE(4, 2, 1),
                           .tokens = GENERATE(2, 19, 421),  // the last needs several tiles
                           .causal = GENERATE(false, true),
                           .dropout = GENERATE(0.0, 0.3)};
  CAPTURE(test.key_heads, test.tokens, test.causal, test.dropout);
  const auto expected =
      with_gradients(test.inputs(at::kDouble), [&](const Tensors& in) { return test.dense(in); });
  for (const auto& [type, tolerance] :
       {std::pair{at::kDouble, 1e-12}, {at::kFloat, 1e-5}, {at::kBFloat16, 2e-2}}) {
    CAPTURE(type);
    check_close(with_gradients(test.inputs(type), [&](const Tensors& in) { return test.ours(in); }),
                expected, tolerance);
  }
}

TEST_CASE("attend is a drop-in for scaled_dot_product_attention", "[attention][device]") {
  const dist::SequenceLayout layout(dist::Mesh(alone()), {.tokens = 19, .causal = true});
  Tensors inputs = AttentionCase{}.inputs(at::kDouble);
  inputs[1] = inputs[1].mT().contiguous().mT();
  check_close(with_gradients(inputs,
                             [&](const Tensors& in) {
                               return attention::attend(in[0], in[1], in[2], layout, 0.7);
                             }),
              with_gradients(inputs,
                             [](const Tensors& in) {
                               return at::scaled_dot_product_attention(in[0], in[1], in[2], {}, 0,
                                                                       true, 0.7);
                             }),
              1e-12);
  CHECK_THROWS_WITH(attention::attend(inputs[0].transpose(1, 2), inputs[1], inputs[2], layout),
                    ContainsSubstring("[batch, heads, 19, head_dim]"));
}

TEST_CASE("a fused GPU kernel's dropout is replayed in backward and when run again",
          "[attention][gpu]") {
  if (!device().is_cuda()) {
    SKIP("needs VITPAR_TEST_DEVICE=cuda");
  }
  const AttentionCase test{.tokens = 64, .head_dim = 64, .causal = true, .dropout = 0.3};
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  auto inputs = test.inputs(type);
  // With the identity for values, the output is the dropped probabilities themselves.
  inputs[2] = leaf(at::eye(64, inputs[0].options()).expand_as(inputs[0]).contiguous());
  const auto probabilities = test.ours(inputs, false);
  CHECK(at::equal(probabilities, test.ours(inputs, false)));
  const double kept = probabilities.ne(0).sum().item<double>() / (2 * 4 * 64 * 65 / 2.0);
  CHECK_THAT(kept, WithinAbs(0.7, 0.02));
  const auto grad = noise("grad", probabilities.sizes(), type);
  probabilities.backward(grad);
  CHECK(error(inputs[2].grad(), probabilities.mT().matmul(grad)) < 2e-2);
}

}  // namespace vitpar::test
