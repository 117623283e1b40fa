#include "attention_case.h"

namespace vitpar::test {

TEST_CASE("attention and its gradients match the definition", "[attention][device]") {
  const AttentionCase test{.key_heads = GENERATE(4, 2, 1),
                           .tokens = GENERATE(2, 19, 421),  // the last needs several tiles
                           .causal = GENERATE(false, true),
                           .dropout = GENERATE(0.0, 0.3)};
  CAPTURE(test);
  const auto expected = test.expected();
  for (const auto& [type, tolerance] :
       {std::pair{at::kDouble, 1e-12}, {at::kFloat, 1e-5}, {at::kBFloat16, 2e-2}}) {
    CAPTURE(type);
    check_close(test.actual(dist::Mesh(alone()), type), expected, tolerance);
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
  const dist::SequenceLayout layout(dist::Mesh(alone()), {test.tokens, test.causal});
  auto inputs = test.inputs(type);
  // With the identity for values, the output is the dropped probabilities themselves.
  inputs[2] = leaf(at::eye(64, inputs[0].options()).expand_as(inputs[0]).contiguous());
  const auto probabilities = test.attend(inputs, layout, false);
  CHECK(at::equal(probabilities, test.attend(inputs, layout, false)));
  const double kept = probabilities.ne(0).sum().item<double>() / (2 * 4 * 64 * 65 / 2.0);
  CHECK_THAT(kept, WithinAbs(0.7, 0.02));
  const auto grad = noise("grad", probabilities.sizes(), type);
  probabilities.backward(grad);
  CHECK(error(inputs[2].grad(), probabilities.mT().matmul(grad)) < 2e-2);
}

}  // namespace vitpar::test
