#include "support/replay.h"

#include "support/check.h"
#include "vitpar/dist/mesh.h"

namespace vitpar::test {

TEST_CASE("the test helper refuses orders that Gloo forgives and NCCL does not", "[dist]") {
  const auto one = [] { return at::ones({1}); };
  const auto both_send_first = [&](const dist::World& world) {
    auto sent = world.all().exchange({{one(), 1 - world.rank()}}, {});
    world.all().exchange({}, {{one(), 1 - world.rank()}}).wait();
    sent.wait();
  };
  CHECK_THROWS_WITH(run_ranks(2, both_send_first),
                    ContainsSubstring("rank 1 is stuck at operation 0, exchange"));

  const auto two_groups = [&](bool crossed) {
    run_ranks(4, [&](const dist::World& world) {
      const dist::Mesh mesh(world, {.tensor = 2});
      const bool swap = crossed && world.rank() == 3;
      auto first = (swap ? mesh.tensor() : mesh.world()).all_reduce(one());
      (swap ? mesh.world() : mesh.tensor()).all_reduce(one()).wait();
      first.wait();
    });
  };
  CHECK_NOTHROW(two_groups(false));
  CHECK_THROWS_WITH(two_groups(true), ContainsSubstring("stuck"));
}

TEST_CASE("the replay refuses sizes that do not match", "[dist]") {
  const auto on_two = [](dist::Operation first, dist::Operation second) {
    first.ranks = second.ranks = {0, 1};
    return replay({{first}, {second}}).empty();
  };
  for (const int64_t bytes : {4, 8}) {
    const bool matches = bytes == 4;
    CHECK(on_two({.name = "all_reduce", .bytes = 4}, {.name = "all_reduce", .bytes = bytes}) ==
          matches);
    CHECK(on_two({.name = "exchange", .sends = {{1, 4}}},
                 {.name = "exchange", .receives = {{0, bytes}}}) == matches);
    CHECK(on_two({.name = "all_to_all", .sends = {{0, 0}, {1, 4}}, .receives = {{0, 0}, {1, 0}}},
                 {.name = "all_to_all",
                  .sends = {{0, 0}, {1, 0}},
                  .receives = {{0, bytes}, {1, 0}}}) == matches);
  }
  CHECK_FALSE(on_two({.name = "all_reduce"}, {.name = "broadcast"}));
}

}  // namespace vitpar::test
