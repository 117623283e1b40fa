#include "vitpar/config/resolve.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <set>

#include "command_line.h"
#include "support/scratch.h"
#include "vitpar/config/values.h"
#include "vitpar/core/random.h"

namespace vitpar::config {
namespace {

const std::string kShape = "--num-layers 2 --hidden-size 48 --num-attention-heads 6 --lr 0.01 ";
const std::string kRun = "--mock-data --micro-batch-size 4 --train-iters 10 ";
const std::string kGpt = kShape + "--seq-length 8 ";

Resolved resolve_gpt(const std::string& flags, int ranks = 1) {
  return resolve(test::gpt_settings(kGpt + kRun + flags), ranks);
}

}  // namespace

using Catch::Matchers::ContainsSubstring;

TEST_CASE("each rule has a case that breaks it and one that just satisfies it", "[config]") {
  struct Case {
    std::string base, broken, mended, message;
    Program program = Program::gpt;
    int ranks = 1;
  };
  const std::string gpt = kGpt + kRun;
  const std::string vit = kShape + kRun;
  const std::string piped = gpt + "--pipeline-model-parallel-size 2 ";
  const std::string sparse = gpt + "--num-experts 4 ";
  const std::string rope = "--position-embedding-type rope";
  const std::string sincos = "--position-embedding-type sincos";
  const std::string mae = vit + "--task mae ";
  const std::string dense = vit + "--task dense --mock-data=false --data-path a.nc ";
  const std::string unbounded = kGpt + "--mock-data --micro-batch-size 4";
  const std::string steps = gpt + "--step-batch-size-schedule ";
  const std::string ramp = gpt + "--global-batch-size 16 --rampup-batch-size ";
  const std::vector<Case> cases{
      {kShape + kRun, "", "--seq-length 1", "missing --seq-length; give it"},
      {unbounded, "", "--train-iters 1", "missing --train-iters or --train-samples"},
      {kGpt + "--mock-data --train-iters 1", "", "--global-batch-size 1",
       "missing --global-batch-size or --micro-batch-size"},
      {gpt + "--mock-data=false", "", "--data-path a", "there is no data"},
      {vit + "--mock-data=false", "", "--shapes-data", "--shapes-data or --mock-data",
       Program::vit},
      {gpt, "--data-path a", "", "--data-path a and --mock-data exclude each other"},
      {gpt + "--activation gelu", "--swiglu", "--swiglu=false", "--activation gelu and --swiglu"},
      {gpt, "--train-samples 40", "", "--train-iters 10 and --train-samples 40 exclude"},
      {gpt + "--lr-warmup-iters 1", "--lr-warmup-fraction 0.1", "", "exclude each other"},
      {gpt + "--lr-decay-iters 5", "--lr-decay-samples 20", "", "exclude each other"},
      {gpt + "--bf16", "--fp64", "", "--bf16 and --fp64 exclude each other"},
      {gpt + "--distributed-backend nccl", "--device cpu", "--device auto", "use gloo"},
      {gpt, "--hidden-size 50", "--hidden-size 54", "the nearest that work are 48 and 54"},
      {gpt, "--num-query-groups 4", "--num-query-groups 3", "those that do are 1, 2, 3, 6"},
      {gpt, "--max-position-embeddings 7", "--max-position-embeddings 8", "below --seq-length 8"},
      {vit, "--position-embedding-type yarn", rope, "which a ViT's patches are not", Program::vit},
      {gpt, sincos, "--position-embedding-type sinusoidal", "needs a ViT's grid"},
      {vit + rope + " --hidden-size 24", "--img-d 4", "", "each of 3 axes, but a head has 4",
       Program::vit},
      {vit + rope, "--kv-channels 5", "--kv-channels 4", "a head has 5 channels", Program::vit},
      {mae + rope, "--decoder-hidden-size 32", "--decoder-hidden-size 64",
       "a head of the decoder has 2", Program::vit},
      {vit + sincos + " --patch-dim 1 2 2 --num-attention-heads 1", "--hidden-size 5",
       "--hidden-size 6", "but has --hidden-size 5; give at least 6", Program::vit},
      {gpt + "--moe-router-topk 3", "", "--num-experts 3",
       "cannot take effect without --num-experts"},
      {sparse, "--moe-router-topk 5", "--moe-router-topk 4", "is more than --num-experts 4"},
      {sparse + "--moe-router-topk 1", "", "--moe-router-pre-softmax",
       "the router would not learn"},
      {sparse + "--moe-router-enable-expert-bias", "", "--moe-router-score-function sigmoid",
       "needs --moe-router-score-function sigmoid"},
      {sparse, "--moe-layer-freq [0,0]", "--moe-layer-freq [0,1]",
       "leaves --num-experts 4 no layer"},
      {sparse, "--moe-layer-freq [1]", "--moe-layer-freq [1]*2", "marks 1 layers, but there are 2"},
      {gpt + "--num-experts 4096", "--num-layers 17", "--num-layers 16", "more than the 65536"},
      {gpt + "--expert-model-parallel-size 2", "", "--num-experts 2", "has no experts to spread",
       Program::gpt, 2},
      {sparse, "--expert-model-parallel-size 3", "--expert-model-parallel-size 2",
       "does not divide --num-experts 4; those that do are 1, 2, 4", Program::gpt, 6},
      {sparse + "--expert-model-parallel-size 2", "--tensor-model-parallel-size 2", "--ring-size 2",
       "use a multiple of 4 ranks in all", Program::gpt, 2},
      {vit + "--axial-rope-base 10", "", rope, "--axial-rope-base 10 cannot take", Program::vit},
      {gpt + "--rotary-base 500", "", rope, "--rotary-base 500 cannot take effect"},
      {gpt, "--rotary-percent 0.5", "--rotary-percent 1",
       "--rotary-percent 0.5 cannot take effect"},
      {gpt + rope, "--rotary-percent 0.1", "--rotary-percent 0.25", "of a head of 8 is 0"},
      {gpt + rope, "--hidden-size 18", "--hidden-size 12", "of a head of 3 is 3"},
      {gpt + "--eod-mask-loss", "", "--eod-id 0", "needs --eod-id"},
      {gpt + "--reset-attention-mask", "", "--eod-id 0", "--reset-attention-mask needs --eod-id"},
      {gpt + "--reset-position-ids", "", "--eod-id 0", "--reset-position-ids needs --eod-id"},
      {gpt + "--ring-size 2", "--context-parallel-size 2", "", "exclude each other", Program::gpt,
       2},
      {gpt + "--ring-size 2", "--ulysses-size 2", "--ulysses-size 3",
       "1 tensor x 2 Ulysses x 2 ring ranks; the nearest that work are 4 and 8", Program::gpt, 6},
      {gpt, "--tensor-model-parallel-size 4", "--tensor-model-parallel-size 6",
       "the 6 attention heads; those that do are 1, 2, 3, 6", Program::gpt, 12},
      {gpt + "--tensor-model-parallel-size 2", "--num-query-groups 3", "--num-query-groups 2",
       "the 3 query groups; those that do are 1, 3", Program::gpt, 2},
      {gpt + "--ring-size 3 --tensor-model-parallel-size 3", "--sequence-parallel",
       "--sequence-parallel --seq-length 9", "needs at least 9 tokens", Program::gpt, 9},
      {gpt, "--pipeline-model-parallel-size 3", "--pipeline-model-parallel-size 4",
       "4 ranks is not a multiple of 3 pipeline x", Program::gpt, 4},
      {piped + "--zero-bubble-v-schedule", "--pipeline-schedule v-min", "--pipeline-schedule zb-v",
       "--zero-bubble-v-schedule means zb-v, not --pipeline-schedule v-min", Program::gpt, 2},
      {piped + "--enable-zero-bubble", "--pipeline-schedule 1f1b", "--pipeline-schedule zb-2p",
       "has no W passes", Program::gpt, 2},
      {piped + "--pipeline-schedule v-half", "--num-layers 1", "--num-layers 2",
       "cannot fill the 4 stages of v-half on 2 pipeline ranks", Program::gpt, 2},
      {piped + "--enable-layer-redistribution", "--final-stage-num-layers 3",
       "--final-stage-num-layers 2", "give at most 2", Program::gpt, 2},
      {gpt, "--zero-bubble-max-pending-backward 2x", "--zero-bubble-max-pending-backward 1",
       "2x must be auto or a whole number"},
      {gpt, "--zero-bubble-pipeline-timers-end-iter 100",
       "--zero-bubble-pipeline-timers-end-iter 101", "leaves no update to time"},
      {gpt + "--zero-stage 1", "--mics-shard-size 4", "--mics-shard-size 3",
       "those that do are 1, 2, 3, 6", Program::gpt, 6},
      {gpt + "--use-distributed-optimizer", "--zero-stage 0", "--zero-stage 2",
       "contradicts --zero-stage 0"},
      {gpt + "--fp16", "--bf16", "", "--bf16 and --fp16 exclude each other"},
      {gpt + "--fp16 --min-loss-scale 8", "--initial-loss-scale 4", "--initial-loss-scale 8",
       "--min-loss-scale 8 is above"},
      {gpt + "--vocab-size 9", "--eod-id 9", "--eod-id 8", "ids are below --vocab-size 9"},
      {gpt, "--split 9,x", "--split 9,1", "--split '9,x'"},
      {gpt, "--split 0,1", "--split 1", "nothing to train on"},
      {vit + "--img-h 7", "--patch-dim 1 2 3 4", "--patch-dim 2 3 4", "has 4 sides", Program::vit},
      {vit + "--patch-dim 2 4", "--img-d 8", "", "but --img-d 8 makes 3 axes", Program::vit},
      {vit + "--task regress --num-targets 3", "--target-std 1 2", "--target-std 1 2 3",
       "2 values for --num-targets 3", Program::vit},
      {vit + "--mask-ratio 0.5", "", "--task mae",
       "--mask-ratio 0.5 cannot take effect with --task classify (the default); give --task mae, "
       "or leave out --mask-ratio",
       Program::vit},
      {vit + "--cutmix-alpha 1", "--task multilabel", "", "give --task classify,", Program::vit},
      {vit + "--label-smoothing 0.1", "--task dense", "--task segment",
       "give --task classify, multilabel or segment", Program::vit},
      {mae, "--pooling cls-mean", "--pooling mean", "whose head reads each patch", Program::vit},
      {dense + "--input-steps 2", "", "--lead-time 1", "without --lead-time", Program::vit},
      {mae + "--variables t2m", "", "--mock-data=false --data-path a.nc", "on generated data",
       Program::vit},
      {dense + "--lead-time 1 --num-channels 6 --input-steps 2", "--data-mean 1 2",
       "--data-mean 1 2 3", "2 values", Program::vit},
      {dense, "--loss ce", "--loss l1", "give --loss mse or l1", Program::vit},
      {vit + "--task segment", "--loss mse", "--loss ce", "ce or ce-dice", Program::vit},
      {vit + "--task segment", "--num-classes 1", "--num-classes 2", "at least 2", Program::vit},
      {dense + "--task segment --target-threshold 0", "--num-classes 3", "--num-classes 2",
       "makes 2 classes", Program::vit},
      {dense + "--held-out y=0:4", "--split 9,1", "", "exclude each other", Program::vit},
      {dense + "--held-out y=0:4", "--lead-time 1", "", "that it has trained on", Program::vit},
      {vit, "--rand-augment 9", "--rand-augment 2 9", "is not N M", Program::vit},
      {mae, "--decoder-hidden-size 40", "--decoder-hidden-size 48", "are 32 and 48", Program::vit},
      {mae + "--tensor-model-parallel-size 3", "",
       "--decoder-num-attention-heads 3 "
       "--decoder-hidden-size 3",
       "does not divide --decoder-num-attention-heads 16", Program::vit, 3},
      {mae + "--pipeline-model-parallel-size 3 --pipeline-schedule zb-v", "--decoder-num-layers 1",
       "--decoder-num-layers 2", "--num-layers 2 with --decoder-num-layers 1 cannot fill the 6",
       Program::vit, 3},
      {vit + "--num-channels 3", "--data-mean 0 0", "--data-mean 0 0 0", "2 values", Program::vit},
      {vit + "--num-channels 3", "--data-std 1 1", "--data-std 1", "2 values", Program::vit},
      {gpt, "--global-batch-size 100", "--global-batch-size 96",
       "--global-batch-size 100 is not a multiple of --micro-batch-size 4 x 8 data-parallel ranks; "
       "the nearest that work are 96 and 128",
       Program::gpt, 8},
      {kGpt + "--mock-data --train-iters 1", "--global-batch-size 2", "--global-batch-size 3",
       "the nearest that works is 3", Program::gpt, 3},
      {gpt, "--micro-batch-size 1073741824", "--micro-batch-size 1073741823",
       "a global batch above", Program::gpt, 2},
      {unbounded, "--train-samples 3", "--train-samples 4", "give at least 4"},
      {gpt, "--min-lr 0.011", "--min-lr 0.01", "--min-lr 0.011 is above --lr 0.01"},
      {gpt, "--lr-warmup-iters 10", "--lr-warmup-iters 9", "does not end before --train-iters 10"},
      {gpt + "--lr-decay-iters 2", "--lr-warmup-samples 8", "--lr-warmup-samples 7",
       "--lr-warmup-samples 8 does not end before --lr-decay-iters 2"},
      {gpt, "--lr-warmup-init 0.011", "--lr-warmup-init 0.01", "is above --lr 0.01"},
      {gpt, "--world-size 2", "--world-size 1", "starts no ranks"},
      {gpt + "--profile", "--profile-step-start 10", "--profile-step-start 9",
       "the run's end at 10"},
      {gpt + "--profile --profile-step-start 3", "--profile-step-end 3", "--profile-step-end 4",
       "no update to trace"},
      {gpt + "--profile --profile-step-start 3", "--profile-ranks 0 1", "--profile-ranks 0",
       "its last is 0"},
      {gpt + "--global-batch-size 24", "--gradient-accumulation-steps 2",
       "--gradient-accumulation-steps 3",
       "24 is not --micro-batch-size 4 x --gradient-accumulation-steps 2 x 2", Program::gpt, 2},
      {kGpt + "--mock-data --train-iters 1 --global-batch-size 6",
       "--gradient-accumulation-steps 4", "--gradient-accumulation-steps 6",
       "the nearest that work are 4 and 8"},
      {gpt, "--global-batch-size 4194308", "--global-batch-size 4194304",
       "raise --micro-batch-size"},
      {gpt, "--valid-data-path a", "--valid-data-path a --train-data-path a --mock-data=false",
       "needs --train-data-path"},
      {dense, "--data-path a.nc .", "--data-path a.nc b.nc", "and . is a folder", Program::vit},
      {gpt + "--tokenizer-model a", "", "--tokenizer-type HFTokenizer", "needs a --tokenizer-type"},
      {gpt + "--save-interval 2", "", "--save a", "saves nothing without --save"},
      {gpt + rope, "--rope-scaling-factor 32", "--rope-scaling-factor 32 --use-rope-scaling",
       "cannot take effect without --use-rope-scaling"},
      {gpt + rope + " --use-rope-scaling", "--rotary-seq-len-interpolation-factor 2", "",
       "both scale rope"},
      {gpt + rope + " --use-rope-scaling", "--rope-low-freq-factor 4", "--rope-low-freq-factor 3",
       "is not below"},
      {gpt, "--window-size 127", "--window-size 127,0", "is unreadable"},
      {steps, "0:4 8", "0:4 8:8", "cannot read '8'"},
      {steps, "0:4 1G:8", "0:4 1b:8", "cannot read '1G:8'"},
      {steps, "0:4 -8:8", "0:4", "cannot read '-8:8'"},
      {steps, "8:4", "0:4", "begin it with 0:SIZE"},
      {steps, "0:4 1K:8 1000:4", "0:4 1K:8 1001:4", "two sizes that start at 1000"},
      {steps, "0:4 8:0", "0:4 8:4", "has the size 0"},
      {steps, "0:4 8:6", "0:4 8:8", "the global batch of 6 in --step-batch-size-schedule 0:4 8:6"},
      {steps + "0:4", "--global-batch-size 4", "", "exclude each other"},
      {ramp, "4 4", "4 4 0", "is not START INCREMENT SAMPLES"},
      {ramp, "20 4 9", "16 4 9", "starts above the global batch of 16"},
      {ramp, "4 8 9", "4 12 9", "give an increment that divides 12"},
      {ramp, "2 2 99", "4 4 99", "give a --micro-batch-size that divides 2"},
      {ramp + "4 4 99 --micro-batch-size 1", "", "--rampup-batch-size 8 8 99",
       "give sizes that are multiples of 8, or use 1, 2, 4 data-parallel ranks", Program::gpt, 8},
      {unbounded + " --train-epochs 2", "", "--mock-data=false --data-path a",
       "cannot count --mock-data"},
      {gpt + "--lr-decay-style WSD", "", "--lr-wsd-decay-fraction 1", "needs the length"},
      {gpt + "--lr-decay-style WSD", "--lr-wsd-decay-iters 11", "--lr-wsd-decay-iters 10",
       "(44 samples against 40)"},
      {gpt + "--sft", "", "--mock-data=false --data-path a", "cannot take --mock-data"},
      {vit + "--predictions-file p", "--task regress", "", "is for --task classify", Program::vit},
      {gpt + "--finetune", "", "--load a", "--finetune needs --load"},
  };
  std::set<std::string_view> broken;
  for (const Case& c : cases) {
    CAPTURE(c.base, c.broken);
    for (const Violation& found :
         check(test::command_of(c.program, c.base + " " + c.broken).settings, c.ranks)) {
      broken.insert(found.rule);
    }
    const auto refusal = [&](const std::string& flags) {
      return test::refusal_of(
          [&] { resolve(test::command_of(c.program, c.base + " " + flags).settings, c.ranks); });
    };
    CHECK_THAT(refusal(c.broken), ContainsSubstring(c.message) && !ContainsSubstring("\n"));
    CHECK_THAT(refusal(c.mended), Catch::Matchers::Equals(""));
  }
  for (const std::string_view rule : rule_names()) {
    CAPTURE(rule);
    CHECK(broken.contains(rule));
  }
}

TEST_CASE("any two of the three batch sizes give the third", "[config]") {
  const std::vector<std::string> sizes{" --global-batch-size 24", " --micro-batch-size 4",
                                       " --gradient-accumulation-steps 3"};
  for (size_t left_out = 0; left_out < 3; ++left_out) {
    const Resolved r =
        resolve(test::gpt_settings(kGpt + "--mock-data --train-iters 1" +
                                   sizes[(left_out + 1) % 3] + sizes[(left_out + 2) % 3]),
                2);
    CHECK(std::tuple(r.global_batch_size, r.micro_batch_size, r.microbatches) ==
          std::tuple(24, 4, 3));
  }
}

TEST_CASE("the published flags name schedules", "[config]") {
  const auto resolved = [](const std::string& flags) {
    return resolve_gpt("--num-layers 12 --pipeline-model-parallel-size 2 " + flags, 2);
  };
  const auto kind = [&](const std::string& flags) { return name_of(resolved(flags).schedule); };
  CHECK(kind("") == "1f1b");
  CHECK(kind("--enable-zero-bubble") == "zb-1p");
  CHECK(kind("--enable-zero-bubble --zero-bubble-v-schedule") == "zb-v");
  CHECK(kind("--zero-bubble-v-schedule --zero-bubble-v-schedule-mem-setup min") == "v-min");
  CHECK(kind("--num-layers-per-virtual-pipeline-stage 2") == "interleaved");
  CHECK(resolved("--num-layers-per-virtual-pipeline-stage 2").stages_per_rank == 3);
  CHECK(resolved("--num-layers-per-virtual-pipeline-stage 4").stages_per_rank == 2);
  CHECK(resolved("--pipeline-schedule zb-h1 --zero-bubble-max-pending-backward 3").notes ==
        std::vector<std::string>{"--zero-bubble-max-pending-backward has no effect under zb-h1"});
  CHECK(name_of(resolve_gpt("--pipeline-schedule zb-v").schedule) == "1f1b");

  using enum schedule::Vocabulary;
  const std::string spread = "--enable-vocab-parallel ";
  CHECK(resolved(spread).vocabulary == one_barrier);
  CHECK(resolved(spread + "--disable-backward-fusion").vocabulary == two_barriers);
  CHECK(resolved(spread + "--disable-backward-fusion --use-interlaced-schedule").vocabulary ==
        interlaced);
  CHECK(resolved("--use-interlaced-schedule").notes ==
        std::vector<std::string>{
            "--use-interlaced-schedule has no effect without --enable-vocab-parallel"});
}

TEST_CASE("broken rules are reported together", "[config]") {
  CHECK_THROWS_WITH(resolve_gpt("--hidden-size 50 --min-lr 1 --global-batch-size 6"),
                    ContainsSubstring("3 problems") && ContainsSubstring("--hidden-size 50") &&
                        ContainsSubstring("--min-lr 1") &&
                        ContainsSubstring("--global-batch-size 6"));
}

TEST_CASE("settings made in code are checked like flags", "[config]") {
  Settings s = test::gpt_settings(kGpt + kRun);
  CHECK_THROWS_AS(resolve(s, 0), InputError);
  SECTION("range") {
    s.num_attention_heads = 0;
    CHECK_THROWS_WITH(resolve(s, 1), "--num-attention-heads 0 must be at least 1");
  }
  SECTION("program") {
    s.pooling = "mean";
    CHECK_THROWS_WITH(resolve(s, 1), "--pooling is not a setting of pretrain_gpt");
  }
  SECTION("rule") {
    s.swiglu = true;
    CHECK_NOTHROW(resolve(s, 1));
    s.activation = "relu";
    CHECK_THROWS_WITH(resolve(s, 1), ContainsSubstring("exclude each other"));
  }
}

TEST_CASE("missing sizes follow from the given ones as in Megatron-LM", "[config]") {
  const Resolved r = resolve_gpt("--hidden-dropout 0.25", 3);
  CHECK(r.data_parallel_size == 3);
  CHECK(r.global_batch_size == 12);
  CHECK(r.microbatches == 1);
  CHECK(r.lr_warmup_samples == 0);
  CHECK(r.lr_decay_samples == 120);
  CHECK(r.ffn_hidden_size == 192);
  CHECK(r.num_query_groups == 6);
  CHECK(r.max_position_embeddings == 8);
  CHECK(r.embedding_dropout == 0.25);
  CHECK(r.notes.empty());

  CHECK(resolve_gpt("--global-batch-size 24", 2).microbatches == 3);
  CHECK(resolve_gpt("--embedding-dropout 0").embedding_dropout == 0);
  CHECK(resolve_gpt("--swiglu --hidden-size 4096 --num-attention-heads 32").ffn_hidden_size ==
        10880);
  CHECK(resolve_gpt("--swiglu --hidden-size 12").ffn_hidden_size == 64);
  CHECK(resolve_gpt("--swiglu --ffn-hidden-size 7").ffn_hidden_size == 7);
  CHECK(resolve_gpt("--group-query-attention").num_query_groups == 1);
  CHECK(resolve_gpt("--num-query-groups 2").num_query_groups == 2);
  CHECK(resolve_gpt("--lr-decay-iters 5 --lr-warmup-fraction 0.25").lr_warmup_samples == 5);
}

TEST_CASE("an idle setting is listed once, and only while it is idle", "[config]") {
  struct Case {
    std::string name, flags, awakened_by;
    int awake_ranks = 1;
  };
  const std::vector<Case> cases{
      {"--master-port", "--master-port 29500", "", 2},
      {"--distributed-backend", "--distributed-backend gloo", "", 2},
      {"--ddp-bucket-size", "--ddp-bucket-size 100", "", 2},
      {"--disable-bias-norm", "--disable-bias-norm --normalization RMSNorm",
       "--normalization LayerNorm"},
      {"--rotary-base", "--rotary-base 10000", "--position-embedding-type rope"},
      {"--eod-id", "--eod-id 0", "--eod-mask-loss"},
      {"--sample-prompt", "--sample-prompt a", "--sample-tokens 1"},
      {"--min-lr", "--min-lr 0 --lr-decay-style constant", "--lr-decay-style cosine"},
      {"--lr-decay-iters", "--lr-decay-iters 5 --lr-decay-style constant",
       "--lr-warmup-fraction 0.5"},
      {"--eval-interval", "--eval-interval 5 --eval-iters 0", "--eval-iters 1"},
  };
  for (const Case& c : cases) {
    CAPTURE(c.flags);
    const auto notes = resolve_gpt(c.flags).notes;
    REQUIRE(notes.size() == 1);
    CHECK_THAT(notes[0], ContainsSubstring(c.name + " has no effect"));
    CHECK(resolve_gpt(c.flags + " " + c.awakened_by, c.awake_ranks).notes.empty());
  }
  CHECK(resolve_gpt("--nproc 2 --master-port 29500", 2).notes ==
        std::vector<std::string>{"--master-port has no effect with --nproc"});
}

TEST_CASE("what another task needs is refused only if the user asks for it", "[config]") {
  const std::string run = "--preset vit-tiny --mock-data ";
  CHECK(resolve(test::vit_settings(run + "--mask-ratio 0.75"), 1).notes ==
        std::vector<std::string>{"--mask-ratio has no effect with --task classify (the default)"});
  CHECK(test::vit_settings(run + "--task mae").decoder_hidden_size == 64);
  CHECK(!is_given(test::vit_settings(run), "decoder-hidden-size"));
  CHECK(test::vit_settings("--preset alcf-tiny --task dense").head_type == "linear");
  CHECK(test::command_of(Program::predict, run + "--rollout-steps 2").settings.hidden_size == 64);
  CHECK_THROWS_WITH(test::vit_settings("--target-paths a"), ContainsSubstring("--target-path?"));

  Settings tuned = test::vit_settings(run + "--task regress");
  set_value(tuned, "mask-ratio", {"0.5"}, {Origin::checkpoint});
  CHECK(check(tuned, 1).empty());
  const test::Scratch scratch;
  const std::string file = scratch.write("settings.yaml", to_yaml(tuned));
  CHECK(check(test::vit_settings("--config " + file), 1).empty());
}

TEST_CASE("a pipeline's chunks count the blocks of mae's decoder", "[config]") {
  const auto settings =
      test::vit_settings(kShape + kRun +
                         "--task mae --decoder-num-layers 4 --pipeline-model-parallel-size 2 "
                         "--num-layers-per-virtual-pipeline-stage 1");
  CHECK(resolve(settings, 2).stages_per_rank == 3);
}

TEST_CASE("random settings are refused or give consistent numbers", "[config]") {
  const std::vector<std::string> flags{"--micro-batch-size",
                                       "--global-batch-size",
                                       "--train-iters",
                                       "--train-samples",
                                       "--lr-warmup-iters",
                                       "--lr-warmup-samples",
                                       "--lr-warmup-fraction",
                                       "--lr-decay-iters",
                                       "--lr-decay-samples",
                                       "--hidden-size",
                                       "--num-attention-heads",
                                       "--num-query-groups",
                                       "--lr",
                                       "--min-lr"};
  const std::vector<std::string> values{"0",  "1",  "2",      "4",          "12",
                                        "96", "-1", "0.9999", "2147483647", "1000000000000000000"};
  const Random random(7, "settings");
  int accepted = 0;
  for (uint64_t trial = 0; trial < 500; ++trial) {
    std::string line = "--preset gpt-tiny --mock-data";
    for (uint64_t i = 0; i < 3; ++i) {
      line += " " + flags[random.bits(trial, 2 * i) % flags.size()] + " " +
              values[random.bits(trial, (2 * i) + 1) % values.size()];
    }
    const int ranks = 1 + static_cast<int>(trial % 4);
    CAPTURE(line, ranks);
    Settings s;
    Resolved r;
    if (!test::refusal_of([&] { r = resolve(s = test::gpt_settings(line), ranks); }).empty()) {
      continue;
    }
    ++accepted;
    REQUIRE(r.micro_batch_size >= 1);
    REQUIRE(r.micro_batch_size * r.microbatches * ranks == r.global_batch_size);
    REQUIRE(r.train_iters >= 1);
    REQUIRE(r.lr_warmup_samples >= 0);
    REQUIRE(r.lr_warmup_samples < r.lr_decay_samples);
    REQUIRE(s.num_attention_heads.value_or(1) % r.num_query_groups == 0);
    REQUIRE(s.min_lr <= s.lr.value_or(-1));
  }
  CHECK(accepted > 25);
}

}  // namespace vitpar::config
