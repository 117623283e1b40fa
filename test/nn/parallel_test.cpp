#include "support/check.h"
#include "vitpar/nn/transformer.h"
#include "vitpar/nn/vocabulary.h"

namespace vitpar::test {
namespace {

// Bytes of fp64 that the ranks of `shape` send for one layer's forward and backward, by rank.
std::vector<int64_t> layer_traffic(const dist::MeshShape& shape,
                                   const nn::TransformerOptions& options, int64_t batch,
                                   const dist::SequenceOptions& sequence, at::ScalarType type) {
  Trace trace;
  run_ranks(shape.ring * shape.ulysses * shape.tensor,
            [&](const dist::World& world) {
              const dist::Mesh mesh(world, shape);
              const nn::Transformer layer({mesh, 1, type}, options);
              const dist::SequenceLayout layout(mesh, sequence);
              const auto x =
                  leaf(noise("x", {batch, layout.residual().size(), options.hidden}, type));
              layer.forward(x, {layout}).sum().backward();
            },
            {.trace = &trace});
  std::vector<int64_t> bytes(trace.size());
  for (size_t rank = 0; rank < trace.size(); ++rank) {
    for (const auto& operation : trace[rank]) {
      bytes[rank] += operation.group == "world" ? 0 : operation.sent_bytes;  // the mesh's barrier
    }
  }
  return bytes;
}

}  // namespace

// The formulas of docs/parallelism.md.
TEST_CASE("a layer sends the bytes that the manual says", "[nn]") {
  const auto shape = GENERATE(
      dist::MeshShape{.ulysses = 4}, dist::MeshShape{.ring = 4}, dist::MeshShape{.tensor = 4},
      dist::MeshShape{.tensor = 4, .sequence_parallel = true},
      dist::MeshShape{.ring = 3, .ulysses = 2},
      dist::MeshShape{.ring = 2, .ulysses = 2, .tensor = 2},
      dist::MeshShape{.ring = 2, .ulysses = 2, .tensor = 2, .sequence_parallel = true});
  const int64_t key_heads = GENERATE(8, 4);
  const auto [type, causal, recompute] = GENERATE(
      table<at::ScalarType, bool, nn::Recompute>({{at::kBFloat16, true, nn::Recompute::none},
                                                  {at::kFloat, false, nn::Recompute::selective},
                                                  {at::kFloat, true, nn::Recompute::full}}));
  const double ulysses = shape.ulysses;
  const double ring = shape.ring;
  const double tensor = shape.tensor;
  CAPTURE(ulysses, ring, tensor, shape.sequence_parallel, key_heads, type);

  const auto element = static_cast<double>(at::elementSize(type));
  const double g = static_cast<double>(key_heads) / 8;
  const double m = 2 * 48 * 32 / (ulysses * ring);
  const double passes = recompute == nn::Recompute::full ? 3 : 2;
  const double expected =
      passes * 2 * (1 + g) * m / tensor * (ulysses - 1) / ulysses * element +
      2 * g * m / tensor * (ring - 1) * (passes * element + 4) +
      (4 * passes + (shape.sequence_parallel ? 2 : 0)) * m * (tensor - 1) / tensor * element;
  const auto sent = layer_traffic(
      shape,
      {.layers = 1, .hidden = 32, .heads = 8, .query_groups = key_heads, .recompute = recompute}, 2,
      {48, causal}, type);
  CHECK(sent == std::vector(sent.size(), static_cast<int64_t>(expected)));
}

TEST_CASE("the cut vocabulary gives the dense embedding and cross-entropy", "[nn][device]") {
  const int64_t size = GENERATE(2, 8, 67);  // the first leaves a rank with no row
  const double scale = GENERATE(1, 1000);
  const double smoothing = GENERATE(0.0, 0.1);
  const auto shape = GENERATE(dist::MeshShape{.tensor = 3},
                              dist::MeshShape{.tensor = 4, .sequence_parallel = true});
  CAPTURE(size, scale, smoothing, shape.tensor);
  const auto ids = noise("ids", {2, 7}).mul(1e6).abs().to(at::kLong).remainder(size);
  const auto targets = (ids.roll(1) + 1).remainder(size);
  targets[0][3] = ops::kIgnoreTarget;

  const auto table = dist::make_parameter({{"weight", {size, 5}, {.std = 1}}}, 1,
                                          at::TensorOptions(at::kDouble).device(device()));
  const auto logits = at::linear(at::embedding(table, ids) * scale, table);
  const auto loss = at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten(), {},
                                           at::Reduction::Sum, ops::kIgnoreTarget, smoothing);
  loss.backward();

  const auto ranks = on_ranks(shape.tensor, [&](const dist::World& world) {
    const dist::Mesh mesh(world, shape);
    const nn::Vocabulary vocabulary({mesh, 1, at::kDouble}, {size, 5, 1, 4, smoothing});
    const ops::Microbatch microbatch{{mesh, {.tokens = 7}}};
    const auto hidden = vocabulary.embed(ids, microbatch) * scale;
    const auto sum = vocabulary.loss_sum(hidden, targets, microbatch);
    sum.backward();
    const auto weight = vocabulary.parameters()[0];
    return Tensors{sum, vocabulary.logits(hidden, microbatch),
                   dist::pieces("", weight)[0].of(weight.grad())};
  });
  Tensors rows;
  for (const auto& rank : ranks) {
    check_close({rank[0], rank[1]}, {loss, logits}, 1e-12);
    rows.push_back(rank[2]);
  }
  CHECK(error(at::cat(rows), table.grad()) < 1e-12);
}

TEST_CASE("an id outside a cut vocabulary is an error", "[nn]") {
  if (device().is_cuda()) {
    SKIP("on a GPU it stops the device");
  }
  const auto embed = [](const dist::World& world) {
    const dist::Mesh mesh(world, {.tensor = 2});
    nn::Vocabulary({mesh}, {9, 4}).embed(at::full({1, 1}, 9, at::kLong), {{mesh, {.tokens = 1}}});
  };
  CHECK_THROWS_WITH(run_ranks(2, embed), ContainsSubstring("outside the vocabulary of 9"));
}

TEST_CASE("tensor ranks that do not divide the heads are refused", "[nn]") {
  const auto build = [](const dist::World& world) {
    nn::SelfAttention({dist::Mesh(world, {.tensor = 2})}, {.layers = 1, .hidden = 6, .heads = 3});
  };
  CHECK_THROWS_WITH(run_ranks(2, build), ContainsSubstring("2 tensor ranks do not divide 3 heads"));
}

TEST_CASE("recomputation changes no bit, with dropout and a frozen input", "[nn][device]") {
  const auto activation =
      GENERATE(nn::Activation::gelu, nn::Activation::relu, nn::Activation::swiglu);
  const auto gradients = [&](nn::Recompute recompute) {
    const dist::Mesh mesh(alone());
    const nn::Transformer model({mesh}, {.layers = 2,
                                         .hidden = 16,
                                         .heads = 2,
                                         .activation = activation,
                                         .hidden_dropout = 0.3,
                                         .attention_dropout = 0.3,
                                         .recompute = recompute});
    const auto x = noise("x", {2, 9, 16}, at::kFloat);
    model
        .forward(x,
                 {.layout = {mesh, {9, true}}, .seed = 1, .first_sample = 0, .deterministic = true})
        .backward(x.flip(0));
    Tensors grads;
    for (const auto& parameter : model.parameters()) {
      grads.push_back(parameter.grad());
    }
    return grads;
  };
  const auto plain = gradients(nn::Recompute::none);
  check_close(gradients(nn::Recompute::selective), plain, 0);
  check_close(gradients(nn::Recompute::full), plain, 0);
}

TEST_CASE("recomputation lets go of what it will compute again", "[nn]") {
  const auto x = leaf(at::ones({2, 3}));
  const auto weight = leaf(at::ones({4, 3}));
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> made;
  const auto function = [&](const at::Tensor& in) {
    auto out = in.sin();
    made = out.storage().getWeakStorageImpl();
    return out;
  };
  const auto kept = ops::linear({function, x, false}, weight);
  CHECK_FALSE(made->expired());
  const auto selective = ops::linear({function, x, true}, weight);
  CHECK(made->expired());
  const auto full = dist::recompute(
      [&](const at::Tensor& in) { return ops::linear(function(in), weight); }, x, {weight});
  CHECK(made->expired());
}

}  // namespace vitpar::test
