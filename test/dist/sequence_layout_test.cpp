#include "vitpar/dist/sequence_layout.h"

#include "support/check.h"

namespace vitpar::test {

TEST_CASE("a causal ring rank holds an early and a late part", "[dist]") {
  const auto spans = on_ranks(4, [](const dist::World& world) {
    const dist::Mesh mesh(world, {.ring = 2, .ulysses = 2});
    return std::pair{dist::SequenceLayout(mesh, {17, true}).local().spans,
                     dist::SequenceLayout(mesh, {17, false}).local().spans};
  });
  using Spans = std::vector<Span>;
  CHECK(spans[0] == std::pair{Spans{{0, 5}}, Spans{{0, 5}}});
  CHECK(spans[1] == std::pair{Spans{{13, 17}}, Spans{{5, 9}}});
  CHECK(spans[2] == std::pair{Spans{{5, 9}}, Spans{{9, 13}}});
  CHECK(spans[3] == std::pair{Spans{{9, 13}}, Spans{{13, 17}}});
}

TEST_CASE("every length is covered once and evenly, and gather undoes shard", "[dist][device]") {
  const bool causal = GENERATE(false, true);
  const int64_t ranks = 12;
  const int64_t lengths = 26;
  const auto held = on_ranks(ranks, [&](const dist::World& world) {
    const dist::Mesh mesh(world, {.ring = 3, .ulysses = 2, .tensor = 2, .sequence_parallel = true});
    Tensors positions;
    for (int64_t tokens = ranks; tokens < ranks + lengths; ++tokens) {
      const dist::SequenceLayout layout(mesh, {tokens, causal});
      positions.push_back(layout.residual().positions.cpu());
      const auto whole = noise("whole", {2, 3, tokens});
      const auto part = leaf(layout.shard(whole, -1));
      const auto gathered = layout.gather(part, -1);
      (gathered * whole).sum().backward();
      require(at::equal(gathered, whole), "gather did not undo shard");
      require(error(part.grad(), 6 * part) < 1e-14, "the six ranks' gradients did not add up");
    }
    return positions;
  });
  for (int64_t i = 0; i < lengths; ++i) {
    Tensors parts;
    for (const auto& rank : held) {
      parts.push_back(rank[i]);
      CHECK(std::abs(rank[i].size(0) * ranks - (ranks + i)) < ranks);
    }
    CHECK(at::equal(std::get<0>(at::cat(parts).sort()), at::arange(ranks + i)));
  }
}

TEST_CASE("fewer tokens than ranks are refused", "[dist]") {
  const auto too_short = [](const dist::World& world) {
    dist::SequenceLayout(dist::Mesh(world, {.ring = 3}), {.tokens = 2});
  };
  CHECK_THROWS_WITH(run_ranks(3, too_short), ContainsSubstring("needs at least 3 tokens"));
}

}  // namespace vitpar::test
