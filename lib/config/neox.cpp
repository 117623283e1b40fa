// Translates GPT-NeoX's config files into settings that train the same model in the same way.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "io/files.h"
#include "neox_keys.h"
#include "neox_model.h"
#include "schema.h"
#include "sources.h"

namespace vitpar::config {
namespace {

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

class NeoxTranslation : NeoxModel {
 public:
  NeoxTranslation(const std::vector<Entry>& entries, const Settings& above,
                  std::vector<std::string>& problems)
      : NeoxModel(above) {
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
    using Part = void (NeoxTranslation::*)();
    for (const Part part :
         std::initializer_list<Part>{&NeoxTranslation::layout, &NeoxTranslation::attention,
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
    if (const auto copied = neox::kCopied.find(entry.name); copied != neox::kCopied.end()) {
      copy(copied->second.empty() ? entry.name : copied->second, entry.name,
           entry.name != "lr" || !keys_.contains("optimizer.params.lr"));
    } else if (std::ranges::count(neox::kComputed, entry.name) == 0 &&
               !ignore_or_refuse(neox::kOtherKeys, entry, layer_)) {
      auto names = whole_names(neox::kOtherKeys);
      names.insert(names.end(), neox::kComputed.begin(), neox::kComputed.end());
      for (const auto& [name, option] : neox::kCopied) {
        names.push_back(name);
      }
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
    // Older files ask for bf16 inside the fp16 section.
    const std::string in_fp16 =
        choose("fp16.type", "fp16", {{"fp16", "fp16"}, {"bfloat16", "bf16"}});
    for (const auto& [key, half] : Choices{{"fp16.enabled", in_fp16}, {"bf16.enabled", "bf16"}}) {
      if (is_on(key)) {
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
    if (is_on("no-load-optim")) {
      layer_.ignored.push_back(keys_["no-load-optim"].typed);  // on Megatron-LM's condition
    }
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
  return neox::kCopied.contains(std::string(name)) ||
         std::ranges::count(neox::kComputed, name) > 0 || has_name(neox::kOtherKeys, name);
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
    // That section's keys go to DeepSpeed as if they stood at the top.
    if (const std::string_view extra = "deepspeed-extra-args."; entry.name.starts_with(extra)) {
      entry.name.erase(0, extra.size());
    }
    if (const auto name = neox::kOldNames.find(entry.name); name != neox::kOldNames.end()) {
      entry.name = name->second;
    }
  }
  return NeoxTranslation(without_repeats(entries, problems), above, problems).layer();
}

}  // namespace vitpar::config
