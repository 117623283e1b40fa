#include "vitpar/schedule/vocabulary.h"

#include "cases.h"
#include "vitpar/schedule/validate.h"

namespace vitpar::schedule {
namespace {

constexpr std::array kVariants{Vocabulary::two_barriers, Vocabulary::one_barrier,
                               Vocabulary::interlaced};

// The most passes of one kind that a rank has run and not yet followed by one of the other.
int most_ahead(const std::vector<Pass>& passes, PassKind opens, PassKind closes) {
  int ahead = 0;
  int most = 0;
  for (const Pass& pass : passes) {
    ahead += pass.kind == opens && (pass.stage == 0 || is_vocabulary(opens)) ? 1 : 0;
    ahead -= pass.kind == closes && (pass.stage == 0 || is_vocabulary(closes)) ? 1 : 0;
    most = std::max(most, ahead);
  }
  return most;
}

}  // namespace

TEST_CASE("vocabulary passes fit every kind, within the raised limit", "[schedule]") {
  const Kind kind = GENERATE(from_range(all_kinds));
  const Vocabulary variant = GENERATE(from_range(kVariants));
  for (int ranks = 1; ranks <= 7; ++ranks) {
    for (const int microbatches : {1, 2, 3, 5, 8, 19}) {
      CAPTURE(name_of(kind), variant, ranks, microbatches);
      Request request = random_request(kind, ranks, microbatches);
      const Schedule plain = generate(kind, request);
      const double peak = peak_of(simulate(plain, request.costs));
      request.vocabulary = variant;
      const Schedule schedule = generate(kind, request);
      validate(schedule, request.costs, peak + vocabulary_memory(kind, request));
      validate(schedule, place_transfers(schedule, request.costs));
      REQUIRE(schedule.has(PassKind::combine) == (variant == Vocabulary::one_barrier));
      REQUIRE(most_ahead(schedule.passes[0], PassKind::embed, PassKind::forward) <= 2);
      for (const auto& passes : schedule.passes) {
        REQUIRE(most_ahead(passes, PassKind::softmax, PassKind::table) == 1);
        for (size_t i = 0; variant == Vocabulary::interlaced && i < passes.size(); ++i) {
          REQUIRE((passes[i].kind != PassKind::softmax || passes[i + 1].kind == PassKind::table));
        }
      }

      const Schedule evaluation =
          with_vocabulary(forward_only(schedule.rank_of_stage, microbatches), variant);
      REQUIRE((evaluation.has(PassKind::softmax) && !evaluation.has(PassKind::table)));
      validate(evaluation, place_transfers(evaluation));
    }
  }
}

TEST_CASE("under 1F1B each barrier costs one microbatch of activations", "[schedule]") {
  for (int ranks = 2; ranks <= 16; ++ranks) {
    CAPTURE(ranks);
    Request request = random_request(Kind::one_f_one_b, ranks, 64);
    const auto held = [&](Vocabulary variant) {
      request.vocabulary = variant;
      return peak_of(simulate(generate(Kind::one_f_one_b, request)));
    };
    CHECK(held(Vocabulary::one_barrier) == ranks + 1);
    CHECK(held(Vocabulary::two_barriers) == ranks + 2);
    CHECK(held(Vocabulary::interlaced) == std::floor(1.5 * ranks));
  }
}

TEST_CASE("vocabulary passes that are broken on purpose are rejected", "[schedule]") {
  const Schedule good = generate(
      Kind::one_f_one_b, {.ranks = 2, .microbatches = 2, .vocabulary = Vocabulary::one_barrier});
  const auto check_schedule = [&](const char* message, PassKind kind, bool to_front) {
    Schedule schedule = good;
    auto& passes = schedule.passes[0];
    const Pass pass{kind, 0, to_front ? 0 : 1};
    std::erase(passes, pass);
    if (to_front) {
      passes.insert(passes.begin(), pass);
    }
    CHECK_THAT(complaint([&] { validate(schedule); }), ContainsSubstring(message));
  };
  check_schedule("never runs T of rank 0, microbatch 1", PassKind::table, false);
  check_schedule("cannot run S of rank 0, microbatch 0 before F of stage 1", PassKind::softmax,
                 true);
  check_schedule("cannot run F of stage 0, microbatch 0 before E", PassKind::forward, true);
  CHECK_THROWS_AS(with_vocabulary(good, Vocabulary::one_barrier), InputError);

  const auto check_program = [&](const char* message, const Collective& collective,
                                 const auto& place) {
    Program program = place_transfers(good);
    auto& own = program[1];
    std::erase_if(own, [&](const Instruction& instruction) {
      const auto* posted = std::get_if<Collective>(&instruction);
      return posted != nullptr && *posted == collective;
    });
    place(own, collective);
    CHECK_THAT(complaint([&] { validate(good, program); }), ContainsSubstring(message));
  };
  const auto to_front = [](auto& own, const Collective& c) { own.insert(own.begin(), c); };
  const auto to_back = [](auto& own, const Collective& c) { own.emplace_back(c); };
  check_program("is missing", {Shared::hidden, 1}, [](auto&, auto&) {});
  check_program("comes before its data", {Shared::statistics, 0}, to_front);
  check_program("comes after its use", {Shared::statistics, 0}, to_back);
  check_program("no part of", {Shared::statistics, 2}, to_back);
  check_program("deadlocks", {Shared::embedding_gradient, 0}, to_front);
}

}  // namespace vitpar::schedule
