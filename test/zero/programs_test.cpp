#include "support/check.h"
#include "support/models.h"
#include "support/process.h"
#include "support/run.h"

namespace vitpar::test {
namespace {

std::vector<std::string> gpt_command(const std::string& flags) {
  auto command = words(kGpt2 + " --device cpu --train-iters 3 --nproc 2 " + flags);
  command.insert(command.begin(), program("pretrain_gpt"));
  return command;
}

}  // namespace

TEST_CASE("the log and the metrics tell of a skipped update", "[zero]") {
  Process run(
      gpt_command("--fp16 --initial-loss-scale 1e12 --zero-stage 3 --metrics-file metrics.jsonl"));
  REQUIRE(run.wait() == 1);
  CHECK_THAT(run.errors(), ContainsSubstring("all 3 iterations were skipped"));
  CHECK_THAT(run.output(), ContainsSubstring("in fp16") && ContainsSubstring("ZeRO 3 over 2") &&
                               ContainsSubstring("iteration 2 overflowed at the loss scale 1e+12 "
                                                 "and was skipped; the scale is now 5e+11"));
  CHECK(run.metrics().at(0).at("skipped") == true);
}

TEST_CASE("--verify-layout exits 0 within the promise, and 1 beyond it", "[zero]") {
  Process sound(gpt_command("--verify-layout 3 --zero-stage 3"));
  // At this rate, training amplifies the last bit within a few dozen steps.
  Process chaotic(
      gpt_command("--verify-layout 80 --train-iters 80 --lr 3 --lr-decay-style constant "
                  "--tensor-model-parallel-size 2"));
  CHECK(sound.wait() == 0);
  CHECK_THAT(sound.output(), ContainsSubstring("last weights") && !ContainsSubstring("BEYOND"));
  CHECK(chaotic.wait() == 1);
  CHECK_THAT(chaotic.output(), ContainsSubstring("BEYOND"));
}

}  // namespace vitpar::test
