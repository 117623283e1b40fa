// Translates GPT-NeoX's config files into settings that train the same model in the same way.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "io/files.h"
#include "neox_keys.h"
#include "neox_reader.h"
#include "schema.h"
#include "sources.h"
#include "vitpar/core/span.h"

namespace vitpar::config {
namespace {

bool is_prefix(std::string_view pattern) {
  return pattern.ends_with('.') || pattern.ends_with('-');
}

bool matches(std::string_view name, std::string_view pattern) {
  return is_prefix(pattern) ? name.starts_with(pattern) : name == pattern;
}

// Whether the file maps tokens to ids, as GPT-2's vocab.json does. A tokenizer.json starts with a
// key whose value is no number.
bool is_bare_vocabulary(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    return false;
  }
  const std::string start = io::GzipReader(path).read(4096);
  const size_t key_end = io::end_of_string(start, std::min(start.find('"'), start.size()));
  const size_t value = start.find_first_not_of(": \t\r\n", key_end + 1);
  return value != std::string::npos && start[value] >= '0' && start[value] <= '9';
}

class NeoxTranslation : NeoxReader {
 public:
  NeoxTranslation(const std::vector<Entry>& entries, const Settings& above,
                  std::vector<std::string>& problems)
      : NeoxReader(above) {
    for (const auto& [option, value] : {std::pair{"hidden-dropout", "0"},
                                        {"attention-dropout", "0"},
                                        {"weight-decay", "0.1"},
                                        {"lr", "1e-3"},
                                        {"lr-warmup-fraction", "0.01"},
                                        {"lr-rules", "neox"}}) {
      set(option, "", value);
    }
    for (const Entry& entry : entries) {
      if (!entry.words.empty() && entry.words[0] != "None") {
        keys_[entry.name] = entry;
      }
    }
    for (const auto& [name, entry] : keys_) {
      if (problems.size() <= kMostProblems) {
        collect_problem(problems, [&, &entry = entry] { sort_out(entry); });
      }
    }
    for (const auto part : {&NeoxTranslation::layout, &NeoxTranslation::attention,
                            &NeoxTranslation::norms_and_positions, &NeoxTranslation::mlp,
                            &NeoxTranslation::initialisation, &NeoxTranslation::optimizer,
                            &NeoxTranslation::precision, &NeoxTranslation::saving,
                            &NeoxTranslation::tokenizer, &NeoxTranslation::data_paths}) {
      collect_problem(problems, [&] { (this->*part)(); });
    }
  }

  const Settings& layer() const { return layer_; }

 private:
  void sort_out(const Entry& entry) {
    const auto is_it = [&](const std::string& pattern) { return matches(entry.name, pattern); };
    const auto lacking = std::ranges::find_if(neox::kLacking, is_it, &neox::Lacking::key);
    if (const auto copied = neox::kCopied.find(entry.name); copied != neox::kCopied.end()) {
      copy(copied->second.empty() ? entry.name : copied->second, entry.name,
           entry.name != "lr" || !keys_.contains("optimizer.params.lr"));
    } else if (lacking != neox::kLacking.end()) {
      const auto word = read_switch(entry.words[0]) == false ? "false" : entry.words[0];
      require(std::ranges::count(lacking->harmless, word) > 0,
              entry.at_place(fmt::format("{} is not supported: vitpar has no {}", entry.typed,
                                         lacking->feature)));
    } else if (std::ranges::any_of(neox::kTuning, is_it)) {
      layer_.ignored.push_back(entry.typed);
    } else if (std::ranges::none_of(neox::kComputed, is_it)) {
      auto names = neox::kComputed;
      names.insert(names.end(), neox::kTuning.begin(), neox::kTuning.end());
      for (const auto& [name, option] : neox::kCopied) {
        names.push_back(name);
      }
      std::erase_if(names, [](const std::string& name) { return is_prefix(name); });
      std::string nearest = fmt::format("{}", fmt::join(nearest_names(entry.name, names), " or "));
      std::ranges::replace(nearest, '-', '_');
      throw InputError(entry.at_place(
          fmt::format("unknown or unsupported GPT-NeoX key {}{}", entry.typed,
                      find_option(entry.name) != nullptr ? "; vitpar's own settings go to --config"
                      : nearest.empty()                  ? ""
                                                         : "; did you mean " + nearest + "?")));
    }
  }

  void layout() {
    set("pipeline-model-parallel-size", "pipe-parallel-size",
        std::max(number("pipe-parallel-size", 0), 1.0));
    if (is_on("checkpoint-activations")) {
      set("recompute-granularity", "checkpoint-activations", "full");
    }
  }

  // attention_config alternates lists of attention kinds with their repeat counts.
  void attention() {
    const std::string key = "attention-config";
    if (!keys_.contains(key)) {
      return;
    }
    double kinds = 0;
    double layers = 0;
    for (const std::string& word : keys_[key].words) {
      if (word == "all") {
        layers = NAN;
      } else if (const auto repeats = read_number(word)) {
        layers += std::exchange(kinds, 0) * *repeats;
      } else {
        expect(word == "global" || word == "flash", key,
               "only global and flash: it has no sparse attention, Mamba, RWKV or gMLP");
        ++kinds;
      }
    }
    const auto own = static_cast<double>(layer_.num_layers.value_or(0));
    expect(std::isnan(layers) || own == 0 || layers + kinds == own, key,
           fmt::format("one that covers the {} layers", own));
  }

  void norms_and_positions() {
    set("normalization", "norm",
        choose("norm", "layernorm",
               {{"layernorm", "LayerNorm"},
                {"rmsnorm", "RMSNorm"},
                {"te_layernorm", "LayerNorm"},
                {"te_rmsnorm", "RMSNorm"}}));
    const bool rms = in_effect().normalization == "RMSNorm";
    set("norm-epsilon", "", rms ? 1e-8 : 1e-5);
    copy("norm-epsilon", "rms-norm-epsilon", rms);
    copy("norm-epsilon", "layernorm-epsilon", !rms);
    set("position-embedding-type", "pos-emb",
        choose("pos-emb", "learned", {{"learned", "learned_absolute"}, {"rotary", "rope"}}));
    const bool rope = in_effect().position_embedding_type == "rope";
    copy("rotary-percent", "rotary-pct", rope);
    copy("rotary-base", "rotary-emb-base", rope);
  }

  void mlp() {
    set("disable-bias-attention", "use-bias-in-attn-linear",
        !is_on("use-bias-in-attn-linear", true));
    set("disable-bias-mlp", "use-bias-in-mlp", !is_on("use-bias-in-mlp", true));
    const std::string activation =
        choose("activation", "gelu",
               {{"gelu", is_on("bias-gelu-fusion") ? "gelu-tanh" : "gelu"},
                {"relu", "relu"},
                {"swiglu", "swiglu"}});
    if (activation == "swiglu") {
      set("swiglu", "activation", true);
    } else {
      set("activation", first_given({"activation", "bias-gelu-fusion"}), activation);
    }
    if (keys_.contains("expansion-factor")) {
      expect(!keys_.contains("intermediate-size"), "expansion-factor", "it or intermediate_size");
    }
    const Settings s = in_effect();
    const auto hidden = static_cast<double>(s.hidden_size.value_or(0));
    const auto size = static_cast<int64_t>(
        number("intermediate-size", number("expansion-factor", 4, /*whole=*/false) * hidden));
    const auto multiple = std::max<int64_t>(std::llround(number("mlp-multiple-of", 1)), 1);
    if (hidden > 0) {
      // A gated MLP's 3 matrices share the parameters of 2, and NeoX fuses the gate and up
      // matrices.
      set("ffn-hidden-size", first_given({"intermediate-size", "expansion-factor"}),
          round_up(s.swiglu ? size / 3 : size, multiple));
    }
  }

  void initialisation() {
    const Choices methods{{"normal", "normal"},
                          {"scaled_normal", "scaled"},
                          {"small_init", "small"},
                          {"wang_init", "wang"}};
    const Settings s = in_effect();
    const auto hidden = static_cast<double>(s.hidden_size.value_or(1));
    const auto layers = static_cast<double>(s.num_layers.value_or(1));
    const std::map<std::string, double> deviations{
        {"normal", s.init_method_std},
        {"scaled", s.init_method_std / std::sqrt(2 * layers)},
        {"small", std::sqrt(2 / (5 * hidden))},
        {"wang", 2 / (layers * std::sqrt(hidden))}};
    set("init-method-std", first_given({"init-method", "init-method-std"}),
        deviations.at(choose("init-method", "normal", methods)));
    set("output-init-std", "output-layer-init-method",
        deviations.at(choose("output-layer-init-method", "scaled_normal", methods)));
  }

  void optimizer() {
    choose("optimizer.type", "Adam", {{"Adam", ""}, {"cpu_adam", ""}});
    if (const std::string key = "optimizer.params.betas"; keys_.contains(key)) {
      expect(keys_[key].words.size() == 2, key, "two numbers");
      set("adam-beta1", key, keys_[key].words[0]);
      set("adam-beta2", key, keys_[key].words[1]);
    }
  }

  void precision() {
    std::string type =
        keys_.contains("precision")
            ? choose("precision", "", {{"fp16", "fp16"}, {"bfloat16", "bf16"}, {"fp32", "fp32"}})
            : "";
    std::string source = "precision";
    for (const std::string half : {"fp16", "bf16"}) {
      const std::string key = half + ".enabled";
      if (keys_.contains(key) && is_on(key)) {
        expect(type.empty() || type == half, key,
               fmt::format("one precision, and {} is set", type));
        type = half;
        source = key;
      }
    }
    if (type == "fp16" || type == "bf16") {
      set(type, source, true);
    } else if (type == "fp32") {  // set explicitly, or a resumed run would keep its precision
      set("fp16", source, false);
      set("bf16", source, false);
    }
    if (const double fixed = number("fp16.loss-scale", 0, /*whole=*/false); fixed > 0) {
      set("loss-scale", "fp16.loss-scale", fixed);
    }
    set("initial-loss-scale", "fp16.initial-scale-power",
        std::exp2(number("fp16.initial-scale-power", 16)));
  }

  void saving() {
    const bool saves = in_effect().save.has_value();
    copy("save-interval", "checkpoint-factor", saves);
    copy("extra-save-iters", "extra-save-iters", saves);
    copy("keep-last", "keep-last-n-checkpoints", saves);
  }

  bool names_gpt2_files() {
    const std::string own = keys_.contains("vocab-file") ? only_word("vocab-file") : "";
    return (above_.merge_file || keys_.contains("merge-file")) && !above_.tokenizer_model &&
           is_bare_vocabulary(above_.vocab_file.value_or(own));
  }

  void tokenizer() {
    std::string type = choose("tokenizer-type", "GPT2BPETokenizer",
                              {{"GPT2BPETokenizer", "GPT2BPETokenizer"},
                               {"HFTokenizer", "HFTokenizer"},
                               {"SPMTokenizer", "GPTSentencePieceTokenizer"}});
    const bool has_file =
        keys_.contains("vocab-file") || above_.vocab_file || above_.tokenizer_model;
    const bool needs_none = above_.mock_data || (above_.vocab_size && !has_file);
    const bool applies = !above_.tokenizer_type && !needs_none;
    if (applies && type == "HFTokenizer" && names_gpt2_files()) {
      // Pythia's configs name HFTokenizer, while local_setup.yml names GPT-2's files.
      type = "GPT2BPETokenizer";
      layer_.ignored.push_back(keys_["tokenizer-type"].typed +
                               " (the tokenizer's files are GPT-2's kind, and are read as such)");
    }
    if (applies) {
      set("tokenizer-type", "tokenizer-type", type);
    } else {
      copy("tokenizer-type", "tokenizer-type", false);
    }
    const bool keeps_files = applies || above_.tokenizer_type == type;
    copy(type == "GPTSentencePieceTokenizer" ? "tokenizer-model" : "vocab-file", "vocab-file",
         keeps_files && !above_.vocab_file);
    copy("merge-file", "merge-file", keeps_files);
  }

  void data_paths() {
    const bool replaced = !above_.data_path.empty() || above_.mock_data;
    for (const std::string part : {"train", "valid", "test"}) {
      const std::string key = part + "-data-paths";
      const std::string weights_key = part + "-data-weights";
      if (!keys_.contains(key) || replaced) {
        continue;
      }
      const auto& paths = keys_[key].words;
      auto weights = std::vector<std::string>(paths.size(), "1");
      if (keys_.contains(weights_key)) {
        weights = keys_[weights_key].words;
        expect(weights.size() == paths.size(), weights_key, "one weight for each path");
      }
      std::vector<std::string> words;
      for (size_t i = 0; i < paths.size(); ++i) {
        words.insert(words.end(), {weights[i], paths[i]});
      }
      set(part + "-data-path", key, paths.size() == 1 ? paths : words);
    }
    if (keys_.contains("split")) {
      std::ranges::replace(keys_["split"].words[0], '/', ',');
      copy("split", "split", layer_.train_data_path.empty());
    }
  }
};

}  // namespace

bool is_neox_key(std::string_view name) {
  const auto is_it = [&](const std::string& pattern) { return matches(name, pattern); };
  return neox::kCopied.contains(std::string(name)) || std::ranges::any_of(neox::kComputed, is_it) ||
         std::ranges::any_of(neox::kTuning, is_it) ||
         std::ranges::any_of(neox::kLacking, is_it, &neox::Lacking::key);
}

Settings read_neox_config(const Settings& above, std::vector<std::string>& problems) {
  std::vector<Entry> entries;
  for (const std::string& path : above.neox_config) {
    collect_problem(problems, [&] {
      std::error_code ignored;
      const bool lacks_ending = !std::filesystem::exists(path, ignored) &&
                                std::filesystem::exists(path + ".yml", ignored);
      std::ranges::move(read_entries(lacks_ending ? path + ".yml" : path),
                        std::back_inserter(entries));
    });
  }
  for (Entry& entry : entries) {
    entry.name = entry.name == "gas" ? "gradient-accumulation-steps" : entry.name;
  }
  return NeoxTranslation(without_repeats(entries, problems), above, problems).layer();
}

}  // namespace vitpar::config
