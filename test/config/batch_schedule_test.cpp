// Batch-size schedules and the lengths that follow from them, against a loop over the iterations.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "command_line.h"
#include "vitpar/config/resolve.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"

namespace vitpar::config {
namespace {

Resolved resolve_course(const std::string& flags, const Standing& standing = {}, int ranks = 1) {
  const std::string model = "--num-layers 1 --hidden-size 8 --num-attention-heads 1 --lr 1 ";
  return resolve(test::gpt_settings(model + "--seq-length 8 --data-path a " + flags), ranks,
                 standing);
}

}  // namespace

TEST_CASE("random batch schedules take the samples that a plain loop takes", "[config]") {
  const Random random(3, "batches");
  for (uint64_t trial = 0; trial < 300; ++trial) {
    uint64_t draws = 0;
    const auto below = [&](int64_t end) {
      return static_cast<int64_t>(random.bits(trial, draws++) % end);
    };
    std::vector<BatchSchedule::Step> steps{{0, 1 + below(9)}};
    for (int64_t more = below(6); more > 0; --more) {
      steps.push_back({steps.back().sample + below(25), 1 + below(9)});
    }
    const int64_t first = below(4);
    int64_t consumed = first * below(20);
    const BatchSchedule schedule(steps, first, consumed);
    for (int64_t iteration = first; iteration < 40; ++iteration) {
      CAPTURE(trial, iteration);
      int64_t size = 0;
      for (const auto& step : steps) {
        size = consumed >= step.sample ? step.size : size;
      }
      REQUIRE(schedule.batch_of(iteration) == Span{consumed, consumed + size});
      REQUIRE(schedule.iterations_within(consumed + size - 1) == iteration);
      REQUIRE(schedule.iterations_covering(consumed) == iteration);
      REQUIRE(schedule.iterations_covering(consumed + 1) == iteration + 1);
      consumed += size;
    }
  }
}

TEST_CASE("a batch schedule's starts are tokens, in any order and notation", "[config]") {
  for (const char* text : {"0:2 1.6K:4 2m:6", "2M:6,0:2,1600:4", "0:2, 16e2:4, 0.002B:6"}) {
    const Resolved r = resolve_course(concat("--train-iters 9 --step-batch-size-schedule ", text));
    CHECK(r.batches.batch_of(99) == Span{198, 200});
    CHECK(r.batches.batch_of(100) == Span{200, 204});
    CHECK(r.batches.stretches().back().sample == 250'000);
    CHECK(std::tuple(r.global_batch_size, r.micro_batch_size, r.microbatches) ==
          std::tuple(6, 2, 3));
  }
}

TEST_CASE("a length in updates counts the updates of a ramp", "[config]") {
  // The batches are 2, 2, 4, 6, 6 and so on.
  const std::string ramp = "--global-batch-size 6 --rampup-batch-size 2 2 8 ";
  const Resolved r = resolve_course(ramp +
                                    "--train-iters 7 --lr-warmup-iters 3 --lr-decay-iters 5 "
                                    "--lr-decay-style WSD --lr-wsd-decay-iters 3");
  CHECK(std::tuple(r.train_samples, r.lr_warmup_samples, r.lr_decay_samples,
                   r.lr_wsd_decay_samples) == std::tuple(32, 8, 20, 16));
  CHECK(resolve_course(ramp + "--train-samples 19").train_iters == 4);
  CHECK(resolve_course(ramp + "--train-samples 2").train_iters == 1);

  // Only the batches that are still to come must suit the layout.
  CHECK_THROWS_AS(resolve_course(ramp + "--train-iters 7", {2, 4}, 3), InputError);
  CHECK(resolve_course(ramp + "--train-iters 7", {3, 8}, 3).micro_batch_size == 2);
}

TEST_CASE("epochs are rounded up to whole batches, with a note", "[config]") {
  const auto by_epochs = [](const char* epochs, int64_t size) {
    return resolve_course(
        concat("--global-batch-size 3 --lr-warmup-fraction 0.2 --train-epochs ", epochs),
        {.epoch_size = size});
  };
  const Resolved r = by_epochs("2.5", 4);
  CHECK(std::tuple(r.train_iters, r.train_samples, r.lr_decay_samples, r.lr_warmup_samples) ==
        std::tuple(4, 12, 10, 2));
  REQUIRE(r.notes.size() == 1);
  CHECK_THAT(r.notes[0], Catch::Matchers::ContainsSubstring("filled up with the next 2"));
  CHECK(by_epochs("0.07", 300).train_iters == 7);  // the product is a little above 21
  CHECK(by_epochs("0.07", 300).notes.empty());
  CHECK(by_epochs("1e-9", 1).train_iters == 1);
}

}  // namespace vitpar::config
