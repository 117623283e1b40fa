#include <cstdlib>

#include "data/image_files.h"
#include "support/check.h"
#include "support/layouts.h"
#include "support/promise.h"
#include "support/scratch.h"

namespace vitpar::test {
namespace {

int number_from(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}

using data::checks::npy_bytes;

constexpr int kUsualDraws = 40;
constexpr int64_t kSweptRecords = 12;

// These two write a ViT's data, and return the flags that read them.
std::string draw_pictures(Dice& dice, const config::Settings& s, const Scratch& scratch) {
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
std::string draw_fields(Dice& dice, const config::Settings& s, const Scratch& scratch) {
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

std::string draw_muon(Dice& dice) {
  std::string flags = " --optimizer muon";
  for (const char* flag :
       {"--muon-nesterov", "--muon-no-split-qkv", "--output-init-std 0",
        "--muon-scale-mode unit_rms_norm", "--muon-coefficient-type polar_express"}) {
    flags += dice.maybe(flag);
  }
  return flags + dice.maybe("--swiglu=false --activation squared-relu");
}

// Spreads the experts over two or more ranks if the layout has them, and may leave some idle or
// give one all tokens.
void draw_experts(Dice& dice, Drawn& drawn) {
  const auto settings = config::parse(drawn.program, words(drawn.layout)).settings;
  const auto replicas = static_cast<int>(config::derive(settings, drawn.ranks).replicas);
  int ranks = dice.between(std::min(replicas, 2), replicas);
  while (replicas % ranks != 0) {
    --ranks;
  }
  drawn.layout += concat(" --expert-model-parallel-size ", ranks);
  const int count = ranks * dice.one_of<int>({ranks == 1 ? 3 : 1, 2, 3, 12});
  const int top_k = dice.between(1, std::min(count, 3));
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

// Half of the draws are ViTs, and half of those read files. A third of all draws take Muon, and two
// in five have experts.
Drawn draw_swept(int seed, const Scratch& scratch) {
  Drawn drawn = draw_case(seed, number_from("VITPAR_SWEEP_VITS", 0) > 0 || seed % 4 == 0);
  Dice dice(1'000'000 + seed);
  if (drawn.program == config::Program::vit && dice.between(0, 1) == 0) {
    const auto s = config::parse(drawn.program, words(drawn.model)).settings;
    const bool has_pictures = s.task == "classify" || (s.task == "mae" && dice.between(0, 1) == 0);
    drawn.model +=
        " --mock-data=false" + (has_pictures ? draw_pictures : draw_fields)(dice, s, scratch);
  }
  if (seed % 3 == 1 || number_from("VITPAR_SWEEP_MUON", 0) > 0) {
    drawn.model += draw_muon(dice);
  }
  if (seed % 5 < 2 || number_from("VITPAR_SWEEP_EXPERTS", 0) > 0) {
    draw_experts(dice, drawn);
  }
  return drawn;
}

}  // namespace

TEST_CASE("the usual draws have every task of a ViT, and every random choice", "[zero]") {
  std::string all;
  for (int seed = 0; seed < kUsualDraws; ++seed) {
    const Drawn drawn = draw_swept(seed, Scratch());
    all += drawn.task.empty() ? "" : drawn.model;
  }
  for (const std::string flag : {"task classify",
                                 "task multilabel",
                                 "task regress",
                                 "task dense",
                                 "task segment",
                                 "task mae",
                                 "img-d",
                                 "type sincos",
                                 "type rope",
                                 "cls-mean",
                                 "drop-path-rate",
                                 "layer-scale",
                                 "mixup-alpha",
                                 "cutmix-alpha",
                                 "rand-augment",
                                 "ema-decay",
                                 "layer-decay",
                                 "lead-time",
                                 "latitude-weights ",
                                 "held-out",
                                 "augment crop-flip",
                                 "norm-pix-loss",
                                 "optimizer muon",
                                 "num-experts",
                                 "shared-expert",
                                 "enable-expert-bias"}) {
    CAPTURE(flag);
    CHECK(all.find(flag) != std::string::npos);
  }
}

TEST_CASE("layouts and models drawn at random give one rank's run", "[zero][sweep]") {
  const int first = number_from("VITPAR_SWEEP_FIRST", 0);
  const int seed =
      GENERATE_COPY(range(first, first + number_from("VITPAR_SWEEP_COUNT", kUsualDraws)));
  const Scratch scratch;
  const Drawn drawn = draw_swept(seed, scratch);
  CAPTURE(seed);
  if (drawn.model.find("muon") == std::string::npos &&
      drawn.model.find("experts") == std::string::npos) {
    check_promise(drawn.program, drawn.model, "--fp64", drawn.ranks, drawn.layout, 4);
    return;
  }
  // One rank makes the first step or the fifth, so the layout either loads the state or saves it.
  const auto folder =
      concat(" --save ", (scratch / "run").string(), " --load ", (scratch / "run").string());
  std::vector<Layout> jobs{{drawn.ranks, drawn.layout + folder}, {1, folder}};
  const bool loads = Dice(2'000'000 + seed).between(0, 1) == 0;
  if (loads) {
    std::ranges::reverse(jobs);
  }
  jobs[0].flags += loads ? " --exit-interval 1" : " --exit-interval 4";
  check_promise(drawn.program, drawn.model, "--fp64", jobs, 5);
}

}  // namespace vitpar::test
