// Translates Megatron-LM's other flags and values into options with the same meaning.

#include "megatron.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <sstream>

#include "megatron_flags.h"
#include "schema.h"
#include "vitpar/config/patterns.h"

namespace vitpar::config::megatron {
namespace {

// The option that a flag stands for, and its value unless it takes the flag's.
struct Alias {
  std::string option;
  std::string value;
};

const std::map<std::string, std::vector<Alias>, std::less<>> kAliases{
    {"activations-checkpoint-method", {{"recompute-granularity", "full"}}},
    // Megatron-LM had no gradient accumulation in the days of this name.
    {"batch-size", {{"micro-batch-size"}, {"gradient-accumulation-steps", "1"}}},
    {"checkpoint-activations", {{"recompute-granularity", "full"}}},
    {"data-parallel-sharding-strategy", {{"zero-stage"}}},
    {"ds-sequence-parallel-size", {{"ulysses-size"}}},
    {"encoder-num-layers", {{"num-layers"}}},
    {"encoder-seq-length", {{"seq-length"}}},
    {"layernorm-epsilon", {{"norm-epsilon"}}},
    {"model-parallel-size", {{"tensor-model-parallel-size"}}},
    {"null-tokenizer-eod-id", {{"eod-id"}}},
    {"openai-gelu", {{"activation", "gelu-tanh"}}},
    {"override-lr-scheduler", {{"override-opt-param-scheduler", "true"}}},
    {"padded-vocab-size", {{"vocab-size"}}},
    {"persistent-save-interval", {{"save-interval"}}},
    {"recompute-activations", {{"recompute-granularity", "selective"}}},
    {"squared-relu", {{"activation", "squared-relu"}}},
    {"use-checkpoint-lr-scheduler", {{"use-checkpoint-opt-param-scheduler", "true"}}},
    {"use-rotary-position-embeddings", {{"position-embedding-type", "rope"}}},
    {"warmup", {{"lr-warmup-fraction"}}}};

// By option and value.
const std::map<std::pair<std::string, std::string>, std::string> kValueAliases{
    {{"optimizer", "dist_muon"}, "muon"},
    {{"tokenizer-type", "HuggingFaceTokenizer"}, "HFTokenizer"},
    {{"tokenizer-type", "SFTTokenizer"}, "HFTokenizer"},
    {{"tokenizer-type", "Llama2Tokenizer"}, "GPTSentencePieceTokenizer"},
    {{"tokenizer-type", "SentencePieceTokenizer"}, "GPTSentencePieceTokenizer"},
    {{"zero-stage", "no_shard"}, "0"},
    {{"zero-stage", "optim"}, "1"},
    {{"zero-stage", "optim_grads"}, "2"},
    {{"zero-stage", "optim_grads_params"}, "3"}};

// The values that need a missing feature, by option or flag.
const std::map<std::string, ForeignTable> kOtherValues{
    {"moe-router-load-balancing-type",
     {{"aux_loss global_aux_loss quantile_balancing sinkhorn", "",
       "its result depends on which samples share a microbatch, and so on the layout; give "
       "seq_aux_loss, which balances each sample. A sigmoid router can also balance the global "
       "batch, with --moe-router-enable-expert-bias"}}},
    {"moe-router-score-function", {{"sqrtsoftplus", "other kind of router or expert"}}},
    {"muon-tp-mode",
     {{"blockwise", "",
       "it makes the update depend on the layout; leave the flag out, and vitpar orthogonalizes "
       "whole matrices"}}},
    {"position-embedding-type", {{"mrope none relative", "other position encoding"}}},
    {"tokenizer-type",
     {{"BertWordPieceCase BertWordPieceLowerCase MultimodalTokenizer NullMultimodalTokenizer "
       "TikTokenizer",
       "other tokenizer", "HFTokenizer reads a tokenizer.json"}}}};

void refuse_other_value(const Entry& entry, Settings& layer) {
  if (const auto other = kOtherValues.find(entry.name);
      other != kOtherValues.end() && entry.words.size() == 1) {
    const std::string& word = entry.words[0];
    ignore_or_refuse(other->second, {entry.typed + " " + word, word, {}, entry.place}, layer);
  }
}

// A switch that has no effect if the other settings are as `holds` says, and is otherwise refused.
struct Conditional {
  std::string_view name;
  bool (*holds)(const Settings&);
  std::string_view advice;
};

constexpr std::array kConditionals{
    Conditional{"no-position-embedding", has_rope,
                "it goes only with --position-embedding-type rope"},
    Conditional{
        "no-load-optim", [](const Settings& s) { return !s.load || s.finetune || s.skip_train; },
        "--load resumes a run, with its optimizer's state; --finetune takes only the weights"},
    Conditional{"exit-on-missing-checkpoint",
                [](const Settings& s) { return !s.load || s.load != s.save || s.finetune; },
                "a run whose --load is its --save starts afresh if there is no checkpoint"}};

bool is_fsdp(std::string_view name) {
  return name == "use-megatron-fsdp" || name == "use-torch-fsdp2";
}

bool names_a_list_of_data(std::string_view name) {
  return name == "data-args-path" || name == "per-split-data-args-path";
}

std::vector<std::string> words_in(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// The file has the words of --data-path, or for each split those of its flag.
std::vector<Entry> read_list_of_data(const Entry& entry) {
  require(entry.words.size() == 1, entry.at_place(entry.typed + " takes one file"));
  const std::string& path = entry.words[0];
  if (entry.name == "data-args-path") {
    const auto words = words_in(read_settings_text(path));
    require(!words.empty(), path, " names no data");
    return {{entry.typed, "data-path", words, path}};
  }
  std::vector<Entry> splits = read_entries(path);
  for (Entry& split : splits) {
    require(
        split.name == "train" || split.name == "valid" || split.name == "test",
        split.at_place(fmt::format("the keys are train, valid and test, and not {}", split.typed)));
    split.name += "-data-path";
    split.words = split.words.size() == 1 ? words_in(split.words[0]) : split.words;
  }
  std::erase_if(splits, [](const Entry& split) { return split.is_null || split.words.empty(); });
  require(!splits.empty(), path, " names no data");
  return splits;
}

// The name of a flag or a key, from the way it was typed.
std::string name_of_typed(std::string typed) {
  std::ranges::replace(typed, '_', '-');
  return typed.substr(typed.starts_with("--") ? 2 : 0);
}

}  // namespace

bool has_flag(std::string_view name) {
  return kAliases.contains(name) || is_fsdp(name) || names_a_list_of_data(name) ||
         std::ranges::count(kConditionals, name, &Conditional::name) > 0 ||
         has_name(kOtherFlags, name);
}

std::optional<std::vector<Entry>> translate_flag(const Entry& entry, Settings& layer) {
  if (!has_flag(entry.name)) {
    return std::nullopt;
  }
  refuse_other_value(entry, layer);
  std::vector<Entry> entries;
  const bool is_off =
      entry.is_null || (entry.words.size() == 1 && read_switch(entry.words[0]) == false);
  if (const auto aliases = kAliases.find(entry.name); aliases != kAliases.end()) {
    for (const auto& [option, value] : aliases->second) {
      if (value.empty() || !is_off) {
        entries.push_back(
            {entry.typed, option, value.empty() ? entry.words : std::vector{value}, entry.place});
      }
    }
  } else if (is_fsdp(entry.name)) {
    // Only a default, which --data-parallel-sharding-strategy overrides wherever it stands.
    if (!is_off && !layer.zero_stage) {
      take({entry.typed, "zero-stage", {"3"}, entry.place}, layer);
    }
  } else if (names_a_list_of_data(entry.name)) {
    entries = entry.is_null ? entries : read_list_of_data(entry);
  } else if (!ignore_or_refuse(kOtherFlags, entry, layer) && !is_off) {
    layer.ignored.push_back(entry.typed);  // `complete` checks its condition
  }
  return entries;
}

bool translate_value(Entry& entry, Settings& layer) {
  if (entry.words.size() != 1) {
    return true;
  }
  std::string& word = entry.words[0];
  if (entry.name == "tokenizer-type" && word == "NullTokenizer" &&
      option_named("mock-data").is_for(layer.program)) {
    layer.tokenizer_type.reset();
    layer.origins[entry.name] = {Origin::user, entry.place};
    return false;
  }
  if (const auto alias = kValueAliases.find({entry.name, word}); alias != kValueAliases.end()) {
    word = alias->second;
  } else if (entry.name == "split" && word.size() > 2 && word.starts_with('\'') &&
             word.ends_with('\'')) {
    word = word.substr(1, word.size() - 2);  // Megatron-LM's Llama scripts leave these quotes on
  }
  refuse_other_value(entry, layer);
  return true;
}

void complete(Settings& settings, std::vector<std::string>& problems) {
  for (const std::string& typed : settings.ignored) {
    const auto conditional =
        std::ranges::find(kConditionals, name_of_typed(typed), &Conditional::name);
    if (conditional != kConditionals.end() && !conditional->holds(settings)) {
      collect_problem(problems, [&] { refuse_for(typed, "", conditional->advice); });
    }
  }
  if (settings.tokenizer_type) {
    return;
  }
  // Only NullTokenizer gives the option an origin and no value. Its last id ends a document.
  if (settings.origins.erase("tokenizer-type") > 0) {
    if (!settings.vocab_size) {
      problems.emplace_back("--tokenizer-type NullTokenizer needs --vocab-size");
    } else if (!settings.eod_id) {
      settings.eod_id = *settings.vocab_size - 1;
      settings.origins["eod-id"] = {Origin::preset, "NullTokenizer's default"};
    }
  } else if (settings.vocab_file && settings.merge_file) {
    settings.tokenizer_type = "GPT2BPETokenizer";
    settings.origins["tokenizer-type"] = option_named("merge-file").origin(settings);
  }
}

}  // namespace vitpar::config::megatron
