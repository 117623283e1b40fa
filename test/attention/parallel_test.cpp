#include "attention_case.h"

namespace vitpar::test {
namespace {

AttentionCase draw_case(uint64_t trial, int64_t ranks) {
  const Random random(0, "attention sweep");
  uint64_t next = 0;
  const auto below = [&](int64_t limit) {
    return static_cast<int64_t>(random.bits(trial, next++) % limit);
  };
  AttentionCase test{.batch = 1 + below(3), .key_heads = 1 + below(3), .head_dim = 3 + below(6)};
  test.heads = test.key_heads * (1 + below(4));
  test.tokens = ranks + 2 + (below(3) == 0 ? 0 : below(45));
  test.causal = below(2) == 1;
  test.dropout = below(2) == 1 ? 0.3 : 0;
  if (below(2) == 1) {
    test.lengths = at::full({test.batch}, test.tokens - below(2), at::kLong);
    for (int64_t sample = 1; sample < test.batch; ++sample) {
      test.lengths[sample] = below(test.tokens + 1);
    }
  }
  if (below(2) == 1) {
    const auto starts = at::zeros({test.batch * test.tokens}, at::kLong);
    for (int64_t token = 2; token < starts.size(0); ++token) {
      starts[token] = below(7) == 0 ? 1 : 0;
    }
    test.documents = starts.view({test.batch, -1}).cumsum(1);
  }
  if (test.causal && below(3) > 0) {
    // With a window of one key, dQ and dK are zero and have no relative error.
    test.window = 2 + below(below(2) == 1 ? 3 : test.tokens);
  }
  return test;
}

}  // namespace

TEST_CASE("every mesh gives attention's exact output and gradients", "[attention][device]") {
  const int ulysses = GENERATE(1, 2, 3, 4);
  const int ring = GENERATE(1, 2, 3, 4);
  if (ulysses * ring > 9) {
    return;
  }
  std::vector<AttentionCase> cases;
  cases.reserve(25);
  for (int trial = 0; trial < 25; ++trial) {
    cases.push_back(draw_case(1000 * ulysses + 100 * ring + trial, int64_t{ulysses} * ring));
  }
  const auto results = on_ranks(ulysses * ring, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.ring = ring, .ulysses = ulysses});
    std::vector<Tensors> each;
    each.reserve(cases.size());
    for (const auto& test : cases) {
      each.push_back(test.actual(mesh, at::kDouble));
    }
    return each;
  });
  for (size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(ulysses, ring, cases[i]);
    check_close(results[0][i], cases[i].expected(), 1e-12);
  }
}

TEST_CASE("the fused kernels take grouped heads, padding and documents round a ring",
          "[attention][device]") {
  AttentionCase test = draw_case(GENERATE(range(0, 20)), 6);
  test.head_dim = 16;
  CAPTURE(test);
  const auto results = on_ranks(6, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.ring = 3, .ulysses = 2});
    return std::pair{test.actual(mesh, at::kFloat), test.actual(mesh, at::kBFloat16)};
  });
  check_close(results[0].first, test.expected(), 1e-5);
  check_close(results[0].second, test.expected(), 2e-2);
}

TEST_CASE("a sequence of one token for each rank works", "[attention][device]") {
  const AttentionCase test{.tokens = 6, .causal = GENERATE(false, true)};
  const auto results = on_ranks(6, [&](const dist::World& world) {
    return test.actual(dist::Mesh(world, {.ring = 3, .ulysses = 2}), at::kDouble);
  });
  check_close(results[5], test.expected(), 1e-12);
}

TEST_CASE("in bf16 a ring of eight has at most twice one rank's error", "[attention][device]") {
  const AttentionCase test{.key_heads = GENERATE(4, 1),
                           .tokens = 257,
                           .head_dim = 32,
                           .causal = GENERATE(false, true),
                           .dropout = GENERATE(0.0, 0.1)};
  const auto expected = test.expected();
  const auto one_rank = test.actual(dist::Mesh(alone()), at::kBFloat16);
  const auto ring = on_ranks(8, [&](const dist::World& world) {
    return test.actual(dist::Mesh(world, {.ring = 8}), at::kBFloat16);
  });
  for (size_t i = 0; i < expected.size(); ++i) {
    const double ratio = error(ring[0][i], expected[i]) / error(one_rank[i], expected[i]);
    CAPTURE(test, i);
    CHECK(ratio <= 2);
  }
}

TEST_CASE("every rank of a causal ring has the same work in each step", "[attention]") {
  const auto work = on_ranks(4, [](const dist::World& world) {
    const ops::Microbatch microbatch{
        {dist::Mesh(world, {.ring = 4}), {.tokens = 64, .causal = true}}};
    const auto& layout = microbatch.layout;
    std::vector<int64_t> pairs(4);
    for (int step = 0; step < 4; ++step) {
      for (const auto& block : attention::blocks_between(
               layout.ring_spans(world.rank()), layout.ring_spans((world.rank() + 4 - step) % 4),
               microbatch.segments(1), {.causal = true})) {
        const int64_t rows = block.queries.size();
        pairs[step] += block.kernel.causal ? rows * (rows + 1) / 2 : rows * block.keys.size();
      }
    }
    return pairs;
  });
  CHECK(work == std::vector(4, std::vector<int64_t>{16 * 17 / 2, 128, 128, 128}));
}

TEST_CASE("what is in the padding reaches nothing", "[attention][device]") {
  const AttentionCase test{.lengths = at::tensor({19, 5}, at::kLong)};
  auto inputs = test.inputs(at::kDouble);
  for (const auto& input : inputs) {
    input[1].slice(1, 5).fill_(NAN);
  }
  const dist::SequenceLayout layout(dist::Mesh(alone()), {.tokens = 19});
  check_close(with_gradients(inputs, [&](const Tensors& in) { return test.attend(in, layout); }),
              test.expected(), 1e-12);

  const AttentionCase too_long{.lengths = at::tensor({19, 20}, at::kLong)};
  CHECK_THROWS_WITH(too_long.attend(inputs, layout), ContainsSubstring("20 for sample 1"));
  const AttentionCase sharded{.documents = at::zeros({2, 10}, at::kLong)};
  CHECK_THROWS_WITH(sharded.attend(inputs, layout), ContainsSubstring("shape [2, 19]"));
}

}  // namespace vitpar::test
