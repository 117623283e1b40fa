#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <future>
#include <map>
#include <numeric>

#include "support/check.h"
#include "vitpar/dist/mesh.h"

namespace vitpar::test {
namespace {

// Runs every operation and returns the names of those with a wrong result. `strided` passes tensors
// that must be staged.
std::string wrong_operations(const dist::Group& group, at::ScalarType type, bool strided) {
  const int size = group.size();
  const int rank = group.rank();
  const auto options = at::TensorOptions(type).device(group.device());
  const auto given = [&](const at::Tensor& values) {
    return strided ? at::stack({values, values}, -1).select(-1, 0) : values.clone();
  };
  const auto of = [&](int owner, int64_t count) { return at::arange(count, options) + 10 * owner; };
  const auto joined = [&](const std::function<at::Tensor(int)>& part) {
    Tensors parts;
    for (int peer = 0; peer < size; ++peer) {
      parts.push_back(part(peer));
    }
    return at::cat(parts);
  };
  std::string wrong;
  const auto expect = [&](const char* name, const at::Tensor& actual, const at::Tensor& expected) {
    wrong += at::equal(actual, expected) ? "" : concat(name, " ");
  };
  const auto everyone =
      joined([&](int peer) { return of(peer, 2 * int64_t{size}); }).view({size, -1});

  auto out = given(everyone[rank]);
  group.all_reduce(out).wait();
  expect("sum", out, everyone.sum(0));
  out = given(everyone[rank]);
  group.all_reduce(out, dist::Reduce::max).wait();
  expect("max", out, everyone[size - 1]);
  out = given(everyone[rank]);
  group.broadcast(out, size - 1).wait();
  expect("broadcast", out, everyone[size - 1]);
  out = given(at::zeros_like(everyone));
  group.all_gather(out, given(everyone[rank])).wait();
  expect("all_gather", out, everyone);
  out = given(at::zeros({2}, options));
  group.reduce_scatter(out, given(everyone[rank])).wait();
  expect("reduce_scatter", out, everyone.sum(0).view({size, 2})[rank]);

  // Rank a sends rank b (a + 2b + 1) % 3 rows, so some get none.
  const auto message = [&](int from, int to) { return of(from, (from + 2 * to + 1) % 3) + to; };
  std::vector<int64_t> sent;
  std::vector<int64_t> received;
  for (int peer = 0; peer < size; ++peer) {
    sent.push_back(message(rank, peer).size(0));
    received.push_back(message(peer, rank).size(0));
  }
  const auto inbox = joined([&](int peer) { return message(peer, rank); });
  out = given(at::zeros_like(inbox));
  group
      .all_to_all(out, given(joined([&](int peer) { return message(rank, peer); })), received, sent)
      .wait();
  expect("all_to_all", out, inbox);

  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  const auto first = given(at::zeros({3}, options));
  const auto second = given(at::zeros({3}, options));
  group
      .exchange({{given(of(rank, 3)), next}, {given(-of(rank, 3)), next}},
                {{first, previous}, {second, previous}})
      .wait();
  expect("exchange", at::cat({first, second}), at::cat({of(previous, 3), -of(previous, 3)}));
  group.barrier();
  return wrong;
}

// A caller's own back end, on which the only peer always adds 100.
class OwnBackend : public c10d::Backend {
 public:
  OwnBackend() : Backend(1, 2) {}
  // NOLINTNEXTLINE(readability-const-return-type): c10d's signature
  const std::string getBackendName() const override { return "own"; }
  c10::intrusive_ptr<c10d::Work> allreduce(Tensors& tensors,
                                           const c10d::AllreduceOptions& /*options*/) override {
    tensors[0].add_(100);
    return {};
  }
};

}  // namespace

TEST_CASE("every operation gives the right values", "[dist][device]") {
  const int size = GENERATE(1, 2, 3, 4);
  const auto wrong = on_ranks(size, [](const dist::World& world) {
    std::string names;
    for (const auto type : {at::kDouble, at::kFloat, at::kBFloat16}) {
      names +=
          wrong_operations(world.all(), type, false) + wrong_operations(world.all(), type, true);
    }
    return names;
  });
  CHECK(wrong == std::vector<std::string>(size));
}

TEST_CASE("a group with no back end does the same", "[dist][device]") {
  CHECK(alone().all().backend() == "none");
  CHECK(wrong_operations(alone().all(), at::kFloat, true).empty());
}

TEST_CASE("every operation runs through a real NCCL communicator", "[dist][gpu]") {
  if (!device().is_cuda()) {
    SKIP("needs VITPAR_TEST_DEVICE=cuda");
  }
  const auto results = on_ranks(1,
                                [](const dist::World& world) {
                                  return world.all().backend() +
                                         wrong_operations(world.all(), at::kFloat, false) +
                                         wrong_operations(world.all(), at::kBFloat16, true);
                                },
                                {.transport = dist::Transport::nccl});
  CHECK(results[0] == "nccl");
}

TEST_CASE("a caller's own back end serves a one-axis mesh", "[dist]") {
  const dist::World world(dist::Group(c10::make_intrusive<OwnBackend>(), at::kCPU));
  const dist::Mesh mesh(world);
  const auto value = at::ones({1});
  mesh.data().all_reduce(value).wait();
  CHECK(value.item<float>() == 101);
  CHECK(mesh.data().rank() == 1);
  CHECK_THROWS_WITH(mesh.data().broadcast(value, 0),
                    ContainsSubstring("broadcast failed on rank 1 of the data group"));
}

TEST_CASE("wrong arguments are refused before anything is sent", "[dist]") {
  const dist::Group group;
  const auto two = at::zeros({2});
  CHECK_THROWS_AS(group.all_gather(at::zeros({3}), two), InputError);
  CHECK_THROWS_AS(group.reduce_scatter(two.to(at::kDouble), two), InputError);
  CHECK_THROWS_AS(group.all_to_all(two, two, {2}, {1}), InputError);
  CHECK_THROWS_AS(group.broadcast(two, 1), InputError);
  CHECK_THROWS_AS(group.exchange({{two, 0}}, {}), InputError);
  CHECK_THROWS_WITH(dist::World({.size = 2}), ContainsSubstring("needs a store"));
  CHECK_THROWS_WITH(dist::World({}, {.device = at::kCPU, .transport = dist::Transport::nccl}),
                    ContainsSubstring("NCCL"));
}

TEST_CASE("a rank that stalls or fails ends its peers' wait", "[dist]") {
  std::promise<void> gave_up;
  const auto stall = [&](const dist::World& world) {
    if (world.rank() == 1) {
      gave_up.get_future().wait();
      return;
    }
    try {
      world.all().barrier();
    } catch (...) {
      gave_up.set_value();
      throw;
    }
  };
  CHECK_THROWS_WITH(run_ranks(2, stall, {.timeout = std::chrono::seconds(2)}),
                    ContainsSubstring("all_reduce failed on rank 0 of the world group"));

  const auto fail = [](const dist::World& world) {
    require(world.rank() != 2, "the first cause");
    world.all().barrier();
  };
  CHECK_THROWS_WITH(run_ranks(3, fail), "the first cause");
}

TEST_CASE("a mesh's groups are the lines of its grid", "[dist]") {
  using Members = std::map<std::string, std::vector<int64_t>>;
  const auto members = on_ranks(12, [](const dist::World& world) {
    const dist::Mesh mesh(world, {.ring = 3, .tensor = 2});
    Members found;
    for (const auto& [name, group] : {std::pair{"data", mesh.data()},
                                      {"ring", mesh.ring()},
                                      {"ulysses", mesh.ulysses()},
                                      {"tensor", mesh.tensor()},
                                      {"sequence", mesh.sequence()},
                                      {"replicas", mesh.replicas()}}) {
      auto& ranks = found[name];
      ranks.resize(group.size());
      group
          .all_gather(at::from_blob(ranks.data(), {group.size()}, at::kLong),
                      at::full({1}, world.rank(), at::kLong))
          .wait();
    }
    return found;
  });
  CHECK(members[9] == Members{{"data", {3, 9}},
                              {"ring", {7, 9, 11}},
                              {"ulysses", {9}},
                              {"tensor", {8, 9}},
                              {"sequence", {7, 9, 11}},
                              {"replicas", {1, 3, 5, 7, 9, 11}}});
  CHECK_THROWS_WITH(dist::Mesh(alone(), {.tensor = 2}), ContainsSubstring("not a multiple"));
}

}  // namespace vitpar::test
