#include <c10/util/ScopeExit.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <map>
#include <set>

#include "dist/fake_nccl.h"
#include "dist/open_files.h"
#include "support/check.h"
#include "vitpar/dist/mesh.h"

namespace vitpar::test {
namespace {

// A real server, on a free port of the loopback.
c10::intrusive_ptr<c10d::Store> serve_store() {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(own);
  REQUIRE(bind(listener, reinterpret_cast<sockaddr*>(&own), size) == 0);
  REQUIRE(getsockname(listener, reinterpret_cast<sockaddr*>(&own), &size) == 0);
  c10d::TCPStoreOptions options;
  options.port = ntohs(own.sin_port);
  options.isServer = true;
  options.waitWorkers = false;
  options.masterListenFd = listener;
  return c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
}

// The communicator that an operation of the group goes through.
dist::Connection communicator_of(const dist::Group& group, const FakeLog& log) {
  group.barrier();
  return *std::ranges::find(log.opened, log.calls.back().communicator, &dist::Connection::name);
}

}  // namespace

TEST_CASE("the groups of a job of 16,384 ranks have keys of their own in a real store", "[dist]") {
  const auto store = serve_store();
  const dist::MeshShape shape{.pipeline = 2, .ring = 2, .ulysses = 2, .tensor = 4, .shard = 64};
  std::map<std::vector<int>, int> visitors;  // how many members of each group have come
  // Rank 0, a neighbour of it along each axis, and the last rank.
  for (const int rank : {0, 1, 4, 8, 16, 256, 8192, 16383}) {
    const auto log = std::make_shared<FakeLog>();
    const dist::Mesh mesh(fake_world({.rank = rank, .size = 16384, .store = store}, log), shape);
    REQUIRE(log->opened.size() == 18);
    std::set<std::vector<int>> groups;
    for (const auto& connection : log->opened) {
      visitors[connection.world_ranks] += groups.insert(connection.world_ranks).second ? 1 : 0;
      // A key that two communicators shared would count too many, and a member's own key too few.
      CHECK(connection.store->add("members", 1) == visitors[connection.world_ranks]);
    }
  }
}

TEST_CASE("groups that differ in one rank have different keys", "[dist]") {
  const auto log = std::make_shared<FakeLog>();
  const auto world = fake_world({.size = 40}, log);
  for (int second = 1; second < 39; ++second) {
    CHECK(world.group({0, second, 39}).size() == 3);
  }
  CHECK(log->opened.size() == 39);
}

TEST_CASE("a large job may open as many sockets as it needs, or is told why not", "[dist]") {
  rlimit outer{};
  getrlimit(RLIMIT_NOFILE, &outer);
  const auto restore = c10::make_scope_exit([&] { setrlimit(RLIMIT_NOFILE, &outer); });
  const auto limit_for = [&](int ranks, bool serves_store) {
    rlimit limit{512, outer.rlim_max};
    setrlimit(RLIMIT_NOFILE, &limit);
    dist::allow_sockets_for(ranks, serves_store);
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
  };
  CHECK(limit_for(8, true) == 512);
  CHECK(limit_for(600, true) == outer.rlim_max);
  CHECK(limit_for(INT32_MAX, false) == outer.rlim_max);
  CHECK_THROWS_WITH(limit_for(INT32_MAX, true), ContainsSubstring("ulimit -n"));
}

TEST_CASE("a list of thousands of ranks is cut short", "[dist]") {
  std::vector<int> even(8192);
  std::ranges::generate(even, [next = -2]() mutable { return next += 2; });
  CHECK(dist::name_ranks(even) ==
        "ranks 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30 and 8176 more");
  CHECK(dist::name_ranks({1, 3, 4, 5}) == "ranks 1, 3 to 5");
}

TEST_CASE("each group's communicator is made for its traffic", "[dist]") {
  using dist::Traffic;
  const auto log = std::make_shared<FakeLog>();
  const dist::Mesh mesh(fake_world({.rank = 5, .size = 16}, log),
                        {.pipeline = 2, .ring = 2, .tensor = 2, .shard = 2});
  std::set<std::string> names;
  for (const auto& [group, traffic] :
       {std::pair{mesh.tensor(), Traffic::urgent},
        {mesh.ring(), Traffic::urgent},
        {mesh.replicas(), Traffic::urgent},
        {mesh.pipeline(), Traffic::urgent},
        {mesh.vocabulary(), Traffic::urgent},
        {mesh.holders().weight_shards, Traffic::urgent},
        {mesh.pipeline_lane(0, 1), Traffic::transfers},
        {mesh.pipeline_lane(1, 0), Traffic::transfers},
        {mesh.state_groups(false).copies, Traffic::background},
        {mesh.state_groups(true).shards, Traffic::background},
        {mesh.state_groups(true).shared_copies, Traffic::background}}) {
    const auto connection = communicator_of(group, *log);
    CAPTURE(names.size());
    CHECK(connection.traffic == traffic);
    CHECK(names.insert(connection.name).second);
  }
}

TEST_CASE("a mesh makes no communicator for what it will not serve", "[dist]") {
  // Always: the world, pipeline, its two lanes, data, tensor and stage.
  const auto [zero_stage, shard, vocabulary, count] = GENERATE(table<int, int, bool, size_t>({
      {0, 0, false, 7 + 2},  // gradient, shared gradient
      {0, 0, true, 7 + 3},   // and vocabulary
      {1, 0, false, 7 + 2},  // shard, shared shard copy
      {3, 0, false, 7 + 3},  // and weight shard
      {2, 2, false, 7 + 3},  // shard, shard copy, shared shard copy
      {2, 1, false, 7 + 2},  // as with no ZeRO
  }));
  CAPTURE(zero_stage, shard, vocabulary);
  const auto log = std::make_shared<FakeLog>();
  const dist::Mesh mesh(fake_world({.rank = 5, .size = 16}, log),
                        {.pipeline = 2,
                         .tensor = 2,
                         .shard = shard,
                         .zero_stage = zero_stage,
                         .vocabulary_parallel = vocabulary});
  CHECK(log->opened.size() == count);
  // The groups that were ruled out still work.
  using Ranks = std::vector<int>;
  CHECK(communicator_of(mesh.vocabulary(), *log).world_ranks == Ranks{5, 13});
  CHECK(communicator_of(mesh.state_groups(false).copies, *log).world_ranks == Ranks{1, 3, 5, 7});
  CHECK(mesh.holders().weight_shards.size() == (shard == 0 ? 4 : shard));
  // No bucket shares a communicator with what a layer issues.
  const auto& groups = mesh.state_groups(zero_stage > 0 && shard != 1);
  for (const auto& group : {groups.shards, groups.copies, groups.shared_copies}) {
    CHECK((group.size() == 1 || communicator_of(group, *log).traffic == dist::Traffic::background));
  }
}

TEST_CASE("communicators close together, the newest first, whichever group goes last", "[dist]") {
  const auto log = std::make_shared<FakeLog>();
  auto kept = dist::Mesh(fake_world({.size = 8}, log), {.pipeline = 2, .tensor = 2}).tensor();
  CHECK(log->closed.empty());
  kept = {};
  std::vector<std::string> newest_first(log->opened.size());
  std::ranges::transform(log->opened, newest_first.rbegin(), &dist::Connection::name);
  CHECK(log->closed == newest_first);
}

}  // namespace vitpar::test
