#include "process/machine.h"
#include "support/commands.h"
#include "support/layouts.h"
#include "vitpar/estimate/estimate.h"

namespace vitpar::test {

TEST_CASE("the estimate counts the parameters and FLOPs of the real model", "[train]") {
  const Drawn drawn = draw_case(GENERATE(range(0, 30)));
  CAPTURE(drawn.model);
  BuiltInTrainer trainer(
      config::parse(drawn.program, words(drawn.model + " --train-iters 1 --num-workers 0"))
          .settings,
      alone());
  const auto needs = trainer.estimate();
  int64_t parameters = 0;
  for (const auto& part : trainer.optimizer().parts()) {
    parameters += part.elements.size();
  }
  CHECK(needs.parameters == parameters);
  // By the usual formula: 6 FLOPs per weight and token, and attention's two matmuls.
  const auto shape = train::transformer_options(trainer.settings());
  const bool is_gpt = drawn.program == config::Program::gpt;
  int64_t flops = 0;
  const int64_t patches = is_gpt ? 0 : train::vit_options(trainer.settings()).patches;
  int64_t embedded = patches;
  if (drawn.task == "mae") {
    const auto mae = train::mae_options(trainer.settings());
    embedded = mae.visible();
    flops += 12 * mae.decoder.layers * needs.tokens * needs.tokens * mae.decoder.hidden;
  }
  const int64_t tokens = needs.tokens - patches + embedded;  // in the first transformer
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    // A window takes a corner off the causal triangle.
    const int64_t corner = std::max<int64_t>(tokens - shape.window_of(layer).value_or(tokens), 0);
    flops +=
        (is_gpt ? 6 : 12) * (tokens * tokens - corner * corner) * shape.heads * shape.head_dim();
  }
  for (const auto& part : trainer.optimizer().parts()) {
    const std::string& name = part.record.name;
    const int64_t weights = part.record.shape.size() == 2 ? part.elements.size() : 0;
    if (name.starts_with("transformer.") || name == "decoder.embed.weight" ||
        (is_gpt && name == "head.weight") ||
        (name == "embedding.weight" && !trainer.settings().untie_embeddings_and_output_weights)) {
      flops += 6 * tokens * weights;
    } else if (name.starts_with("decoder.transformer.")) {
      flops += 6 * needs.tokens * weights;
    } else if (name == "dense_head.weight" || name == "decoder.head.weight") {
      flops += 6 * patches * weights;
    } else if (name.starts_with("head")) {
      flops += 6 * weights;
    } else if (name == "patches.weight") {
      flops += 4 * embedded * weights;
    }
  }
  CHECK(needs.flops == flops * trainer.resolved().global_batch_size);
}

TEST_CASE("a dry run gives the published models' sizes", "[train]") {
  // As transformers counts them, less the two rows by which OPT offsets its positions, and MAE's
  // fixed tables of positions.
  for (const auto& [command, parameters] : std::vector<std::pair<std::string, int64_t>>{
           {"pretrain_gpt --preset gpt2", 124'439'808},
           {"pretrain_gpt --preset gpt2-muon",  // the table, norms, blocks and QK-norms
            (50'257 + 25 + 12 * 12 * 768) * 768 + 12 * 2 * 128},
           {"pretrain_gpt --preset opt-125m", 125'239'296 - 2 * 768},
           {"pretrain_gpt --preset opt-66b", 65'719'701'504 - 2 * 9216},
           {"pretrain_vit --preset vit-b", 86'567'656},
           {"pretrain_vit --preset vit-b --task mae --position-embedding-type sincos",
            111'907'840 - 197 * (768 + 512)},
           {"pretrain_vit --preset vit-l", 304'326'632}}) {
    CHECK_THAT(output_of(command +
                         " --dry-run --lr 1 --global-batch-size 8 --train-iters 9 --world-size 8"),
               ContainsSubstring(concat(" with ", parameters, " parameters")) &&
                   ContainsSubstring("not checked: the data"));
  }
}

TEST_CASE("every preset is a whole model", "[train]") {
  for (const auto program : {config::Program::gpt, config::Program::vit}) {
    std::istringstream listing(config::parse(program, {"--list-presets"}).text);
    int count = 0;
    for (std::string line; std::getline(listing, line);) {
      if (const auto row = words(line);
          row.size() > 4 && row[0] == "|" && std::isdigit(row[3][0]) != 0) {
        const auto flags =
            words("--mock-data --lr 1e-3 --global-batch-size 8 --train-iters 9 --preset " + row[1]);
        CHECK_NOTHROW(config::resolve(config::parse(program, flags).settings, 8));
        ++count;
      }
    }
    CHECK(count == (program == config::Program::gpt ? 50 : 41));
  }
}

TEST_CASE("the vocabulary-parallel launch script's command line is accepted", "[train]") {
  const std::string script =
      "pretrain_gpt --tensor-model-parallel-size 1 --pipeline-model-parallel-size 8 --num-layers 32"
      " --hidden-size 4096 --ffn-hidden-size 16384 --num-attention-heads 32 --seq-length 2048"
      " --max-position-embeddings 2048 --micro-batch-size 1 --global-batch-size 24"
      " --train-samples 146484375 --lr-decay-samples 126953125 --lr-warmup-samples 183105"
      " --lr 6.0e-5 --min-lr 6.0e-6 --lr-decay-style cosine --log-interval 10 --eval-iters 40"
      " --eval-interval 10000 --exit-interval 1000 --data-path c4_text_document --split 98,2,0"
      " --tokenizer-type GPTSentencePieceTokenizer --tokenizer-model c4.model --clip-grad 8.0"
      " --weight-decay 0.1 --adam-beta1 0.9 --adam-beta2 0.95 --init-method-std 0.006"
      " --initial-loss-scale 65536 --use-distributed-optimizer --attention-dropout 0"
      " --hidden-dropout 0 --untie-embeddings-and-output-weights --use-flash-attn"
      " --sequence-parallel --use-cpu-initialization --no-create-attention-mask-in-dataloader"
      " --no-barrier-with-level-1-timing --profile-step-start 22 --profile-step-end 23"
      " --profile-ranks 0 1 2 3 4 5 6 7 --fp16 --profile --enable-vocab-parallel"
      " --disable-backward-fusion --enable-layer-redistribution";
  constexpr int64_t kWidth = 4096;
  constexpr int64_t kParameters =
      32 * (12 * kWidth + 13) * kWidth + (2 * 256'000 + 2048 + 2) * kWidth;
  CHECK_THAT(output_of(script + " --dry-run --world-size 8 --vocab-size 256000"),
             ContainsSubstring(concat(kParameters, " parameters in fp16")) &&
                 ContainsSubstring("not checked: the tokenizer, since c4.model is not here") &&
                 ContainsSubstring("memory per rank of pipeline rank 7"));
}

TEST_CASE("advice comes only where it applies", "[train]") {
  const auto advice = [](const std::string& flags, int ranks) {
    const auto settings =
        config::parse(config::Program::gpt,
                      words("--preset opt-1.3b --mock-data --attention-dropout 0 " + flags))
            .settings;
    const auto setup = set_up(settings, ranks);
    const auto& resolved = setup.start.resolved;
    const auto model = train::inventory_of(tasks::gpt_recipe("GPT"), setup);
    const auto needs = train::estimate(model, train::run_options(setup.settings, resolved));
    const train::Hardware nodes{.ranks_per_node = 8, .device_bytes = 80 * 0x1p30};
    return c10::Join("\n", train::advise(setup.settings, resolved, model, needs, nodes));
  };
  CHECK(advice("--tensor-model-parallel-size 8", 16).empty());
  CHECK_THAT(advice("--fp16=false --device cuda", 8), ContainsSubstring("--tf32"));
  CHECK_THAT(advice("--fp16=false --dry-run", 8), ContainsSubstring("--tf32"));
  for (const std::string flags : {"--device cuda --tf32", "--device cpu"}) {
    CHECK_THAT(advice("--fp16=false --attention-dropout 0.1 " + flags, 8),
               !ContainsSubstring("--tf32") && !ContainsSubstring("cuDNN"));
  }
  CHECK_THAT(advice("--device cuda --attention-dropout 0.1", 8), ContainsSubstring("cuDNN"));
  CHECK(advice("--device cuda --attention-dropout 0 --tensor-model-parallel-size 8", 8).empty());
  CHECK_THAT(advice("--device cuda --attention-dropout 0.125 --deterministic-mode", 8),
             ContainsSubstring("off a GPU's fused kernels"));
  CHECK_THAT(advice("--hidden-size 2080", 8), ContainsSubstring("a head is 65 wide"));
  CHECK_THAT(advice("--tensor-model-parallel-size 16", 16), ContainsSubstring("span nodes of 8"));
  const Scratch scratch;
  const std::string small = concat(
      "pretrain_gpt --preset gpt-tiny --dry-run --split 1 --seq-length 10 --global-batch-size 10 "
      "--data-path ",
      scratch.write("a.txt", std::string(1001, 'a')).string());
  CHECK_THAT(output_of(small + " --train-iters 49"), ContainsSubstring("4.9 times"));
  CHECK_THAT(output_of(small + " --train-iters 40"), !ContainsSubstring("goes over its data"));
  CHECK_THAT(advice("--micro-batch-size 64", 8), ContainsSubstring("will not fit"));
  const std::string piped =
      "--pipeline-model-parallel-size 4 --global-batch-size 8 --micro-batch-size 1 ";
  const std::string bubble = advice(piped, 4);
  const size_t begin = bubble.find("--pipeline-schedule");
  REQUIRE(begin != std::string::npos);
  CHECK(advice(piped + bubble.substr(begin, bubble.find(" it would") - begin), 4).empty());
}

TEST_CASE("cuBLAS adds in fp32, and rounds to TF32 only in an fp32 run that asks", "[train]") {
  const auto allows_tf32 = [](const std::string& flags) {
    train::prepare_gpu_matmuls(config::parse(config::Program::gpt, words(flags)).settings);
    return at::globalContext().allowTF32CuBLAS();
  };
  CHECK(allows_tf32("--tf32"));
  CHECK(!allows_tf32("--tf32 --bf16"));
  CHECK(!allows_tf32(""));
  constexpr auto kInFp32 = at::CuBLASReductionOption::DisallowReducedPrecisionAllowSplitK;
  CHECK(at::globalContext().allowBF16ReductionCuBLAS() == kInFp32);
  CHECK(at::globalContext().allowFP16ReductionCuBLAS() == kInFp32);
}

TEST_CASE("--tf32 is listed once where it has no effect", "[train]") {
  const std::string flags = GENERATE("", "--device cpu", "--bf16");
  const std::string output = output_of(
      "CUDA_VISIBLE_DEVICES= pretrain_gpt --mock-data --num-layers 1 --hidden-size 8 --lr 0"
      " --num-attention-heads 1 --seq-length 4 --micro-batch-size 1 --train-iters 1 --eval-iters 0"
      " --tf32 " +
      flags);
  CHECK_THAT(output, ContainsSubstring("--tf32 has no effect"));
  CHECK(output.find("--tf32") == output.rfind("--tf32"));
}

TEST_CASE("ranks that differ are named before the first step", "[train]") {
  const Scratch scratch;
  const std::string base =
      "--preset gpt-tiny --data-path " + scratch.write("a", std::string(2000, 'a')).string();
  const auto start = [&](const std::string& flags) {
    run_ranks(3, [&](const dist::World& world) {
      BuiltInTrainer(
          config::parse(config::Program::gpt, words(base + (world.rank() == 2 ? flags : "")))
              .settings,
          world);
    });
  };
  CHECK_THROWS_WITH(start(" --lr 0.5"),
                    "the ranks differ:\n  - --lr is 0.001 on ranks 0 to 1, and 0.5 on rank 2");
  CHECK_THROWS_WITH(
      start(" --data-path " + scratch.write("b", std::string(2000, 'b')).string()),
      ContainsSubstring("the train data's fingerprint") && ContainsSubstring("on rank 2"));
  CHECK_NOTHROW(
      start(" --threads 1 --data-path " + scratch.write("c", std::string(2000, 'a')).string()));
}

TEST_CASE("the settings that a run saves, or prints, repeat it", "[train]") {
  const Scratch scratch;
  const std::string folder = scratch.path();
  const std::string run = concat("pretrain_vit --config " VITPAR_SOURCE_DIR
                                 "/examples/vit_shapes.yaml --train-iters 3 --eval-iters 0 --save ",
                                 folder, "/a --metrics-file ", folder, "/a.jsonl");
  scratch.write("printed.yaml", output_of(run + " --print-config"));
  output_of(run);
  for (const std::string file : {"printed.yaml", "a/settings.yaml"}) {
    const Scratch again;
    output_of(concat("pretrain_vit --config ", folder, "/", file, " --save ", again.path().string(),
                     " --metrics-file ", folder, "/b.jsonl"));
    CHECK(read_rows(scratch / "b.jsonl").at(2)["loss"] ==
          read_rows(scratch / "a.jsonl").at(2)["loss"]);
  }
}

TEST_CASE("random settings that pass the checks train", "[train]") {
  const std::vector<std::string> sizes{"num-layers",
                                       "hidden-size",
                                       "ffn-hidden-size",
                                       "num-attention-heads",
                                       "num-query-groups",
                                       "micro-batch-size",
                                       "global-batch-size",
                                       "gradient-accumulation-steps",
                                       "tensor-model-parallel-size",
                                       "ring-size",
                                       "ulysses-size",
                                       "pipeline-model-parallel-size",
                                       "num-layers-per-virtual-pipeline-stage",
                                       "final-stage-num-layers",
                                       "zero-bubble-max-pending-backward",
                                       "zero-stage",
                                       "mics-shard-size",
                                       "lr-warmup-iters",
                                       "lr-decay-iters",
                                       "eval-iters",
                                       "ddp-bucket-size",
                                       "num-workers",
                                       "seq-length",
                                       "vocab-size",
                                       "eod-id",
                                       "make-vocab-size-divisible-by",
                                       "max-position-embeddings",
                                       "img-h",
                                       "img-d",
                                       "patch-dim",
                                       "num-classes",
                                       "num-channels",
                                       "num-targets",
                                       "decoder-num-layers",
                                       "decoder-num-attention-heads",
                                       "clip-grad"};
  int trained = 0;
  for (int seed = 0; seed < 400; ++seed) {
    const Drawn drawn = draw_case(5000 + seed);
    Dice dice(9000 + seed);
    std::string flags = concat(drawn.model, " ", drawn.layout, " --train-iters 2");
    for (int i = 0; i < 2; ++i) {
      flags += " --" + dice.one_of(sizes);
      flags += dice.word({"0", "1", "1", "2", "3", "7"});
    }
    flags += dice.word({"", "", "--bf16", "--fp16 --initial-loss-scale 16", "--lr-rules neox",
                        "--lr-decay-style inverse-square-root", "--lr-decay-style exponential"});
    CAPTURE(flags, drawn.ranks);
    try {
      const auto settings = config::parse(drawn.program, words(flags)).settings;
      const auto setup = set_up(settings, drawn.ranks);
      train::estimate(train::inventory_of(recipe_for(settings), setup),
                      train::run_options(setup.settings, setup.start.resolved));
    } catch (const InputError&) {
      continue;
    }
    if (drawn.ranks <= 6) {
      CHECK_NOTHROW(record_run(drawn.program, words(flags), drawn.ranks));
      ++trained;
    }
  }
  CHECK(trained > 40);
}

}  // namespace vitpar::test
