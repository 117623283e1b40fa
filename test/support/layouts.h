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
  std::string task;  // of a ViT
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

// What a ViT must suit.
struct VitNeeds {
  int token_ranks = 1;  // that share the residual stream
  int tensor_ranks = 1;
  int heads = 1;
};

// Draws the patches and the image's sides, which they seldom divide. In a third of the draws the
// encoder has one token for each rank, so that the first may hold the class token alone.
inline std::string draw_grid(Dice& dice, const VitNeeds& needs, bool has_class_token, bool hides) {
  const bool is_tight = dice.between(0, 2) == 0;
  const int spare = is_tight ? 0 : dice.between(2, 7);
  const int seen = std::max(needs.token_ranks - (has_class_token ? 1 : 0), 2) + spare;
  const int hidden = hides ? dice.between(1, 2 * seen) : 0;
  std::vector<int> counts(dice.between(2, 3), 1);
  int across = 1;
  for (size_t axis = 0; !is_tight && axis + 1 < counts.size(); ++axis) {
    across *= counts[axis] = dice.between(1, 3);
  }
  counts.back() = static_cast<int>(ceil_div(seen + hidden, across));

  std::string patch = " --patch-dim", sides;
  const std::array flags{" --img-d ", " --img-h ", " --img-w "};
  for (size_t next = 3 - counts.size(); const int count : counts) {
    const int side = dice.between(next == 2 ? 2 : 1, 3);
    patch += concat(" ", side);
    sides += concat(flags.at(next++), count * side - dice.between(0, side - 1));
  }
  const double ratio = 1 - (seen + 0.5) / (across * counts.back());
  return patch + sides + (hidden > 0 ? concat(" --mask-ratio ", ratio) : "");
}

// Draws a ViT's task on mock data, its positions and its recipe.
inline void draw_vit(Dice& dice, const VitNeeds& needs, Drawn& drawn) {
  const std::string& task = drawn.task =
      dice.one_of<std::string>({"classify", "multilabel", "regress", "dense", "segment", "mae"});
  const bool is_pooled = task == "classify" || task == "multilabel" || task == "regress";
  const std::string pooling = dice.word({"cls", "mean", is_pooled ? "cls-mean" : "cls"});
  auto& model = drawn.model;
  // Heads of 6 channels have a pair for each axis.
  model += concat(" --task ", task, " --num-channels 3 --hidden-size ", 6 * needs.heads,
                  " --pooling", pooling);
  model += draw_grid(dice, needs, pooling != " mean", task == "mae");
  model += " --position-embedding-type" +
           dice.word({"learned_absolute", "sinusoidal", "sincos", "rope", "rope"});
  std::vector<std::string> choices{"--drop-path-rate 0.4", "--layer-scale 0.5", "--ema-decay 0.6",
                                   "--layer-decay 0.7"};
  if (is_pooled) {
    choices.emplace_back("--head-type tanh");
  }
  if (task == "regress" || task == "dense") {
    model += " --num-targets 3";
    choices.emplace_back("--loss l1");
  } else if (task == "mae") {
    const int heads = needs.tensor_ranks * dice.between(1, 2);
    model += concat(" --decoder-num-attention-heads ", heads, " --decoder-hidden-size ", 6 * heads,
                    " --decoder-ffn-hidden-size 11 --decoder-num-layers ", dice.between(1, 3));
    model += dice.word({"--norm-pix-loss", ""});
  } else {
    model += " --num-classes 5";
    choices.emplace_back("--label-smoothing 0.1");
  }
  if (task == "segment") {
    choices.insert(choices.end(), {"--latitude-weights", "--loss ce"});
  } else if (task == "dense") {
    choices.emplace_back("--latitude-weights");
    model += dice.word({"", "--lead-time 2 --input-steps 2 --num-channels 6",
                        "--lead-time 1 --forecast-target state"});
  } else if (task == "classify") {
    model += dice.word(
        {"", "--mixup-alpha 0.8", "--cutmix-alpha 1", "--mixup-alpha 0.8 --cutmix-alpha 1"});
  }
  for (const std::string& flag : choices) {
    model += dice.maybe(flag);
  }
}

// Each statement draws once, so that no compiler's order of evaluation matters.
inline Drawn draw_case(int seed, bool is_vit = false, int most_ranks = 16) {
  Dice dice(seed);
  const bool gpt = dice.between(0, 2) > 0 && !is_vit;
  std::array<int, 5> degrees{};
  const auto& [pipeline, data, ring, ulysses, tensor] = degrees;
  Drawn drawn{gpt ? config::Program::gpt : config::Program::vit};
  do {
    std::ranges::generate(degrees, [&] { return dice.one_of<int>({1, 1, 1, 2, 2, 3, 4}); });
    drawn.ranks = pipeline * data * ring * ulysses * tensor;
  } while (drawn.ranks > most_ranks);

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
                           "--parallel-residual", gpt ? "--label-smoothing 0.1" : ""}) {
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
    const bool cuts_tokens = layout.find("--sequence-parallel") != std::string::npos;
    draw_vit(dice, {ring * ulysses * (cuts_tokens ? tensor : 1), tensor, heads}, drawn);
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

}  // namespace vitpar::test
