#include "vitpar/schedule/validate.h"

#include <utility>

#include "cases.h"

namespace vitpar::schedule {
namespace {

Pass forward_pass(int stage, int microbatch) { return {PassKind::forward, stage, microbatch}; }
Pass full_pass(int stage, int microbatch) { return {PassKind::full_backward, stage, microbatch}; }

}  // namespace

TEST_CASE("the simulator adds latency between ranks only", "[schedule]") {
  const Schedule schedule{
      1,
      {0, 1, 1},
      {{forward_pass(0, 0), full_pass(0, 0)},
       {forward_pass(1, 0), forward_pass(2, 0), full_pass(2, 0), full_pass(1, 0)}}};
  const Timeline timeline = simulate(schedule, {{{1, 2, 3, 5, 9}, {}, {}}, 0.5});
  CHECK(timeline.passes[1][0].start == 1.5);
  CHECK(timeline.passes[1][1].start == 2.5);
  CHECK(timeline.passes[0][1].start == 8);
  CHECK(timeline.makespan == 13);
  CHECK(timeline.span == 13);
  CHECK_THAT(timeline.idle_share, WithinAbs(7.0 / 13, 1e-12));
  CHECK(timeline.peak_memory == std::vector{5.0, 2.0});
}

TEST_CASE("schedules that are broken on purpose are rejected", "[schedule]") {
  // Rank 0: F0 F1 B0 W0 B1 W1. Rank 1: F0 B0 F1 B1 W0 W1.
  const Schedule good = generate(Kind::zb_h1, {.ranks = 2, .microbatches = 2});
  const auto check = [&](const char* message, const auto& damage) {
    Schedule schedule = good;
    damage(schedule, schedule.passes[0], schedule.passes[1]);
    CHECK_THAT(complaint([&] { validate(schedule); }), ContainsSubstring(message));
  };
  check("rank 1 never runs W of stage 1, microbatch 1",
        [](auto&, auto&, auto& b) { b.pop_back(); });
  check("F of stage 0, microbatch 0 twice", [](auto&, auto& a, auto&) { a.push_back(a[0]); });
  check("microbatch order", [](auto&, auto&, auto& b) { std::swap(b[4], b[5]); });
  check("that stage is on rank 1", [](auto&, auto& a, auto& b) { std::swap(a[0], b[0]); });
  check("there are 2 stages", [](auto&, auto& a, auto&) { a[0].stage = 2; });
  check("and 2 microbatches", [](auto&, auto& a, auto&) { a[0].microbatch = -1; });
  check("all its backward passes or none", [](auto&, auto& a, auto&) { a[4] = full_pass(0, 1); });
  check("stage 1 is on rank 2", [](auto& s, auto&, auto&) { s.rank_of_stage[1] = 2; });
  check("at least one", [](auto& s, auto&, auto&) { s = {}; });
  check("cannot run W of stage 0, microbatch 0 before B of stage 0",
        [](auto&, auto& a, auto&) { std::swap(a[2], a[3]); });
  check("deadlocks", [](auto&, auto&, auto& b) { std::swap(b[0], b[1]); });
  // Each rank's order is sound alone.
  check("deadlocks", [](auto&, auto& a, auto& b) {
    std::swap(a[1], a[2]);
    std::swap(b[1], b[2]);
  });

  validate(good, {}, 2);
  CHECK_THAT(complaint([&] { validate(good, {}, 1.9); }), ContainsSubstring("rank 0 holds 2"));
  const Costs heavy_weights{{{}, {.held_for_weight = 3}}};
  CHECK_THAT(complaint([&] { validate(good, heavy_weights, 5); }),
             ContainsSubstring("rank 1 holds 6"));
}

TEST_CASE("programs that are broken on purpose are rejected", "[schedule]") {
  const Schedule schedule = generate(Kind::one_f_one_b, {.ranks = 2, .microbatches = 2});
  const auto send_f = [](int i) { return Exchange{.sends = {{false, 1, i, 1}}}; };
  const auto receive_f = [](int i) { return Exchange{.receives = {{false, 1, i, 0}}}; };
  const auto send_b = [](int i) { return Exchange{.sends = {{true, 0, i, 0}}}; };
  const auto receive_b = [](int i) { return Exchange{.receives = {{true, 0, i, 1}}}; };
  const Program good{{forward_pass(0, 0), send_f(0), forward_pass(0, 1), send_f(1), receive_b(0),
                      full_pass(0, 0), receive_b(1), full_pass(0, 1)},
                     {receive_f(0), forward_pass(1, 0), receive_f(1), full_pass(1, 0), send_b(0),
                      forward_pass(1, 1), full_pass(1, 1), send_b(1)}};
  const auto check = [&](const char* message, const auto& damage) {
    Program program = good;
    damage(program[0], program[1]);
    CHECK_THAT(complaint([&] { validate(schedule, program); }), ContainsSubstring(message));
  };
  check("no complaint", [](auto&, auto&) {});
  check("rank 0 differs from the schedule at pass 3", [](auto& a, auto&) { a.pop_back(); });
  check("on rank 1, the send of the gradient for stage 0, microbatch 1 to rank 0 is missing",
        [](auto&, auto& b) { b.pop_back(); });
  check("comes twice", [&](auto& a, auto&) { a.emplace_back(send_f(0)); });
  check("no part of", [](auto& a, auto&) { std::get<Exchange>(a[1]).sends[0].peer = 7; });
  check("comes before F of stage 0", [](auto& a, auto&) { std::swap(a[0], a[1]); });
  check("comes after F of stage 1", [](auto&, auto& b) { std::swap(b[0], b[1]); });
  check("by order alone", [&](auto&, auto& b) {
    b.erase(b.begin() + 2);
    b.insert(b.begin(), receive_f(1));
  });
  // Both ranks send first, which Gloo forgives. In one exchange that is sound.
  const auto receive_late = [](auto& b) {
    std::rotate(b.begin() + 2, b.begin() + 3, b.begin() + 5);
  };
  check("deadlocks", [&](auto&, auto& b) { receive_late(b); });
  check("no complaint", [&](auto&, auto& b) {
    receive_late(b);
    b[3] = Exchange{send_b(0).sends, receive_f(1).receives};
    b.erase(b.begin() + 4);
  });
  CHECK_THAT(complaint([&] { validate(schedule, Program(1)); }), ContainsSubstring("1 ranks"));
}

TEST_CASE("stages on one rank need no transfer", "[schedule]") {
  const Schedule schedule = generate(Kind::zb_v, {.ranks = 1, .microbatches = 3});
  CHECK(place_transfers(schedule)[0].size() == schedule.passes[0].size());
}

}  // namespace vitpar::schedule
