#include "late_backend.h"
#include "support/check.h"
#include "support/models.h"
#include "support/run.h"
#include "vitpar/config/command.h"
#include "vitpar/train/trainer.h"

namespace vitpar::test {

TEST_CASE("the models read no weight before its gather has ended", "[zero]") {
  const Model model = GENERATE(from_range(kModels));
  const bool overlap = GENERATE(false, true);
  CAPTURE(model.flags, overlap);
  const auto train = [&](const dist::World& world, const std::string& layout) {
    int travelling = 0;
    const auto count_gathers = [&](dist::Operation& operation) {
      if (operation.name == "all_gather") {
        ++travelling;
        operation.on_wait.emplace_back([&](bool ends) { travelling -= ends ? 1 : 0; });
      }
    };
    const auto flags = model.flags + " --train-iters 3 --fp64 --deterministic-mode " + layout;
    BuiltInTrainer trainer(config::parse(model.program, words(flags)).settings,
                           world.observed(count_gathers), {.overlap_weight_gather = overlap});
    const std::vector losses{trainer.step().loss, trainer.step().loss, trainer.step().loss};
    const int after_step = travelling;
    const double evaluated = trainer.evaluate(data::Split::valid).loss;
    return std::tuple(at::tensor({losses[1], losses[2], evaluated}, at::kDouble), after_step,
                      travelling);
  };
  const auto expected = std::get<0>(train(alone(), ""));
  for (const auto& [losses, after_step, at_end] : on_ranks(2, [&](const dist::World& world) {
         return train(late_world(world), "--zero-stage 1 --ddp-bucket-size 1");
       })) {
    CHECK(error(losses, expected) < 1e-10);
    CHECK((after_step > 0) == overlap);
    CHECK(at_end == 0);
  }
}

}  // namespace vitpar::test
