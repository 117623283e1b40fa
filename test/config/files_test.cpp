#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>

#include "command_line.h"
#include "support/scratch.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

Settings from_file(const std::string& text, const std::string& name = "a.yaml",
                   const std::string& flags = "--config") {
  const test::Scratch scratch;
  return test::gpt_settings(flags + " " + scratch.write(name, text).string());
}

Settings from_neox(const std::string& keys, const std::string& flags = "") {
  return from_file(
      R"({"num_layers": 8, "hidden_size": 400, "num_attention_heads": 4, "seq_length": 8,
                       "train_micro_batch_size_per_gpu": 2, "train_iters": 1000,)" +
          keys + "}",
      "a.yml", flags + " --mock-data --neox-config");
}

}  // namespace

using Catch::Matchers::ContainsSubstring;

TEST_CASE("settings as people type them give the clean result", "[config]") {
  const std::string clean = to_yaml(
      test::gpt_settings("--lr 0.0001 --train-iters 1000 --swiglu --split 9,1 --data-path a"));
  for (const auto& [name, text] : std::vector<std::pair<std::string, std::string>>{
           {"a.yaml", "lr: 1e-4\ntrain-iters: 1_000\nswiglu: True\nsplit: 9,1\ndata-path: a"},
           {"a.yml",
            "\xEF\xBB\xBF---\r\nlr: 1.0E-4  # low\r\n\r\ntrain_iters: 1e3\r\nswiglu: yes\r\nsplit: "
            "[9, 1]\r\ndata_path:\r\n  - a\r\n"},
           {"a.yaml",
            "{--lr: .0001, train-iters: '1000', swiglu: on, split: \"9,1\", data-path: [a,], lr: "
            "1e-4,}"},
           {"a.json",
            "{ // a run\n\t\"lr\":1e-4,\"train_iters\":1000.0,/* \" "
            "*/\"swiglu\":true,\n\t\"split\":\"9,1\",\"data_path\":[\"a\"],\n}"}}) {
    CAPTURE(text);
    CHECK(to_yaml(from_file(text, name)) == clean);
  }
  CHECK(from_file(R"({"save": "a//b/*c"})", "a.json").save == "a//b/*c");
}

TEST_CASE("a file's faults are named with their lines", "[config]") {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"seed: 1\nlr: 1e-4x", "a.yaml:2: --lr takes a number, not '1e-4x'"},
           {"lr: nan", "--lr takes a finite number"},
           {"num_layers: 2.5", "--num-layers takes a whole number"},
           {"hidden_size: -4", "--hidden-size -4 must be at least 1"},
           {"seed: 99999999999999999999", "does not fit in 64 bits"},
           {"save:", "a.yaml:1: --save needs a value"},
           {"lr: [1, 2]", "--lr takes one value"},
           {"\n\nnum_layer: 2", "a.yaml:3: unknown key num_layer; did you mean num-layers?"},
           {"model:\n  num-layers: 2",
            "a.yaml:2: unknown key model.num-layers; did you mean num-layers?"},
           {"lr: 1\nseed: 2\nlr: 2", "a.yaml:1 and 2 at"},
           {"num-layers: 1\nencoder_num_layers: 2", "keep one"},
           {"lr:1", "with a space after the colon"},
           {"seed: 1\nlr: [1", "not YAML or JSON"},
           {"data-path: &a [*a]", "nested too deeply"},
           {"config: b.yaml", "cannot include another"},
           {"pos_emb: rotary\nnorm: rmsnorm", "give it to pretrain_gpt's --neox-config"},
           {std::string("\xFF\xFEl\0r\0", 6), "UTF-16"}}) {
    CHECK_THROWS_WITH(from_file(text), ContainsSubstring(message));
  }
  CHECK_THROWS_WITH(test::gpt_settings("--config absent.yaml"), ContainsSubstring("absent.yaml"));
  CHECK_THROWS_WITH(
      resolve(from_file("preset: gpt-tiny\nmock-data: true\nhidden-size: 50"), 1),
      ContainsSubstring(
          "a.yaml:3) is not a multiple of --num-attention-heads 4 (from the preset)"));
}

TEST_CASE("flags override files, which override a preset, in whatever form", "[config]") {
  const test::Scratch scratch;
  const std::string a =
      scratch.write("a.yaml", "preset: gpt-tiny\nlr: 0.5\nfp16: true\ndata-path: a\nseed: 3");
  const std::string b = scratch.write("b.yaml", "train-samples: 240\nseed: 3");
  const Settings s = test::gpt_settings(concat("--seed 4 --bf16 --mock-data --config ", a, " ", b));
  CHECK((s.seed == 4 && s.lr == 0.5 && s.hidden_size == 128 && s.bf16 && !s.fp16));
  CHECK(resolve(s, 1).train_iters == 20);
  CHECK(test::gpt_settings(concat("--config ", a, " --config ", b)).lr == 0.5);
  const std::string run = scratch.write(
      "run.yaml",
      "save: a\nload: a\nmetrics-file: m\ntensorboard-dir: t\nexit-interval: 2\nkeep-last: 1\n"
      "finetune: true\npretrained-checkpoint: p\nskip-train: true");
  const Settings timed = test::gpt_settings(
      "--preset gpt-tiny --benchmark --save b --save-interval 9 --config " + run);
  CHECK_FALSE((timed.save || timed.load || timed.metrics_file || timed.tensorboard_dir ||
               timed.exit_interval || timed.finetune || timed.pretrained_checkpoint ||
               timed.skip_train));
  CHECK(resolve(timed, 1).train_iters == 50);
  CHECK(
      resolve(
          test::gpt_settings(
              "--preset gpt-tiny --mock-data --micro-batch-size 2 --gradient-accumulation-steps 5"),
          1)
          .global_batch_size == 10);
  const std::string c = scratch.write("c.yaml", "\nseed: 5");
  CHECK_THROWS_WITH(test::gpt_settings(concat("--config ", a, " ", c)),
                    concat("seed is 3 at ", a, ":5 and 5 at ", c, ":2; keep one"));
}

TEST_CASE("printed settings read back as the same run", "[config]") {
  for (const std::string flags : {"--preset gpt-tiny --train-iters 20 --lr 1e-5",
                                  "--preset opt-125m --global-batch-size 12 --benchmark"}) {
    Settings s = test::gpt_settings(flags + " --mock-data");
    s.sample_prompt = "a: \"b\" # \\ \n\té null";
    const Resolved r = resolve(s, 2);
    const Settings back = from_file(to_yaml(pinned(s, r)));
    CHECK(to_yaml(pinned(back, resolve(back, 2))) == to_yaml(pinned(s, r)));
    const Settings wider = from_file(to_yaml(pinned(s, r)), "a.yaml",
                                     "--hidden-size 96 --num-attention-heads 6 --config");
    CHECK((resolve(wider, 2).ffn_hidden_size == 384 && resolve(wider, 2).num_query_groups == 6));
    CHECK(back.sample_prompt == s.sample_prompt);
    CHECK(resolve(back, 2).lr_warmup_samples == r.lr_warmup_samples);
    CHECK(resolve(back, 2).microbatches == r.microbatches);
  }
}

TEST_CASE("Megatron-LM's other flags are translated, or listed once", "[config]") {
  const Settings s = test::gpt_settings(
      "--preset gpt-tiny --mock-data --use-flash-attn --recompute-method uniform --use-flash-attn "
      "--encoder-num-layers 3 --use-rotary-position-embeddings --optimizer adam");
  CHECK((s.num_layers == 3 && s.position_embedding_type == "rope"));
  CHECK(resolve(s, 1).notes ==
        std::vector<std::string>{"without effect in vitpar: --use-flash-attn, --recompute-method"});
}

TEST_CASE("GPT-NeoX's defaults and quirks are kept", "[config]") {
  const Settings plain = from_neox("");
  CHECK((plain.hidden_dropout == 0 && plain.attention_dropout == 0 && plain.weight_decay == 0.1));
  CHECK((plain.lr == 1e-3 && plain.lr_rules == "neox" && plain.activation == "gelu"));
  CHECK(resolve(plain, 1).lr_warmup_samples == 20);
  CHECK(plain.output_init_std == 0.005);
  CHECK(from_neox(R"("norm": "rmsnorm")").norm_epsilon == 1e-8);
  CHECK(from_neox(R"("bias_gelu_fusion": True)").activation == "gelu-tanh");
  CHECK(from_neox(R"("activation": "swiglu", "intermediate_size": 32768, "mlp_multiple_of": 256)")
            .ffn_hidden_size == 11008);
  CHECK(from_neox(R"("activation": "swiglu")").ffn_hidden_size == 533);

  const std::string methods =
      R"("init_method": "small_init", "output_layer_init_method": "wang_init")";
  CHECK(from_neox(methods).init_method_std == std::sqrt(0.001));
  CHECK(from_neox(methods).output_init_std == 0.0125);
  CHECK(from_neox(methods, "--hidden-size 100").output_init_std == 0.025);

  const Settings half =
      from_neox(R"("fp16": {"enabled": true, "loss_scale": 0, "initial_scale_power": 12},
      "optimizer": {"type": "Adam", "params": {"lr": 0.5, "betas": [0.8, 0.95]}}, "checkpoint_factor": 5)");
  CHECK((half.fp16 && !half.loss_scale && half.initial_loss_scale == 4096 && half.lr == 0.5));
  CHECK((half.adam_beta1 == 0.8 && half.adam_beta2 == 0.95 && !half.save_interval));
  CHECK(from_neox(R"("checkpoint_factor": 5)", "--save a").save_interval == 5);
  CHECK(from_file(R"({"train-data-paths": ["a", "b"], "train_data_weights": [1., 2.]})", "a.yml",
                  "--neox-config")
            .train_data_path == std::vector<std::string>{"1.", "a", "2.", "b"});
}

TEST_CASE("GPT-NeoX's windows, epochs and older keys are translated", "[config]") {
  const std::string window = R"("sliding_window_width": 4, "attention_config": )";
  const Settings all = from_neox(window + R"([[["flash"], "all"]])");
  CHECK((all.window_size == "4,0" && !all.window_attn_skip_freq));
  CHECK(
      from_neox(window + R"([[["global"], 2], [["flash", "global"], 3]])").window_attn_skip_freq ==
      "[0,0,1,0,1,0,1,0]");
  CHECK(from_file("train_epochs: 3", "a.yml", "--neox-config").train_epochs == 3);

  const std::string llama = R"("mlp_type": "llama", "activation": "silu")";
  const Settings gated = from_neox(llama, "--hidden-size 4096");
  CHECK((gated.swiglu && gated.disable_bias_mlp && gated.ffn_hidden_size == 11008));
  CHECK(from_neox(llama + R"(, "intermediate_size": 14336)").ffn_hidden_size == 14336);
  const Settings half = from_neox(R"("fp16": {"enabled": true, "type": "bfloat16"})");
  CHECK((half.bf16 && !half.fp16));
  CHECK(from_neox(R"("save-interval": 5)", "--save a").save_interval == 5);
  CHECK(from_neox(R"("deepspeed_extra_args": {"gradient_clipping": 2})").clip_grad == 2);

  const Settings idle = from_neox(R"("z_loss": 1e-4, "comet_others": {"a"}, "prompt_end": "\n")");
  CHECK(idle.z_loss_coeff == 0);
  CHECK(idle.ignored == std::vector<std::string>{"comet_others", "prompt_end", "z_loss"});
}

TEST_CASE("what GPT-NeoX has and vitpar lacks is refused by name", "[config]") {
  for (const auto& [keys, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("moe_num_experts": 8)",
            "a.yml:2: moe_num_experts is not supported: vitpar has no other kind of router"},
           {R"("attention_config": [[["mamba"], 8]])",
            "mamba is not supported: vitpar has no Mamba"},
           {R"("attention_config": [[["global", "local"], 4]])", "no sparse attention"},
           {R"("attention_config": [[["flash"], 6]])", "covers the 8 layers"},
           {R"("attention_config": [[["flash"], 1e300]])", "covers the 8 layers"},
           {R"("attention_config": [[["flush"], 8]])", "only global and flash"},
           {R"("sliding_window_width": 4)", "flash in attention_config"},
           {R"("use_qk_layernorm": true)", "no norm across heads"},
           {R"("head_size": 64)", "no RWKV"},
           {R"("mlp_type": "llama")", "only with the activation silu"},
           {R"("no_load_optim": true, "load": "a")", "resumes a run, with its optimizer's state"},
           {R"("pos_emb": "alibi")", "pos_emb is alibi"},
           {R"("optimizer": {"type": "OneBitAdam"})", "optimizer.type is OneBitAdam"},
           {R"("precision": "bfloat16", "fp16": {"enabled": true})", "one precision"},
           {R"("intermediate_size": 8, "expansion_factor": 2)", "it or intermediate_size"},
           {R"("no_weight_tieing": true)", "did you mean no_weight_tying?"},
           {R"("num-layers": 9)", "keep one"}}) {
    CHECK_THROWS_WITH(from_neox(keys), ContainsSubstring(message));
  }
  CHECK_NOTHROW(from_neox(R"("moe_num_experts": 1, "attention_config": [[["flash"], "all"]])"));
}

}  // namespace vitpar::config
