#include "vitpar/train/trainer.h"

#include "process/machine.h"
#include "support/check.h"
#include "support/models.h"
#include "support/run.h"
#include "vitpar/config/command.h"
#include "vitpar/estimate/estimate.h"

namespace vitpar::test {

TEST_CASE("one all-reduce gives the norm, the peak memory and the wish to stop", "[zero]") {
  const auto settings = config::parse(Program::gpt, words(kGpt2 + " --train-iters 3")).settings;
  for (const auto& [first, second, operations] : on_ranks(3, [&](const dist::World& world) {
         std::vector<dist::Operation> issued;
         BuiltInTrainer trainer(settings, world.observed([&](const dist::Operation& operation) {
           issued.push_back(operation);
         }));
         const auto going_on = trainer.step();
         issued.clear();
         const auto stopping = trainer.step(/*wants_to_stop=*/world.rank() == 1);
         return std::tuple(going_on, stopping, issued);
       })) {
    CHECK((!first.stop && second.stop));
    CHECK((first.peak_memory_bytes > 0 && second.peak_memory_bytes > 0));
    REQUIRE(operations.size() == 2);
    CHECK(operations[0].group == "gradient");
    // The loss, the norm and the count, then each rank's memory, the wishes to stop and to save,
    // and the three flags of the gradients.
    CHECK((operations[1].group == "world" && operations[1].bytes == int64_t{8} * (3 + 3 + 2 + 3)));
  }
}

TEST_CASE("the estimate counts Muon's state and its matrices", "[zero]") {
  const auto settings =
      config::parse(Program::gpt, words(kLlama + " --train-iters 9 --optimizer muon")).settings;
  BuiltInTrainer trainer(settings, alone());
  double state = 0;
  for (const optim::Part& part : trainer.optimizer().parts()) {
    state += static_cast<double>(part.state.size() * part.weights.nbytes());
  }
  const train::Estimate needs = trainer.estimate();
  const double padding = 2 * 2 * sizeof(float) * (128 - 67) * 32;  // of both tables
  CHECK_THAT(needs.memory[0].optimizer, WithinRel(state + padding, 1e-12));
  CHECK(needs.matrix_work.matrices == 14);
  // In each layer: Q and the output, the oblong K and V, and the MLP's three.
  const double flops = 2 * (2 * 30 * 32 * 32 * 32 + 2 * 44 * 16 * 16 * 16 +
                            3 * (20 * 32 * 32 * 41 + 10 * 32 * 32 * 32));
  CHECK(needs.matrix_work.flops == flops);
}

TEST_CASE("the estimate of ZeRO 2's memory follows the size of the buckets", "[zero]") {
  const auto gradients = [](const std::string& flags) {
    const auto settings =
        config::parse(Program::gpt,
                      words("--mock-data --vocab-size 128 --seq-length 8 --num-layers 8"
                            " --hidden-size 1024 --num-attention-heads 8 --micro-batch-size 1"
                            " --train-iters 1 --lr 1e-3 --zero-stage 2 " +
                            flags))
            .settings;
    train::Setup setup;
    setup.settings = settings;
    setup.start.resolved = config::derive(settings, 4);
    const auto run = train::run_options(settings, setup.start.resolved);
    return train::estimate(train::inventory_of(tasks::gpt_recipe("GPT"), setup), run,
                           {.backend = settings.distributed_backend.value_or(
                                train::runs_on_cuda(settings) ? "nccl" : "gloo")})
        .most_memory()
        .gradients;
  };
  // Three buckets of fp32.
  const double on_cpu = gradients("--device cpu");
  CHECK(gradients("--device cuda") - on_cpu == 12.0 * (40'000'000 - 4'194'304));
  CHECK(gradients("--device cuda --distributed-backend gloo") == on_cpu);
  CHECK(gradients("--device cuda --ddp-bucket-size 4194304") == on_cpu);
}

}  // namespace vitpar::test
