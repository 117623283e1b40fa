// Builds the plan of `vitpar generate` from the flags and an imported model's generation settings.

#include "generation_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "data/tokenizer_folder.h"
#include "huggingface/companions.h"
#include "io/json_fields.h"

namespace vitpar::train {
namespace {

// The keys of one file, and which of them have been used.
class GenerationKeys {
 public:
  GenerationKeys(nlohmann::json keys, int64_t vocab_size)
      : keys_(std::move(keys)), vocab_size_(vocab_size) {}

  void drop(const std::string& key) { keys_.erase(key); }

  const nlohmann::json& take(const std::string& key) {
    const auto& value = io::json_member(keys_, key);
    if (!value.is_null()) {
      taken_.push_back(key + " " + io::json_excerpt(value));
    }
    return value;
  }

  template <typename T>
  void read(const std::string& key, T& target) {
    if (const auto& value = take(key); !value.is_null()) {
      target = io::json_as<T>(value, key);
    }
  }

  template <typename T>
  void read(const std::string& key, std::optional<T>& target) {
    if (!io::json_member(keys_, key).is_null()) {
      read(key, target.emplace());
    }
  }

  template <typename Target>
  void read_within(const std::string& key, Target& target, double least, double most) {
    read(key, target);
    const double value = io::json_field(keys_, key, least);
    require(value >= least && value <= most, "its ", key, " cannot be ", value);
  }

  // Reads one id or a list of ids.
  static GenerationPlan::Ids ids_of(const nlohmann::json& value, const std::string& key) {
    GenerationPlan::Ids ids;
    for (const auto& id : value) {
      ids.push_back(io::json_as<int64_t>(id, key));
    }
    return ids;
  }

  // Reads the key's ids, and drops those outside the model's vocabulary.
  GenerationPlan::Ids ids(const std::string& key) {
    auto known = ids_of(take(key), key);
    std::erase_if(known, [&](int64_t id) { return id < 0 || id >= vocab_size_; });
    return known;
  }

  GenerationPlan::Ids sequence_of(const nlohmann::json& value, const std::string& key) const {
    auto sequence = ids_of(value, key);
    require(!sequence.empty() && std::ranges::min(sequence) >= 0 &&
                std::ranges::max(sequence) < vocab_size_,
            "its ", key, " has ", io::json_excerpt(value), ", where ids below ", vocab_size_,
            " are needed");
    return sequence;
  }

  // `harmless` is the value, other than null, that turns the method off.
  void refuse(const std::string& key, const nlohmann::json& harmless, const char* method) const {
    const auto& value = io::json_member(keys_, key);
    require(value.is_null() || value == harmless, "its ", key, " ", io::json_excerpt(value),
            " asks for ", method, ", which vitpar lacks");
  }

  const std::vector<std::string>& taken() const { return taken_; }

 private:
  nlohmann::json keys_;
  int64_t vocab_size_;
  std::vector<std::string> taken_;
};

void read_generation_limits(GenerationKeys& keys, GenerationPlan& plan) {
  constexpr double kLongest = 1e15;
  if (const auto start = keys.ids("bos_token_id"); !start.empty()) {
    plan.start = start[0];
  }
  plan.ends = keys.ids("eos_token_id");
  const size_t before = keys.taken().size();
  keys.read_within("max_new_tokens", plan.max_new_tokens, 1, kLongest);
  if (keys.taken().size() == before) {
    keys.read_within("max_length", plan.max_length, 0, kLongest);
  }
  keys.read_within("min_new_tokens", plan.min_new_tokens, 0, kLongest);
  keys.read("min_length", plan.min_length);
  keys.read("max_time", plan.max_seconds);
  for (const auto& string : keys.take("stop_strings")) {
    plan.stops.kept.push_back(io::json_as<std::string>(string, "stop_strings"));
  }
}

void read_generation_rules(GenerationKeys& keys, GenerationPlan& plan) {
  for (const auto& entry : keys.take("sequence_bias")) {
    require(entry.is_array() && entry.size() == 2, "its sequence_bias needs pairs of ids and bias");
    plan.biases[keys.sequence_of(entry[0], "sequence_bias")] =
        io::json_as<double>(entry[1], "sequence_bias");
  }
  for (const auto& entry : keys.take("bad_words_ids")) {
    auto word = keys.sequence_of(entry, "bad_words_ids");
    if (word.size() > 1 || std::ranges::count(plan.ends, word[0]) == 0) {
      plan.banned.push_back(std::move(word));
    }
  }
  keys.read_within("repetition_penalty", plan.repetition_penalty, 1e-30, 1e30);
  keys.read_within("encoder_repetition_penalty", plan.prompt_reward, 1e-30, 1e30);
  keys.read("no_repeat_ngram_size", plan.unique_ngram);
  keys.read("encoder_no_repeat_ngram_size", plan.unique_prompt_ngram);
  plan.forced_second = keys.ids("forced_bos_token_id");
  plan.forced_last = keys.ids("forced_eos_token_id");
  plan.suppressed = keys.ids("suppress_tokens");
  plan.suppressed_first = keys.ids("begin_suppress_tokens");
  keys.read("exponential_decay_length_penalty", plan.end_growth);
}

void read_sampling_rules(GenerationKeys& keys, GenerationPlan& plan) {
  keys.read_within("temperature", plan.temperature, 0, 1e30);
  keys.read_within("top_h", plan.top_h, 0, 1);
  keys.read_within("top_k", plan.top_k, 0, 1e15);
  keys.read_within("top_p", plan.top_p, 0, 1e30);
  keys.read_within("min_p", plan.min_p, 0, 1);
  keys.read_within("typical_p", plan.typical_p, 0, 1e30);
  keys.read("epsilon_cutoff", plan.epsilon_cutoff);
  keys.read("eta_cutoff", plan.eta_cutoff);
}

// The keys that are not read here concern beams, caches, speed and what transformers returns, or
// are unknown to transformers too.
void read_generation_keys(GenerationKeys& keys, std::optional<bool> samples, GenerationPlan& plan) {
  keys.refuse("num_beams", 1, "beam search");
  keys.refuse("num_return_sequences", 1, "several texts");
  keys.refuse("constraints", nullptr, "constrained beam search");
  keys.refuse("force_words_ids", nullptr, "constrained beam search");
  keys.refuse("dola_layers", nullptr, "DoLa");
  keys.refuse("guidance_scale", 1, "classifier-free guidance");
  keys.refuse("token_healing", false, "token healing");
  keys.refuse("watermarking_config", nullptr, "a watermark");
  plan.samples = samples.value_or(false);
  if (!samples) {
    keys.read("do_sample", plan.samples);
  }
  if (plan.samples) {
    read_sampling_rules(keys, plan);
  } else if (!samples) {
    keys.refuse("penalty_alpha", 0, "contrastive search");
  }
  read_generation_limits(keys, plan);
  read_generation_rules(keys, plan);
}

// The name and the keys of the file that transformers would read after an export.
std::pair<std::string, nlohmann::json> generation_file_of(const checkpoint::Info& info,
                                                          const config::Settings& stored) {
  auto files = info.companions;
  auto source = data::TokenizerFolder(files).read_object("config.json");
  huggingface::export_tokenizer(info, stored, source, files);
  const std::string name = "generation_config.json";
  if (files.contains(name)) {
    return {name, data::TokenizerFolder(files).read_object(name)};
  }
  return {"config.json", source};
}

void take_imported_settings(const config::Settings& flags, const checkpoint::Info& info,
                            const config::Settings& stored, GenerationPlan& plan) {
  const auto [name, file] = generation_file_of(info, stored);
  GenerationKeys keys(file, stored.vocab_size.value_or(0));
  for (const std::string& key : flags.ignore_generation_keys) {
    require(file.contains(key), "--ignore-generation-keys names ", key, ", which the model's ",
            name, " does not have");
    keys.drop(key);
  }
  std::optional<bool> samples;
  for (std::string flag : {"temperature", "top-k", "top-p", "min-p"}) {
    if (config::is_given(flags, flag)) {
      samples = flags.temperature > 0;
      std::ranges::replace(flag, '-', '_');
      keys.drop(flag);
    }
  }
  if (config::is_given(flags, "max-new-tokens")) {
    keys.drop("max_new_tokens");
    keys.drop("max_length");
  }
  if (flags.min_new_tokens) {
    keys.drop("min_new_tokens");
    keys.drop("min_length");
  }
  if (!flags.stop.empty()) {
    keys.drop("stop_strings");
  }
  if (config::is_given(flags, "repetition-penalty")) {
    keys.drop("repetition_penalty");
  }
  plan.top_k = config::is_given(flags, "top-k") ? plan.top_k : 50;  // transformers' default
  try {
    read_generation_keys(keys, samples, plan);
  } catch (const InputError& cause) {
    throw InputError(fmt::format(
        "cannot follow the model's {}: {}; --ignore-generation-keys KEY passes over a key", name,
        cause.what()));
  }
  plan.samples = plan.samples && plan.temperature > 0;
  if (!keys.taken().empty()) {
    plan.notes = fmt::format("from the model's {}: {}\n", name, fmt::join(keys.taken(), ", "));
  }
  if (!samples && !plan.samples) {
    plan.notes += "taking the likeliest token, as transformers would; --temperature 1 samples\n";
  } else if (plan.samples && !file.contains("top_k") && !config::is_given(flags, "top-k")) {
    plan.notes +=
        "drawing among the 50 likeliest tokens, as transformers would; --top-k 0 for all\n";
  }
}

}  // namespace

GenerationPlan plan_generation(const config::Settings& flags, const checkpoint::Info& info,
                               const config::Settings& stored, const data::Tokenizer& tokenizer) {
  require(flags.repetition_penalty > 0, "--repetition-penalty must be above 0; 1 is none");
  constexpr int64_t kAnswerTokens = 1024;
  const bool is_an_answer = flags.chat && !config::is_given(flags, "max-new-tokens");
  GenerationPlan plan{.start = stored.eod_id ? stored.eod_id : tokenizer.info().eod,
                      .stops = {.cut = flags.stop},
                      .max_new_tokens = is_an_answer ? kAnswerTokens : flags.max_new_tokens,
                      .min_new_tokens = flags.min_new_tokens,
                      .repetition_penalty = flags.repetition_penalty,
                      .samples = flags.temperature > 0,
                      .temperature = flags.temperature,
                      .top_k = flags.top_k,
                      .top_p = flags.top_p,
                      .min_p = flags.min_p};
  const bool is_imported = info.companions.contains("config.json") || !info.special_tokens.empty();
  plan.context = stored.seq_length.value_or(0);
  if (is_imported || stored.sft) {
    // The model has learnt all its positions before, however short the fine-tuning's samples were.
    plan.context = stored.max_position_embeddings.value_or(plan.context);
  }
  if (is_imported) {
    take_imported_settings(flags, info, stored, plan);
    return plan;
  }
  require(flags.ignore_generation_keys.empty(),
          "--ignore-generation-keys is for an imported model, and this one has no such keys");
  if (plan.start && *plan.start < stored.vocab_size.value_or(0)) {
    plan.ends = {*plan.start};
  }
  return plan;
}

}  // namespace vitpar::train
