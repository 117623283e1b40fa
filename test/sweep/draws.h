#pragma once

// Draws whole runs: a model with its task, data, optimizer and precision, and two layouts for it.

#include <nlohmann/json.hpp>

#include <cstdlib>

#include "data/image_files.h"
#include "support/check.h"
#include "support/layouts.h"
#include "support/promise.h"
#include "support/scratch.h"

namespace vitpar::test {

inline int number_from(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}

using data::checks::npy_bytes;

inline constexpr int64_t kSweptRecords = 12;

// These two write a ViT's data, and return the flags that read them.
inline std::string draw_pictures(Dice& dice, const config::Settings& s, const Scratch& scratch) {
  auto shape = train::patch_grid(s).extent;
  shape.insert(shape.begin(), kSweptRecords);
  shape.push_back(3);
  for (const std::string part : {"train", "valid"}) {
    const auto pixels = (noise(part, shape).cpu() * 60 + 128).clamp(0, 255).to(at::kByte);
    scratch.write(part + "_images.npy", npy_bytes(pixels, "|u1"));
    scratch.write(part + "_labels.npy", npy_bytes(at::arange(kSweptRecords) % 5, "<i8"));
  }
  return " --data-path " + scratch.path().string() + " --augment" +
         (s.img_d ? dice.word({"flip", "crop-flip"})
                  : dice.word({"crop-flip", "full", "flip --rand-augment 2 9",
                               "resized-crop --rand-augment 1 20"}));
}

// The fields are larger than the model's input, and a tenth of their values are missing.
inline std::string draw_fields(Dice& dice, const config::Settings& s, const Scratch& scratch) {
  std::vector<int64_t> shape{kSweptRecords};
  for (const int64_t side : train::patch_grid(s).extent) {
    shape.push_back(side + dice.between(1, 3));
  }
  const std::string axes = s.img_d ? "tzyxc" : "tyxc";
  const auto write = [&](const std::string& name, std::vector<int64_t> sizes, int64_t channels,
                         int classes) {
    sizes.push_back(channels);
    auto values = noise(name, sizes).cpu();
    values = classes > 0 ? (values * 100).floor().remainder(classes) : 3 * values + 7;
    values.masked_fill_(noise(name + " gaps", sizes).cpu().gt(1.2), NAN);
    return scratch.write(name, npy_bytes(values, "<f8")).string();
  };
  std::string flags = concat(" --latitude-weights=false --data-axes ", axes, " --data-path ",
                             write("inputs.npy", shape, 3, 0), " --augment");
  flags += dice.word({"none", "flip", "crop-flip"});
  const bool has_vectors = s.task == "multilabel" || s.task == "regress";
  if (has_vectors) {
    flags +=
        " --target-axes tc --target-path " +
        write("targets.npy", {kSweptRecords}, s.num_targets.value_or(5), s.num_classes ? 2 : 0);
  } else if (s.task != "mae" && !s.lead_time) {
    flags += concat(" --target-axes ", axes, " --target-path ",
                    write("targets.npy", shape, s.num_targets.value_or(1), s.num_classes ? 5 : 0));
  }
  return flags + dice.word({"--split 2,1",
                            has_vectors || s.lead_time ? "--split 2,1" : "--held-out x=1:2"});
}

inline std::string draw_muon(Dice& dice) {
  std::string flags = " --optimizer muon";
  for (const char* flag :
       {"--muon-nesterov", "--muon-no-split-qkv", "--output-init-std 0",
        "--muon-scale-mode unit_rms_norm", "--muon-coefficient-type polar_express"}) {
    flags += dice.maybe(flag);
  }
  return flags + dice.maybe("--swiglu=false --activation squared-relu");
}

// Spreads the experts over two or more ranks if the layout has them, and may leave some idle or
// give one all tokens. In 16 bits a token takes all experts, since the promise excepts the tokens
// that rounding sends elsewhere.
inline void draw_experts(Dice& dice, bool has_16_bits, Drawn& drawn) {
  const auto settings = config::parse(drawn.program, words(drawn.layout)).settings;
  const auto replicas = static_cast<int>(config::derive(settings, drawn.ranks).replicas);
  int ranks = dice.between(std::min(replicas, 2), replicas);
  while (replicas % ranks != 0) {
    --ranks;
  }
  drawn.layout += concat(" --expert-model-parallel-size ", ranks);
  const int count = ranks * dice.one_of<int>({ranks == 1 ? 3 : 1, 2, 3, has_16_bits ? 2 : 12});
  const int top_k = has_16_bits ? count : dice.between(1, std::min(count, 3));
  auto& model = drawn.model;
  model += concat(" --num-experts ", count, " --moe-router-topk ", top_k);
  model += concat(" --moe-ffn-hidden-size ", dice.between(3, 9));
  // After one update, a bias this large sends every token to the experts that had too few.
  model += dice.word({top_k > 1 ? "" : "--moe-router-pre-softmax", "--moe-router-pre-softmax",
                      "--moe-router-score-function sigmoid",
                      "--moe-router-score-function sigmoid --moe-router-enable-expert-bias "
                      "--moe-router-bias-update-rate 5"});
  for (const char* flag :
       {"--moe-aux-loss-coeff 0.5", "--moe-z-loss-coeff 0.05", "--moe-layer-freq 2",
        "--moe-shared-expert-intermediate-size 7", "--moe-router-topk-scaling-factor 2"}) {
    model += dice.maybe(flag);
  }
}

// A text whose lines are documents of any length.
inline std::string draw_text(Dice& dice, const Scratch& scratch) {
  std::string text;
  while (text.size() < 4000) {
    text += dice.between(0, 6) == 0 ? '\n' : static_cast<char>(dice.between('a', 'z'));
  }
  return " --tokenizer-type Byte --vocab-size 256 --eod-id 10 --split 4,1 --data-path " +
         scratch.write("text.txt", text).string();
}

// Rows of mixed lengths for --sft to pack, each with a prompt that is not trained.
inline std::string draw_rows(Dice& dice, const config::Settings& s, const Scratch& scratch) {
  std::string rows;
  for (int row = 0; row < 60; ++row) {
    std::vector<int> ids(dice.between(2, static_cast<int>(s.seq_length.value())));
    std::ranges::generate(
        ids, [&] { return dice.between(0, static_cast<int>(s.vocab_size.value()) - 1); });
    std::vector<int> labels = ids;
    std::fill_n(labels.begin(), dice.between(1, static_cast<int>(ids.size()) - 1), -100);
    rows += nlohmann::json{{"input_ids", ids}, {"labels", labels}}.dump() + "\n";
  }
  return " --sft --split 4,1 --data-path " + scratch.write("rows.jsonl", rows).string();
}

// Two draws in three read files.
inline std::string draw_data(Dice& dice, const config::Settings& s, const Scratch& scratch) {
  if (dice.between(0, 2) == 0) {
    return "";
  }
  const bool is_heads = dice.between(0, 1) == 0;
  if (s.program == config::Program::gpt) {
    return " --mock-data=false" +
           (is_heads ? draw_text(dice, scratch) : draw_rows(dice, s, scratch));
  }
  const bool has_pictures = s.task == "classify" || (s.task == "mae" && is_heads);
  return " --mock-data=false" + (has_pictures ? draw_pictures : draw_fields)(dice, s, scratch);
}

inline std::string draw_recipe(Dice& dice, const config::Settings& s) {
  const int64_t batch = s.global_batch_size.value();
  std::string flags =
      dice.word({"", "--lr-warmup-iters 2 --lr-warmup-init 1e-3", "--lr-decay-style cosine",
                 "--lr-decay-style WSD --lr-wsd-decay-fraction 0.5"});
  flags += dice.word({"", "", "",
                      concat("--global-batch-size ", 2 * batch, " --rampup-batch-size ", batch, " ",
                             batch, " ", 2 * batch)});
  return flags + dice.maybe("--weight-decay 0.3");
}

// Avoids what the promise excepts in 16 bits: the kinks of ReLU and of an L1 loss, across which
// rounding may move a value, and Muon on the gradient of a few tokens, which has a low rank.
inline std::string suit_16_bits(const config::Settings& s, bool has_muon) {
  const int64_t batch = s.global_batch_size.value();
  return concat(s.activation == "relu" ? " --activation squared-relu" : "",
                s.loss == "l1" ? " --loss mse" : "",
                has_muon && batch < 4 ? concat(" --global-batch-size ", 8 * batch) : "");
}

// Returns the first of some drawn layouts that the model of `first` takes too, or else one rank.
inline Layout draw_other_layout(int seed, const Drawn& first, int most_ranks) {
  const auto settings_of = [&](const std::string& layout) {
    return config::parse(first.program, words(concat(first.model, " --train-iters 5 ", layout)))
        .settings;
  };
  const auto token_ranks = [](const config::Settings& s) {
    return s.ring_size * s.ulysses_size * (s.sequence_parallel ? s.tensor_model_parallel_size : 1);
  };
  const config::Settings own = settings_of(first.layout);
  for (int attempt = 0; attempt < 300; ++attempt) {
    Dice dice(3'000'000 + 1000 * seed + attempt);
    Drawn other = draw_case(3'000'000 + 1000 * seed + attempt,
                            first.program == config::Program::vit, most_ranks);
    if (other.program != first.program) {
      continue;
    }
    if (own.num_experts > 1) {
      other.layout += concat(" --expert-model-parallel-size ", dice.between(1, 3));
    }
    const config::Settings s = settings_of(other.layout);
    if (token_ranks(s) <= token_ranks(own) && config::check(s, other.ranks).empty() &&
        other.ranks > 1) {
      return {other.ranks, other.layout};
    }
  }
  return {};
}

struct SweptRun {
  static constexpr int kSteps = 5;

  config::Program program;
  std::string model, precision;
  std::vector<Layout> jobs;  // the second resumes the first
};

// Half of the draws are ViTs. A third take Muon, two in five have experts, and two in five compute
// in less than fp64.
inline SweptRun draw_run(int seed, const Scratch& scratch, int most_ranks) {
  Drawn drawn =
      draw_case(seed, number_from("VITPAR_SWEEP_VITS", 0) > 0 || seed % 4 == 0, most_ranks);
  Dice dice(1'000'000 + seed);
  const auto settings = config::parse(drawn.program, words(drawn.model)).settings;
  const std::string data = draw_data(dice, settings, scratch);
  // A whole split seldom fills all ranks' last microbatches.
  drawn.model += data + (!data.empty() && seed % 2 == 1 ? " --eval-iters -1" : "");
  drawn.model += draw_recipe(dice, settings);
  const auto precision = dice.between(0, 4) < 3
                             ? "--fp64"
                             : dice.one_of<std::string>({"", "", "--bf16", "--bf16", "--fp16"});
  // Adam's first update is the gradient's sign, which rounding may decide on any number of ranks.
  drawn.model += precision == "--fp64" ? "" : " --adam-eps 1e-2";
  const bool has_muon = seed % 3 == 1 || number_from("VITPAR_SWEEP_MUON", 0) > 0;
  if (has_muon) {
    drawn.model += draw_muon(dice);
  } else {
    drawn.model += dice.word({"", "", "--optimizer sgd --lr 0.1"});
  }
  if (seed % 5 < 2 || number_from("VITPAR_SWEEP_EXPERTS", 0) > 0) {
    draw_experts(dice, precision.ends_with("16"), drawn);
  }
  drawn.model += precision.ends_with("16") ? suit_16_bits(settings, has_muon) : "";
  std::vector<Layout> jobs{{drawn.ranks, drawn.layout},
                           draw_other_layout(seed, drawn, std::min(most_ranks, 8))};
  if (dice.between(0, 1) == 0) {
    std::ranges::reverse(jobs);
  }
  jobs[0].flags += concat(" --exit-interval ", dice.between(1, SweptRun::kSteps - 1));
  for (Layout& job : jobs) {
    job.flags +=
        concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string());
  }
  return {drawn.program, drawn.model, precision, jobs};
}

}  // namespace vitpar::test
