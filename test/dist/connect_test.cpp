#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <unistd.h>

#include <semaphore>

#include "dist/fake_nccl.h"
#include "process/watch.h"
#include "support/commands.h"
#include "vitpar/dist/mesh.h"

namespace vitpar::test {
namespace {

// From now on this call of the fake back end never returns.
void block_for_ever(FakeLog& log, const std::string& call) {
  log.during = [call](const std::string& name) {
    while (name == call) {
      pause();
    }
  };
}

auto has_nccl_advice() {
  return Catch::Matchers::Matches(
      ".*no connection was made within the timeout.*NCCL_SOCKET_IFNAME.*NCCL_DEBUG=INFO.*");
}

const dist::Job kImpatient{.rank = 1, .size = 4, .timeout = std::chrono::milliseconds(500)};

}  // namespace

TEST_CASE("a connection that never completes is an error with advice", "[dist]") {
  const auto log = std::make_shared<FakeLog>();
  SECTION("the world's") {
    block_for_ever(*log, "connect");
    CHECK_THROWS_WITH(
        fake_world(kImpatient, log),
        ContainsSubstring("rank 1 cannot connect the group of ranks 0 to 3") && has_nccl_advice());
  }
  SECTION("a mesh's") {
    const auto world = fake_world(kImpatient, log);
    block_for_ever(*log, "connect");
    CHECK_THROWS_WITH(dist::Mesh(world, {.tensor = 2}),
                      ContainsSubstring("the group of ranks 1, 3:") && has_nccl_advice());
  }
  SECTION("the one that a first collective makes") {
    const auto world = fake_world(kImpatient, log);
    block_for_ever(*log, "allreduce");
    CHECK_THROWS_WITH(world.all().barrier(),
                      ContainsSubstring("all_reduce failed on rank 1") && has_nccl_advice());
  }
  SECTION("the one that a first transfer makes") {
    const auto world = fake_world(kImpatient, log);
    world.all().exchange({{at::ones({1}), 2}}, {}).wait();
    block_for_ever(*log, "end");
    CHECK_THROWS_WITH(world.all().exchange({{at::ones({1}), 3}}, {}),
                      ContainsSubstring("exchange failed on rank 1") && has_nccl_advice());
    CHECK_THROWS_AS(world.all().barrier(), dist::CommunicationError);
  }
  // Closing any communicator could wait for the rank that did not come.
  CHECK(log->closed.empty());
}

TEST_CASE("a program whose peer never connects ends with one line of advice", "[dist]") {
  const Scratch scratch;
  const std::string path = scratch / "store";
  c10d::FileStore store(path, 3);
  store.add("1/start/arrived", 1);  // which is all that rank 1 does
  const std::string errors = error_of(
      concat("RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 ", dist::kStoreFileVariable, "=", path,
             " pretrain_gpt --preset gpt-tiny --mock-data --device cpu"
             " --distributed-timeout-minutes 0.005"),
      1);
  CHECK_THAT(errors, ContainsSubstring("rank 1 did not answer; rank 0 cannot connect") &&
                         ContainsSubstring("GLOO_SOCKET_IFNAME"));
  CHECK(std::ranges::count(errors, '\n') == 1);
}

TEST_CASE("only an operation that may have to connect leaves the caller's thread", "[dist]") {
  const auto log = std::make_shared<FakeLog>();
  const auto all = fake_world({.rank = 1, .size = 4}, log).all();
  // The calls that it makes, with a mark on each that another thread made.
  const auto calls_of = [&](dist::Work work) {
    work.wait();
    std::string text;
    for (const auto& call : std::exchange(log->calls, {})) {
      text += concat(call.name, call.thread == std::this_thread::get_id() ? "; " : "*; ");
    }
    return text;
  };
  const auto x = at::ones({4});
  CHECK(calls_of(all.all_reduce(x)) == "allreduce*; ");
  CHECK(calls_of(all.named("copy").all_reduce(x)) == "allreduce; ");
  CHECK(calls_of(all.all_reduce(at::ones({4096}))) == "allreduce*; ");
  // NCCL's grouping of calls is by thread.
  CHECK(calls_of(all.exchange({{x, 2}}, {{x, 0}})) == "start*; recv 0*; send 2*; end*; ");
  CHECK(calls_of(all.exchange({{x, 2}}, {{x, 0}})) == "start; recv 0; send 2; end; ");
  CHECK(calls_of(all.exchange({}, {{x, 2}})) == "start*; recv 2*; end*; ");

  log->during = [](const std::string& /*name*/) { throw Error("refused"); };
  CHECK_THROWS_WITH(all.exchange({{x, 3}}, {}),
                    "exchange failed on rank 1 of the world group: refused");
}

TEST_CASE("a stall is put down to the oldest operation that the GPU has not finished", "[dist]") {
  const auto log = std::make_shared<FakeLog>();
  train::Watch watch(dist::Job{});
  const auto all = fake_world({.size = 2}, log, [&](dist::Operation& operation) {
                     watch.note(operation);
                   }).all();
  CHECK(watch.position() == "after it joined");
  all.named("tensor").all_reduce(at::ones({1})).wait();
  all.named("ring").exchange({{at::ones({1}), 1}}, {}).wait();
  all.named("data").all_reduce(at::ones({1})).wait();
  all.named("shard").all_reduce(at::ones({1})).wait();
  for (const auto& [finished, position] : {std::pair{2, "during all_reduce in the tensor group"},
                                           {0, "during exchange in the ring group"},
                                           {1, "during all_reduce in the shard group"},
                                           {3, "after all_reduce in the shard group"}}) {
    log->results.at(finished)->markCompleted();
    CHECK(watch.position() == position);
  }
}

TEST_CASE("real NCCL reports the end of a collective and of an exchange", "[dist][gpu]") {
  if (!device().is_cuda()) {
    SKIP("needs VITPAR_TEST_DEVICE=cuda");
  }
  const auto ended = std::make_shared<std::counting_semaphore<>>(0);
  const auto both_end = [&](const dist::World& world) {
    const auto observer = [&](dist::Operation& operation) {
      operation.on_done.emplace_back([ended] { ended->release(); });
    };
    const auto all = world.observed(observer).all();
    all.barrier();
    all.exchange({{noise("sent", {4}), 0}}, {{noise("received", {4}), 0}}).wait();
    return ended->try_acquire_for(std::chrono::minutes(1)) &&
           ended->try_acquire_for(std::chrono::minutes(1));
  };
  CHECK(on_ranks(1, both_end, {.transport = dist::Transport::nccl}) == std::vector{true});
}

}  // namespace vitpar::test
