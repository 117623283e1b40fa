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

TEST_CASE("a sliding window matches the definition, within a tile and across several",
          "[attention][device]") {
  const AttentionCase test{.batch = 1,
                           .key_heads = 2,
                           .tokens = 700,
                           .causal = true,
                           .dropout = GENERATE(0.0, 0.3),
                           .window = GENERATE(2, 97, 300, 699)};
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
  // The fp32 kernel's queries are padded unless they are a multiple of 4.
  const int64_t tokens = GENERATE(64, 61);
  const AttentionCase test{.tokens = tokens, .head_dim = 64, .causal = true, .dropout = 0.3};
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  const dist::SequenceLayout layout(dist::Mesh(alone()), {test.tokens, test.causal});
  auto inputs = test.inputs(type);
  // With the identity for values, the output is the dropped probabilities themselves.
  inputs[2] = leaf(at::eye(tokens, 64, inputs[0].options()).expand_as(inputs[0]).contiguous());
  const auto probabilities = test.attend(inputs, layout, false);
  CHECK(at::equal(probabilities, test.attend(inputs, layout, false)));
  const double kept =
      probabilities.ne(0).sum().item<double>() / static_cast<double>(4 * tokens * (tokens + 1));
  CHECK_THAT(kept, WithinAbs(0.7, 0.02));
  const auto grad = noise("grad", probabilities.sizes(), type);
  probabilities.backward(grad);
  CHECK(error(inputs[2].grad(), probabilities.narrow(3, 0, tokens).mT().matmul(grad)) < 2e-2);
}

TEST_CASE("a fused GPU kernel's masks follow the global sample and head", "[attention][gpu]") {
  if (!device().is_cuda()) {
    SKIP("needs VITPAR_TEST_DEVICE=cuda");
  }
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  const AttentionCase test{.batch = 4,
                           .heads = 6,
                           .key_heads = 6,
                           .tokens = GENERATE(128, 101),
                           .head_dim = 128,
                           .causal = GENERATE(false, true),
                           .dropout = 0.3};
  CAPTURE(type, test);
  Tensors whole = test.inputs(type);
  whole[2] = at::eye(test.tokens, test.head_dim, whole[0].options()).expand_as(whole[0]).clone();
  const auto grad = noise("grad", whole[0].sizes(), type);
  // Returns the dropped probabilities and dQ, dK and dV, for some samples and this rank's heads.
  const auto run = [&](const dist::Mesh& mesh, Span samples) {
    const dist::SequenceLayout layout(mesh, {test.tokens, test.causal});
    const Span heads = split(test.heads, mesh.tensor().size(), mesh.tensor().rank());
    const auto own = [&](const at::Tensor& x) {
      return layout.shard(narrow(narrow(x, 0, samples), 1, heads), 2);
    };
    const Tensors in{leaf(own(whole[0])), leaf(own(whole[1])), leaf(own(whole[2]))};
    const auto output = attention::attend(
        in[0], in[1], in[2],
        {.layout = layout, .seed = 5, .first_sample = (int64_t{1} << 33) + samples.begin},
        {.dropout = test.dropout, .site = "attention"});
    output.backward(own(grad));
    Tensors results;
    for (const auto& part : {output.detach(), in[0].grad(), in[1].grad(), in[2].grad()}) {
      results.push_back(layout.gather(part, 2));
    }
    return std::pair(heads, results);
  };
  const Tensors expected = run(dist::Mesh(alone()), {0, 4}).second;
  CHECK_FALSE(expected[0][0][0].ne(0).equal(expected[0][0][1].ne(0)));
  CHECK_FALSE(expected[0][0][0].ne(0).equal(expected[0][1][0].ne(0)));
  for (const auto& [tensor, ulysses] : {std::pair{1, 1}, {2, 1}, {1, 3}, {2, 2}}) {
    CAPTURE(tensor, ulysses);
    const dist::MeshShape shape{.ulysses = ulysses, .tensor = tensor};
    for (const auto& [heads, actual] : on_ranks(tensor * ulysses, [&](const dist::World& world) {
           return run(dist::Mesh(world, shape), {1, 4});
         })) {
      Tensors part;
      for (const auto& all : expected) {
        part.push_back(narrow(all.slice(0, 1), 1, heads));
      }
      CHECK(actual[0].ne(0).equal(part[0].ne(0)));
      check_close(actual, part, type == at::kFloat ? 1e-5 : 1e-2);
    }
  }
}

}  // namespace vitpar::test
