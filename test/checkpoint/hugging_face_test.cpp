// What import refuses or reports, and what export can express. test/interop/test_folders.py
// compares the rest with transformers.

#include <set>

#include "config/schema.h"
#include "huggingface/families.h"
#include "support/commands.h"
#include "support/models.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/saver.h"
#include "vitpar/config/command.h"
#include "vitpar/huggingface/convert.h"

namespace vitpar::test {
namespace {

const std::string kLlamaFlags =
    "--seq-length 4 --vocab-size 6 --position-embedding-type rope --normalization RMSNorm "
    "--swiglu ";

const std::string kImageFlags = "--img-h 4 --img-w 4 --patch-dim 2 --num-channels 1 ";

const std::map<std::string, Model> kModelOfType{
    {"gpt2", {Program::gpt, "--seq-length 4 --vocab-size 6"}},
    {"opt", {Program::gpt, "--seq-length 4 --vocab-size 6 --activation relu"}},
    {"gpt_neox", {Program::gpt, "--seq-length 4 --vocab-size 6 --position-embedding-type rope"}},
    {"llama", {Program::gpt, kLlamaFlags + "--untie-embeddings-and-output-weights"}},
    {"qwen3",
     {Program::gpt,
      kLlamaFlags + "--disable-bias-mlp --qk-layernorm --window-size 2,0 --use-rope-scaling"}},
    {"mixtral",
     {Program::gpt, kLlamaFlags + "--disable-bias-attention --disable-bias-mlp --num-experts 8"}},
    {"qwen3_moe",
     {Program::gpt, kLlamaFlags + "--disable-bias-mlp --qk-layernorm --num-experts 8"}},
    {"smollm3", {Program::gpt, kLlamaFlags + "--no-rope-freq 1 --position-embedding-type yarn"}},
    {"vit", {Program::vit, kImageFlags + "--num-classes 4"}},
    {"vit_mae",
     {Program::vit, kImageFlags + "--task mae --decoder-num-layers 2 --decoder-hidden-size 16 "
                                  "--decoder-num-attention-heads 4"}},
    {"dinov2",
     {Program::vit, kImageFlags + "--task regress --num-targets 3 --pooling cls-mean --swiglu "
                                  "--ffn-hidden-size 24"}}};

config::Settings settings_of_type(const std::string& type, const std::string& more = "") {
  const auto& [program, flags] = kModelOfType.at(type);
  return config::parse(program, words("--num-layers 1 --hidden-size 8 --ffn-hidden-size 6 "
                                      "--num-attention-heads 2 --mock-data --lr 1 "
                                      "--train-iters 1 --global-batch-size 1 " +
                                      flags + " " + more))
      .settings;
}

// Saves noise as the weights of that model in run/, exports it to hf/, and returns the report.
std::string export_noise(const Scratch& scratch, config::Settings settings,
                         checkpoint::Info info = {}) {
  settings = config::pinned(settings, config::derive(settings, 1));
  std::vector<checkpoint::Slice> slices;
  for (const auto& mapping : mappings_of(huggingface::family_for(settings), settings)) {
    for (size_t i = 0; i < mapping.ours.size(); ++i) {
      const auto& shape = mapping.our_shapes[i];
      slices.push_back({mapping.ours[i], shape, std::vector<int64_t>(shape.size()),
                        noise(mapping.ours[i], shape, at::kFloat)});
    }
  }
  info.program = config::stored_name(settings);
  info.settings = config::values_of(settings);
  checkpoint::Saver saver({scratch / "run"}, {});
  saver.save(slices, info);
  saver.wait();
  return huggingface::export_model(scratch / "run", scratch / "hf");
}

nlohmann::json exported_config(const Scratch& scratch) {
  return nlohmann::json::parse(read_file(scratch / "hf/config.json"));
}

// `members` go last, and so replace those of the same names.
void amend_exported_config(const Scratch& scratch, const std::string& members) {
  const std::string text = read_file(scratch / "hf/config.json");
  scratch.write("hf/config.json", text.substr(0, text.rfind('}')) + "," + members + "}");
}

// The report of importing hf/ to back/, or "refused: " and the cause.
std::string outcome_of_import(const Scratch& scratch) {
  std::filesystem::remove_all(scratch / "back");
  try {
    return huggingface::import_model(scratch / "hf", scratch / "back");
  } catch (const InputError& error) {
    CHECK_THAT(error.what(), !ContainsSubstring("json.exception"));
    CHECK(std::string_view(error.what()).size() < 600);
    CHECK_FALSE(exists(scratch / "back"));
    return concat("refused: ", error.what());
  }
}

// `base` with each other value of the option that a run would accept, out of a few.
std::vector<config::Settings> with_other_values(const config::Settings& base,
                                                const config::Option& option) {
  std::vector<std::string> candidates(option.values.choices.begin(), option.values.choices.end());
  candidates.insert(candidates.end(), {"true", "false", "0.5", "1", "2", "8", "16", "3,0"});
  std::vector<config::Settings> changed;
  for (const std::string& word : candidates) {
    config::Settings settings = base;
    std::vector<std::string> problems;
    config::collect_problem(problems, [&] {
      config::set_value(settings, option.name, {word});
      config::resolve(settings, 1);
    });
    if (problems.empty() && option.words(settings) != option.words(base) &&
        (changed.empty() || !option.values.choices.empty())) {
      changed.push_back(settings);
    }
  }
  return changed;
}

bool differs_among_vits(const std::string& name) {
  return huggingface::is_of_decoder(name) || name.find("target") != std::string::npos ||
         name == "layer-scale" || name == "ffn-hidden-size" || name == "embedding-dropout";
}

}  // namespace

TEST_CASE("each option of a model comes back from an export, or is named", "[checkpoint]") {
  // The export has the same arithmetic in other words.
  const std::set<std::string> respelled{"--disable-bias-linear true",
                                        "--disable-bias-attention true",
                                        "--disable-bias-mlp true",
                                        "--disable-bias-norm true",
                                        "--position-embedding-type sinusoidal",
                                        "--position-embedding-type sincos",
                                        "--target-mean 0.5",
                                        "--target-std 0.5",
                                        "--group-query-attention true",
                                        "--add-qkv-bias true",
                                        "--rotary-seq-len-interpolation-factor 1",
                                        "--window-attn-skip-freq 1",
                                        "--no-rope-freq 2",
                                        "--moe-layer-freq 2",
                                        "--moe-ffn-hidden-size 1"};
  std::set<std::string> untried;
  // Only a forecast or a ViT with rope has these, and the next test has those refused.
  std::set<std::string> tried{"lead-time", "input-steps", "forecast-target", "axial-rope-base"};
  // These need a sigmoid router, which is refused.
  tried.insert({"moe-router-enable-expert-bias", "moe-router-bias-update-rate"});
  for (const auto& [type, model] : kModelOfType) {
    const config::Settings usual = settings_of_type(type);
    const std::string own = huggingface::family_for(usual).name;
    for (const std::string& name : config::option_names(model.program)) {
      const config::Option& option = config::option_named(name);
      const bool is_recipe = option.role.kind == config::Role::recipe &&
                             option.role.on_finetune != config::Carry::dropped;
      const bool is_processors = name == "data-mean" || name == "data-std" ||
                                 (name.starts_with("img-") && name.size() > 5);
      if ((option.role.kind != config::Role::architecture && !is_recipe) || is_processors) {
        continue;
      }
      untried.insert(name);
      if ((type == "vit_mae" || type == "dinov2") && !differs_among_vits(name)) {
        continue;
      }
      for (const config::Settings& settings : with_other_values(usual, option)) {
        const std::string flag = concat("--", name, " ", option.value(settings));
        CAPTURE(type, flag);
        tried.insert(name);
        const Scratch scratch;
        std::string report;
        try {
          report = export_noise(scratch, settings);
        } catch (const InputError& error) {
          // Another family may be as near, and then its obstacle is the one that is named.
          const std::string named = name == "group-query-attention" ? "num-query-groups" : name;
          CHECK_THAT(error.what(),
                     ContainsSubstring("but for") && (ContainsSubstring("--" + named) ||
                                                      !ContainsSubstring("nearest is " + own)));
          CHECK_FALSE(is_recipe);
          continue;
        }
        huggingface::import_model(scratch / "hf", scratch / "back");
        auto back = checkpoint::Checkpoint(scratch / "back").info().settings;
        const bool is_idle = name == "activation" && settings.swiglu;
        if (back[name] != option.words(settings) && !respelled.contains(flag) && !is_idle) {
          CHECK(is_recipe);
          CHECK_THAT(report, ContainsSubstring(flag));
        }
      }
    }
  }
  CHECK(tried == untried);
}

TEST_CASE("export names what no family of ViTs can express", "[checkpoint]") {
  for (const auto& [type, flags, cause] : std::vector<std::array<std::string, 3>>{
           {"vit", "--task segment", "but for --task segment."},
           {"vit", "--img-h 5", "the padding of --img-h 5 --img-w 4 --patch-dim 2."},
           {"vit", "--position-embedding-type rope --axial-rope-base 9", "-type rope."},
           {"vit_mae", "--img-h 8", "ViTMAE, but for the oblong grid"},
           {"vit_mae", "--img-h 8 --patch-dim 4 2", "the oblong patches"},
           {"vit_mae", "--pooling mean", "ViTMAE, but for --pooling mean."},
           {"dinov2", "--task dense --pooling cls --swiglu=false --lead-time 1", "--task dense."},
           {"dinov2", "--ffn-hidden-size 20", "no whole mlp_ratio"}}) {
    CHECK_THROWS_WITH(export_noise(Scratch(), settings_of_type(type, flags)),
                      ContainsSubstring(cause));
  }
}

TEST_CASE("a config that vitpar cannot follow is refused by its key", "[checkpoint]") {
  const std::map<std::string, std::vector<std::string>> members_by_type{
      {"gpt2",
       {R"("scale_attn_weights": false)", R"("scale_attn_by_inverse_layer_idx": true)",
        R"("activation_function": "silu")", R"("activation_function": 3)", R"("n_head": 0)",
        R"("n_layer": 99999999999)", R"("n_embd": "8")", R"("hidden_size": 1e300)",
        R"("layer_norm_epsilon": NaN)", R"("attn_pdrop": Infinity)", R"("model_type": ["gpt2"])",
        R"("tie_word_embeddings": "no")", R"("configuration_files": [1])",
        R"("transformers_weights": "../hf/model.safetensors")", R"("transformers_weights": 1)"}},
      {"opt", {R"("do_layer_norm_before": false)", R"("word_embed_proj_dim": 4)"}},
      {"gpt_neox", {R"("rope_parameters": {"rope_type": "yarn"})", R"("rope_parameters": 1)"}},
      {"llama",
       {R"("rope_scaling": {"type": "dynamic", "factor": 2}, "rope_parameters": {"rope_theta": 9})",
        R"("rope_scaling": {"rope_type": "longrope"})",
        R"("rope_scaling": {"type": "linear", "factor": 0.5})",
        R"("rope_scaling": {"type": "llama3", "factor": 8})",
        R"("rope_scaling": {"type": "yarn", "factor": 2, "mscale": "1"})",
        R"("rope_scaling": {"type": "yarn", "factor": 2, "truncate": 0.5})",
        R"("partial_rotary_factor": 0.5, "rope_scaling": {"type": "linear", "factor": 2})",
        R"("rope_parameters": {"full_attention": {"rope_theta": 9}})", R"("head_dim": 0)",
        R"("hidden_act": "gelu")", R"("is_causal": false)",
        R"("quantization_config": {"quant_method": "fp8"})",
        R"("per_layer_config": {"0": {"rms_norm_eps": 1}})"}},
      {"qwen3",
       {R"("sliding_window": 0)", R"("sliding_window": null)", R"("use_sliding_window": false)",
        R"("use_sliding_window": 1)", R"("layer_types": ["linear_attention"])",
        R"("layer_types": [])", R"("max_window_layers": "1", "layer_types": null)",
        R"("original_max_position_embeddings": 0)"}},
      {"smollm3",
       {R"("no_rope_layers": [])", R"("no_rope_layers": ["1"])",
        R"("no_rope_layer_interval": 0, "no_rope_layers": null)"}},
      {"vit",
       {R"("patch_size": [2, 3])", R"("image_size": [])", R"("image_size": [4, null])",
        R"("qkv_bias": 0)"}},
      {"vit_mae", {R"("mask_ratio": 1)", R"("decoder_hidden_size": 0)", R"("norm_pix_loss": 1)"}},
      {"dinov2", {R"("mlp_ratio": "4")", R"("mlp_ratio": 1e30)", R"("image_size": [4, 8])"}}};
  for (const auto& [type, all_members] : members_by_type) {
    const Scratch scratch;
    export_noise(scratch, settings_of_type(type));
    const std::string sound = read_file(scratch / "hf/config.json");
    for (const std::string& members : all_members) {
      scratch.write("hf/config.json", sound);
      amend_exported_config(scratch, members);
      CHECK_THAT(outcome_of_import(scratch),
                 ContainsSubstring("refused: ") &&
                     ContainsSubstring(members.substr(1, members.find('"', 1) - 1)));
    }
  }
}

TEST_CASE("damaged or oversized files of a Hugging Face folder are refused", "[checkpoint]") {
  const Scratch scratch;
  export_noise(scratch, settings_of_type("llama"));
  std::filesystem::rename(scratch / "hf", scratch / "sound");
  const auto restore = [&] {
    std::filesystem::remove_all(scratch / "hf");
    std::filesystem::copy(scratch / "sound", scratch / "hf");
  };
  const auto check_refused = [&](const std::string& cause) {
    CHECK_THAT(outcome_of_import(scratch),
               ContainsSubstring("refused: ") && ContainsSubstring(cause));
    restore();
  };
  restore();
  for (const auto& [members, cause] : std::map<std::string, std::string>{
           {R"("vocab_size": 2000000000)", "where config.json means"},
           {R"("num_hidden_layers": 3)", "no tensor model.layers.1."},
           {R"("num_key_value_heads": 3)", "does not divide"},
           {R"("a": )" + std::string(100'000, '['), " deep"}}) {
    amend_exported_config(scratch, members);
    check_refused(cause);
  }
  scratch.write("hf/config.json", "[]");
  check_refused("must hold a JSON object");
  std::filesystem::resize_file(scratch / "hf/config.json", int64_t{1} << 36);
  check_refused("such a file may have");
  scratch.write("hf/adapter_config.json", "{}");
  check_refused("PEFT adapter");
  std::filesystem::rename(scratch / "hf/model.safetensors", scratch / "hf/model.fp16.safetensors");
  check_refused("it has only model.fp16.safetensors");

  for (const char* index : {"{}", R"({"weight_map": []})", R"({"weight_map": {"a": 1}})",
                            R"({"weight_map": {"a": "../sound/model.safetensors"}})"}) {
    std::filesystem::remove(scratch / "hf/model.safetensors");
    scratch.write("hf/model.safetensors.index.json", index);
    check_refused("weight_map");
  }
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return concat(R"({"dtype": "F32", "shape": )", shape, R"(, "data_offsets": )", offsets, "}");
  };
  for (const auto& [entries, cause] : std::map<std::string, std::string>{
           {"1", "a dtype, a shape"},
           {entry("[-1]", "[0, 4]"), "a dtype, a shape"},
           {entry("[1]", R"(["0", 4])"), "a dtype, a shape"},
           {entry("[1]", "[0, 18446744073709551615]"), "a dtype, a shape"},
           {entry("[1000000000000]", "[0, 4000000000000]"), "cut short"},
           {entry("[4294967296, 4294967296]", "[0, 0]"), "impossible shape"},
           {entry("[2]", "[0, 4]"), "does not fit"},
           {entry("[1]", "[0, 4]") + R"(, "b": )" + entry("[1]", "[0, 4]"), "overlap"}}) {
    const std::string header = concat(R"({"a": )", entries, "}");
    std::string length(8, '\0');
    length[0] = static_cast<char>(header.size());
    scratch.write("hf/model.safetensors", concat(length, header, "1234"));
    check_refused(cause);
  }

  // Any outcome but another exception will do.
  const Random random(3, "damage");
  for (uint64_t draw = 0; draw < 200; ++draw) {
    const std::string name = draw % 2 == 0 ? "hf/config.json" : "hf/model.safetensors";
    const std::string sound = read_file(scratch / name);
    std::string damaged = sound;
    const std::string_view letters = "0123456789-.e\"[]{},:N\\";
    damaged[random.bits(draw, 0) % std::min<size_t>(sound.size(), 1200)] =
        letters[random.bits(draw, 1) % letters.size()];
    scratch.write(name, damaged);
    outcome_of_import(scratch);
    scratch.write(name, sound);
  }
}

TEST_CASE("import says what it leaves behind, and export what the run has changed",
          "[checkpoint]") {
  const Scratch source;
  export_noise(source, settings_of_type("opt"));
  amend_exported_config(source, R"("layerdrop": 0.5, "activation_function": "gelu_python",
      "torch_dtype": "float16", "dtype": null, "auto_map": {"AutoModel": "own.Model"},
      "own": [NaN, "a\udc80\ud83d\ude00"], "enable_bias": false)");
  source.write("hf/LICENSE", "terms");
  source.write("hf/corpus.txt", std::string((1 << 20) + 1, 'a'));
  CHECK_THAT(outcome_of_import(source),
             ContainsSubstring("layerdrop is 0.5") && ContainsSubstring("auto_map") &&
                 ContainsSubstring("will lack corpus.txt") &&
                 ContainsSubstring("no use for model.decoder.layers.0.fc1.bias"));

  auto info = checkpoint::Checkpoint(source / "back").info();
  auto settings = train::built_in_settings(info);
  settings.hidden_dropout = 0.25;
  info.optimizer.emplace();
  const Scratch tuned;
  CHECK_THAT(export_noise(tuned, settings, info), ContainsSubstring(" as OPT "));
  CHECK(read_file(tuned / "hf/LICENSE") == "terms");
  CHECK_FALSE(exists(tuned / "hf/corpus.txt"));
  std::string text = read_file(tuned / "hf/config.json");
  REQUIRE_THAT(text, ContainsSubstring(" NaN,"));
  tuned.write("hf/config.json", text.replace(text.find("NaN"), 3, "0"));
  auto config = exported_config(tuned);
  CHECK(config["own"][1] == "a\ufffd\U0001f600");
  CHECK(config["dropout"] == 0.25);
  CHECK(config["activation_function"] == "gelu_python");
  CHECK(config["dtype"] == "float32");
  CHECK_FALSE((config.contains("torch_dtype") || config.contains("auto_map")));
}

}  // namespace vitpar::test
