#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "command_line.h"

namespace vitpar::config {
namespace {

Settings tiny_gpt(const std::string& flags) {
  return test::gpt_settings("--preset gpt-tiny --mock-data " + flags);
}

}  // namespace

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a tiny preset and data are a whole command", "[config]") {
  for (const int ranks : {1, 2, 3, 4}) {
    const Resolved r = resolve(tiny_gpt(""), ranks);
    CHECK(r.global_batch_size == 12);
    CHECK(r.micro_batch_size == 12 / ranks);
    CHECK(r.train_iters == 2000);
    CHECK(r.lr_warmup_samples == 100 * 12);
    CHECK(r.notes.empty());
  }
  const Resolved vit = resolve(test::vit_settings("--preset vit-tiny --shapes-data"), 4);
  CHECK(vit.micro_batch_size == 32);
  CHECK(vit.lr_decay_samples == 1400 * 128);
}

TEST_CASE("flags override a preset wherever they stand", "[config]") {
  const Settings s = test::gpt_settings(
      "--weight-decay 0.01 --preset gpt-tiny --disable-bias-linear=false --global-batch-size 8");
  CHECK(s.weight_decay == 0.01);
  CHECK_FALSE(s.disable_bias_linear);
  CHECK(s.disable_bias_norm);
  CHECK(s.global_batch_size == 8);
  CHECK(resolve(tiny_gpt("--micro-batch-size 2"), 2).microbatches == 3);
}

TEST_CASE("a preset gives way to the same setting in another unit", "[config]") {
  const Resolved r = resolve(tiny_gpt("--train-samples 2405"), 1);
  CHECK(r.train_iters == 200);
  CHECK(r.lr_warmup_samples == 1200);
  CHECK(resolve(tiny_gpt("--lr-warmup-fraction 0.5"), 1).lr_warmup_samples == 12000);
  CHECK(resolve(tiny_gpt("--lr-warmup-samples 7"), 1).lr_warmup_samples == 7);
}

TEST_CASE("a preset's warm-up shrinks only when it does not fit", "[config]") {
  CHECK(resolve(tiny_gpt("--train-iters 101"), 1).lr_warmup_samples == 100 * 12);
  CHECK(resolve(tiny_gpt("--train-iters 100"), 1).lr_warmup_samples == 10 * 12);
  CHECK(resolve(tiny_gpt("--train-iters 1"), 1).lr_warmup_samples == 0);
  CHECK(resolve(tiny_gpt("--train-samples 240"), 1).notes ==
        std::vector<std::string>{
            "the preset's warm-up of 100 iterations does not fit this run; it is cut to 2"});
  CHECK_THROWS_AS(resolve(tiny_gpt("--train-iters 20 --lr-warmup-iters 100"), 1), InputError);
}

TEST_CASE("a preset's final rate shrinks only when it is above the peak", "[config]") {
  CHECK(tiny_gpt("--lr 1e-4").min_lr == 1e-4);
  CHECK(tiny_gpt("--lr 1e-5").min_lr == 1e-5 / 10);
  CHECK(resolve(tiny_gpt("--lr 1e-5"), 1).notes ==
        std::vector<std::string>{"the preset's --min-lr is above --lr; it is cut to 1e-06"});
  CHECK_THROWS_AS(resolve(tiny_gpt("--lr 1e-5 --min-lr 1e-4"), 1), InputError);
}

TEST_CASE("a preset's global batch never changes to suit the ranks", "[config]") {
  CHECK_THROWS_WITH(resolve(tiny_gpt(""), 5),
                    ContainsSubstring("--global-batch-size 12 (from the preset)") &&
                        ContainsSubstring("10 and 15"));
}

TEST_CASE("a preset's microbatch and vocabulary give way to the ranks and the tokenizer",
          "[config]") {
  const std::string opt = "--preset opt-125m --mock-data ";
  CHECK(resolve(test::gpt_settings(opt), 1).microbatches == 32);
  CHECK(resolve(test::gpt_settings(opt), 128).micro_batch_size == 2);
  CHECK(resolve(test::gpt_settings(opt + "--global-batch-size 12"), 1).micro_batch_size == 4);
  CHECK(resolve(test::gpt_settings(opt + "--gradient-accumulation-steps 2"), 1).micro_batch_size ==
        128);
  CHECK(test::gpt_settings(opt).vocab_size == 50272);
  CHECK(test::gpt_settings(opt + "--benchmark").vocab_size == 51200);
  CHECK_FALSE(test::gpt_settings(opt + "--tokenizer-type Byte").vocab_size);
}

TEST_CASE("a preset's idle settings are not the user's concern", "[config]") {
  CHECK(resolve(tiny_gpt("--normalization RMSNorm --eval-iters 0"), 1).notes.empty());
}

}  // namespace vitpar::config
