#pragma once

// Seeded random layouts and models.

#include <algorithm>
#include <array>

#include "support/promise.h"
#include "support/run.h"
#include "vitpar/config/command.h"
#include "vitpar/config/resolve.h"
#include "vitpar/core/error.h"
#include "vitpar/core/random.h"
#include "vitpar/schedule/generate.h"

namespace vitpar::test {

struct Drawn {
  config::Program program = config::Program::gpt;
  std::string model, layout;
  int ranks = 1;
};

class Dice {
 public:
  explicit Dice(int seed) : seed_(seed) {}

  int between(int low, int high) {
    return low + static_cast<int>(random_.uniform(seed_, next_++) * (high - low + 1));
  }
  template <typename Value>
  Value one_of(const std::vector<Value>& values) {
    return values[between(0, static_cast<int>(values.size()) - 1)];
  }
  std::string word(const std::vector<std::string>& words) { return " " + one_of(words); }
  std::string maybe(const std::string& flag) { return word({"", flag}); }

 private:
  Random random_{2026, "sweep"};
  int seed_;
  uint64_t next_ = 0;
};

// Draws a sliding window, and for a model with rope its scaling and the layers without it.
inline std::string draw_attention_pattern(Dice& dice, int tokens, bool has_rope) {
  std::string flags;
  if (dice.between(0, 2) > 0) {
    flags += concat(" --window-size ", dice.between(1, tokens / 2), ",0");
    flags += dice.maybe("--window-attn-skip-freq 2");
  }
  if (has_rope) {
    flags += dice.word({"", "--rotary-seq-len-interpolation-factor 2.5",
                        "--use-rope-scaling --rope-original-max-position-embeddings 16",
                        "--position-embedding-type yarn --rotary-scaling-factor 4 "
                        "--yarn-original-max-position-embeddings 16"});
    flags += dice.word({"", "--no-rope-freq 2", "--no-rope-freq 3"});
  }
  return flags;
}

// Each statement draws once, so that no compiler's order of evaluation matters.
inline Drawn draw_case(int seed) {
  Dice dice(seed);
  const bool gpt = dice.between(0, 2) > 0;
  std::array<int, 5> degrees{};
  const auto& [pipeline, data, ring, ulysses, tensor] = degrees;
  Drawn drawn{gpt ? config::Program::gpt : config::Program::vit};
  do {
    std::ranges::generate(degrees, [&] { return dice.one_of<int>({1, 1, 1, 2, 2, 3, 4}); });
    drawn.ranks = pipeline * data * ring * ulysses * tensor;
  } while (drawn.ranks > 16);

  auto& layout = drawn.layout;
  layout = concat(
      "--pipeline-model-parallel-size ", pipeline, " --ring-size ", ring, " --ulysses-size ",
      ulysses, " --tensor-model-parallel-size ", tensor,
      " --zero-bubble-pipeline-timers-start-iter 1 --zero-bubble-pipeline-timers-end-iter 2");
  const auto kind =
      dice.one_of<schedule::Kind>({schedule::all_kinds.begin(), schedule::all_kinds.end()});
  layout += concat(" --pipeline-schedule ", name_of(kind));
  layout += concat(" --zero-stage ", dice.between(0, 3));
  const int replicas = data * ring * ulysses;
  const int shard = dice.between(2, 4);
  layout += dice.maybe(replicas % shard == 0 ? concat("--mics-shard-size ", shard) : "");
  layout += dice.maybe("--sequence-parallel");
  layout += dice.word({"", "--recompute-granularity full", "--recompute-granularity selective"});
  layout += dice.word({"", "--ddp-bucket-size 1", "--ddp-bucket-size 700"});
  layout += dice.maybe("--enable-layer-redistribution");
  const int micro = dice.between(1, 3);
  layout += concat(" --micro-batch-size ", micro);

  auto& model = drawn.model;
  model =
      "--mock-data --init-method-std 0.1 --hidden-dropout 0.2 --attention-dropout 0.2 --lr 3e-3 "
      "--clip-grad 0.5 --eval-iters 1";
  model += concat(" --seed ", seed, " --global-batch-size ", data * micro * dice.between(1, 4));
  const auto stages = static_cast<int>(placement(kind, pipeline).size());
  model += concat(" --num-layers ", std::max(stages - 2, 1) + dice.between(0, 2));
  const int groups = tensor * dice.between(1, 2);
  const int heads = groups * dice.between(1, 3);
  model += concat(" --num-query-groups ", groups, " --num-attention-heads ", heads,
                  " --hidden-size ", 4 * heads);
  model += concat(" --ffn-hidden-size ", dice.between(5, 30));
  model += dice.word({"", "--swiglu", "--activation relu", "--activation gelu-tanh"});
  for (const char* flag : {"--normalization RMSNorm", "--disable-bias-linear",
                           "--parallel-residual", "--label-smoothing 0.1"}) {
    model += dice.maybe(flag);
  }
  const int tokens = ring * ulysses * tensor + dice.between(2, 9);
  if (gpt) {
    model += concat(" --seq-length ", tokens, " --eod-id 1 --vocab-size ", dice.between(3, 40));
    model +=
        dice.word({"", "--position-embedding-type sinusoidal", "--position-embedding-type rope",
                   "--position-embedding-type rope --rotary-percent 0.5"});
    for (const char* flag :
         {"--untie-embeddings-and-output-weights", "--eod-mask-loss", "--reset-attention-mask",
          "--reset-position-ids", "--make-vocab-size-divisible-by 1"}) {
      model += dice.maybe(flag);
    }
    layout += dice.maybe("--enable-vocab-parallel");
    layout += dice.word({"", "--disable-backward-fusion", "--use-interlaced-schedule"});
  } else {
    model +=
        concat(" --patch-dim 2 --num-channels 2 --num-classes 5 --img-h 2 --img-w ", 2 * tokens);
    for (const char* flag : {"--img-d 2", "--pooling mean", "--head-type tanh",
                             "--position-embedding-type sinusoidal"}) {
      model += dice.maybe(flag);
    }
  }
  model += dice.word({"", "--kv-channels 8", "--kv-channels 12"});
  model += dice.maybe("--qk-layernorm");
  model += dice.maybe("--disable-bias-attention --add-qkv-bias");
  if (gpt) {
    model += draw_attention_pattern(dice, tokens, model.find("type rope") != std::string::npos);
    model += dice.maybe("--z-loss-coeff 0.01");
  }
  return drawn;
}

// One that suits every model of support/models.h with 4 layers: the first such of some draws.
inline Layout random_layout(int seed, config::Program program) {
  for (int attempt = 0;; ++attempt) {
    const Drawn drawn = draw_case(1000 * (seed + 1) + attempt);
    const auto settings = config::parse(drawn.program, words(drawn.layout)).settings;
    const auto resolved = config::derive(settings, drawn.ranks);
    if (drawn.program == program && drawn.ranks <= 8 && settings.tensor_model_parallel_size <= 2 &&
        settings.pipeline_model_parallel_size * resolved.stages_per_rank <= 6 &&
        12 % (resolved.micro_batch_size * resolved.data_parallel_size) == 0) {
      return {drawn.ranks, drawn.layout};
    }
  }
}

}  // namespace vitpar::test
