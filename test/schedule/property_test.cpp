#include "cases.h"
#include "vitpar/schedule/validate.h"

namespace vitpar::schedule {

TEST_CASE("every kind is valid for 1 to 16 ranks and 1 to 64 microbatches", "[schedule]") {
  const Kind kind = GENERATE(from_range(all_kinds));
  for (int ranks = 1; ranks <= 16; ++ranks) {
    for (int microbatches = 1; microbatches <= 64; ++microbatches) {
      CAPTURE(name_of(kind), ranks, microbatches);
      const Request request = random_request(kind, ranks, microbatches);
      const Schedule schedule = generate(kind, request);
      REQUIRE(schedule.microbatches == microbatches);
      REQUIRE(schedule.rank_of_stage == placement(kind, ranks, request.chunks));
      REQUIRE(schedule.passes[0].back().kind != PassKind::forward);
      validate(schedule, request.costs, request.memory_limit);
      if (microbatches <= 4 || (ranks + microbatches) % 11 == 0) {
        validate(schedule, place_transfers(schedule, request.costs));
        const Schedule evaluation = forward_only(schedule.rank_of_stage, microbatches);
        validate(evaluation, place_transfers(evaluation, request.costs));
      }
    }
  }
}

TEST_CASE("a plan is never slower than 1F1B in its memory", "[schedule]") {
  for (int ranks = 1; ranks <= 6; ++ranks) {
    for (int microbatches = 1; microbatches <= 16; ++microbatches) {
      CAPTURE(ranks, microbatches);
      Request request = random_request(Kind::zb_1p, ranks, microbatches);
      request.memory_limit.reset();
      request.effort = 1;
      CHECK(timeline_of(Kind::zb_1p, request).makespan <=
            timeline_of(Kind::one_f_one_b, request).makespan + 1e-9);
    }
  }
}

TEST_CASE("sends follow their pass, and receives precede the pass under way", "[schedule]") {
  const Kind kind = GENERATE(from_range(all_kinds));
  CAPTURE(name_of(kind));
  const Request request = random_request(kind, 4, 7);
  const Schedule schedule = generate(kind, request);
  const Timeline timeline = simulate(schedule, request.costs);
  const Program program = place_transfers(schedule, request.costs);
  const auto makes = [](const Pass& pass, const Transfer& transfer) {
    return pass.microbatch == transfer.microbatch && pass.kind != PassKind::weight &&
           (pass.kind != PassKind::forward) == transfer.is_gradient &&
           pass.stage == transfer.stage + (transfer.is_gradient ? 1 : -1);
  };
  for (int rank = 0; rank < 4; ++rank) {
    size_t passes = 0;
    for (size_t i = 0; i < program[rank].size(); ++i) {
      const auto* exchange = std::get_if<Exchange>(&program[rank][i]);
      if (exchange == nullptr) {
        ++passes;
        continue;
      }
      for (const Transfer& send : exchange->sends) {
        CHECK(makes(std::get<Pass>(program[rank].at(i - 1)), send));
      }
      for (const Transfer& receive : exchange->receives) {
        const auto& theirs = schedule.passes[receive.peer];
        const auto producer =
            std::ranges::find_if(theirs, [&](const Pass& pass) { return makes(pass, receive); });
        const double leaves = timeline.passes[receive.peer].at(producer - theirs.begin()).end;
        CHECK((passes == 0 || timeline.passes[rank][passes - 1].end <= leaves));
        CHECK(timeline.passes[rank].at(passes).end >= leaves);
      }
    }
  }
}

}  // namespace vitpar::schedule
