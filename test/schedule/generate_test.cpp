#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "cases.h"

namespace vitpar::schedule {

TEST_CASE("one stage per rank is not interleaved", "[schedule]") {
  const Request request{.ranks = 4, .microbatches = 8, .chunks = 1};
  CHECK(generate(Kind::interleaved, request) == generate(Kind::one_f_one_b, request));
}

TEST_CASE("where W holds far more than B, the default limit has room for one W", "[schedule]") {
  const Request request = even_request(Kind::zb_1p, 4, 12, {1, 2, 1, 1, 16});
  CHECK(default_memory_limit(Kind::zb_1p, request) == 3 + 16);
  CHECK(default_memory_limit(Kind::zb_2p, request) == 7 + 16);
  CHECK(default_memory_limit(Kind::zb_1p, request, 2) == 1 + 16);
}

TEST_CASE("the bubble rates are those of the zero-bubble paper's Table 5", "[schedule]") {
  struct Row {
    int ranks;
    StageCosts times;
    double link;
    std::array<double, 4> rates;
  };
  const std::array kinds{Kind::one_f_one_b, Kind::zb_h1, Kind::zb_h2, Kind::zb_1p};
  for (const Row& row : {Row{8, {18.522, 18.086, 9.337}, 0.601, {.2431, .1585, .1083, .1585}},
                         Row{8, {29.718, 29.444, 19.927}, 0.527, {.2347, .1323, .0698, .1323}},
                         Row{16, {11.347, 11.248, 8.132}, 0.377, {.2552, .1397, .0672, .1397}},
                         Row{32, {10.419, 10.207, 7.715}, 0.408, {.2646, .1421, .0641, .1421}}}) {
    for (size_t i = 0; i < kinds.size(); ++i) {
      CAPTURE(row.ranks, name_of(kinds[i]));
      const auto request = even_request(kinds[i], row.ranks, 3 * row.ranks, row.times, row.link);
      CHECK_THAT(timeline_of(kinds[i], request).bubble_rate, WithinAbs(row.rates[i], 0.00005));
    }
  }
}

TEST_CASE("bubbles and peaks follow their closed forms", "[schedule]") {
  const int p = GENERATE(1, 2, 3, 4, 7, 8);
  const int m = 4 * p;
  const double f = 10, b = 12, w = 7;
  const auto check = [&](Kind kind, double bubble, double peak, int chunks = 2) {
    CAPTURE(p, name_of(kind), chunks);
    const auto timeline = timeline_of(kind, even_request(kind, p, m, {f, b, w, 1, 0.5}, 0, chunks));
    CHECK_THAT(timeline.span - m * (f + b + w), WithinAbs(bubble, 1e-9));
    CHECK_THAT(peak_of(timeline), WithinAbs(peak, 1e-9));
  };
  check(Kind::gpipe, (p - 1) * (f + b + w), m);
  check(Kind::one_f_one_b, (p - 1) * (f + b + w), p);
  for (const int v : {2, 3}) {
    check(Kind::interleaved, (p - 1) * (f + b + w) / v, p + (p - 1.0) / v, v);
  }
  check(Kind::zb_h1, (p - 1) * (f + b - w), p);
  check(Kind::zb_h2, (p - 1) * (f + b - 2 * w), 2 * p - 1);
  check(Kind::zb_1p, (p - 1) * (f + b - w), p);
}

TEST_CASE("interleaving keeps its small bubble for any count above the ranks", "[schedule]") {
  for (int m = 4; m <= 13; ++m) {
    CAPTURE(m);
    const auto request = even_request(Kind::interleaved, 4, m);
    CHECK(timeline_of(Kind::interleaved, request).makespan == 3 * m + 4.5);
  }
}

TEST_CASE("V-Half and V-Min idle and hold as much as their authors'", "[schedule]") {
  for (const auto& [p, half, min] :
       {std::array{3, 5, 5}, std::array{4, 5, 11}, std::array{6, 11, 17}, std::array{8, 17, 27}}) {
    const auto check = [](Kind kind, int ranks, int idle, int peak) {
      CAPTURE(name_of(kind), ranks);
      const auto timeline = timeline_of(kind, {.ranks = ranks, .microbatches = 4 * ranks});
      CHECK(timeline.makespan == 24 * ranks + idle);
      CHECK(peak_of(timeline) == 2 * peak);
    };
    check(Kind::v_half, p, half, (p + 2) / 2);
    check(Kind::v_min, p, min, (p + 4) / 3);
  }
}

TEST_CASE("the planner leaves no bubble when the passes are equal", "[schedule]") {
  for (const auto& [kind, span, makespan] :
       {std::tuple{Kind::zb_1p, 55.0, 55.0}, std::tuple{Kind::zb_2p, 48.0, 55.0},
        std::tuple{Kind::zb_v, 48.0, 51.5}}) {
    CAPTURE(name_of(kind));
    const auto timeline = timeline_of(kind, even_request(kind, 8, 16));
    CHECK(timeline.makespan == makespan);
    CHECK(timeline.span == span);
  }
}

TEST_CASE("the planner uses uneven costs, and repeats itself", "[schedule]") {
  const Kind kind = GENERATE(Kind::zb_2p, Kind::zb_v);
  Request request = even_request(kind, 4, 12, {1, 1.2, 0.8}, 0.1);
  const Schedule for_even_costs = generate(kind, request);
  for (size_t stage = 0; stage < request.costs.stages.size(); stage += 2) {
    StageCosts& costs = request.costs.stages[stage];
    costs.forward += std::exchange(costs.weight, 0);
  }
  const Schedule schedule = generate(kind, request);
  CHECK(simulate(schedule, request.costs).makespan <
        simulate(for_even_costs, request.costs).makespan);
  CHECK(schedule == generate(kind, request));
}

TEST_CASE("the planner works with any limit that holds one microbatch", "[schedule]") {
  const Kind kind = GENERATE(Kind::zb_1p, Kind::zb_2p, Kind::zb_v);
  Request request = even_request(kind, 4, 9, {1, 1, 1, 2, 2}, 0.1);
  double previous = INFINITY;
  for (const double limit : {2.0, 4.0, 6.0, 8.0, 16.0, double{INFINITY}}) {
    CAPTURE(name_of(kind), limit);
    request.memory_limit = limit;
    const auto timeline = timeline_of(kind, request);
    CHECK(peak_of(timeline) <= limit);
    CHECK(timeline.makespan <= previous + 1e-9);
    previous = timeline.makespan;
  }
  request.memory_limit = 1.5;
  CHECK(complaint([&] { generate(kind, request); }) ==
        "a memory limit of 1.5 cannot hold one microbatch, which needs 2");
}

TEST_CASE("the default memory limit is the peak of 1F1B", "[schedule]") {
  const auto holding = [](double for_backward, double for_weight) {
    return StageCosts{.held_for_backward = for_backward, .held_for_weight = for_weight};
  };
  Request request{.ranks = 3, .microbatches = 6};
  request.costs.stages = {holding(1, 1), holding(4, 2), holding(5, 7)};
  CHECK(default_memory_limit(Kind::zb_1p, request) == 8);
  CHECK(peak_of(timeline_of(Kind::one_f_one_b, request)) == 8);
  CHECK(default_memory_limit(Kind::zb_2p, request) == 16);
  request.ranks = 2;
  request.costs.stages.push_back(holding(2, 1));
  CHECK(default_memory_limit(Kind::zb_v, request) == (4 + 5) + (4 + 7));
}

TEST_CASE("forward-only schedules keep the ranks busy with few microbatches", "[schedule]") {
  const Kind kind = GENERATE(Kind::one_f_one_b, Kind::interleaved, Kind::zb_v);
  const Schedule schedule = forward_only(placement(kind, 4), 40);
  const int chunks = schedule.stages() / 4;
  const auto timeline = simulate(schedule);
  CHECK(timeline.makespan <= 40 * chunks + schedule.stages());
  CHECK(peak_of(timeline) == 0);
  for (const auto& passes : schedule.passes) {
    int newest = 0;
    for (const Pass& pass : passes) {
      newest = std::max(newest, pass.microbatch);
      CHECK(newest - pass.microbatch < 4);
    }
  }
}

TEST_CASE("kinds have names and placements", "[schedule]") {
  for (const Kind kind : all_kinds) {
    CHECK(kind_named(name_of(kind)) == kind);
  }
  CHECK_THAT(complaint([] { kind_named("zbv"); }),
             ContainsSubstring("'zbv'") && ContainsSubstring("zb-v"));
  CHECK(placement(Kind::zb_h1, 3) == std::vector{0, 1, 2});
  CHECK(placement(Kind::interleaved, 2, 3) == std::vector{0, 1, 0, 1, 0, 1});
  CHECK(placement(Kind::v_min, 3) == std::vector{0, 1, 2, 2, 1, 0});
}

TEST_CASE("unusable requests are refused", "[schedule]") {
  const auto refusal = [](const Request& request) {
    return complaint([&] { generate(Kind::zb_v, request); });
  };
  CHECK_THAT(refusal({.ranks = 0}), ContainsSubstring("at least one rank"));
  CHECK_THAT(refusal({.microbatches = -1}), ContainsSubstring("-1"));
  CHECK_THAT(refusal({.ranks = 64, .microbatches = 1 << 30}), ContainsSubstring("too large"));
  CHECK_THAT(refusal({.costs = {{StageCosts{}}}}), ContainsSubstring("costs for 1 stages"));
  CHECK_THAT(refusal({.costs = {{{}, {.weight = NAN}}}}), ContainsSubstring("stage 1"));
  CHECK_THAT(refusal({.costs = {.link = -1}}), ContainsSubstring("latency"));
  CHECK_THAT(refusal({.effort = -1}), ContainsSubstring("effort"));
}

}  // namespace vitpar::schedule
