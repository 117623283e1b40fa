#include "same_data.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "translate.h"
#include "vitpar/config/roles.h"

namespace vitpar::train {
namespace {

// Nothing if the data are not the checkpoint's; otherwise how they are now read differently.
using Differences = std::optional<std::vector<std::string>>;

Differences same_if(bool same) { return same ? Differences(std::in_place) : std::nullopt; }

std::optional<uint64_t> stored_fingerprint(const checkpoint::Info& info) {
  const std::string& text = info.data_fingerprint;
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return parsed.ec == std::errc() ? std::optional(value) : std::nullopt;
}

Differences compare_tokens(const data::TokenData& tokens, const checkpoint::Info& info) {
  return same_if(stored_fingerprint(info) ==
                 (info.format == 1 ? tokens.fingerprint_of_format_1() : tokens.fingerprint()));
}

// An evaluation has not opened the train share, and may have another sequence length.
Differences compare_unopened_tokens(const Start& start, const Input& input) {
  const checkpoint::Info& info = start.checkpoint->info();
  config::Settings stored = stored_settings(info);
  stored.tokenizer_type.reset();
  auto options = token_options(stored, config::derive(stored, 1));
  options.paths = start.settings.data_path;
  options.samples = {info.planned_samples, 0, 0};
  options.tokenizer = input.info.tokenizer;
  options.counts_only = true;
  try {
    return compare_tokens(data::TokenData(options), info);
  } catch (const InputError&) {
    return std::nullopt;  // they have become too short to train on
  }
}

// Whether an evaluation reads the data that its checkpoint's run trained on, or held out.
bool scores_own_data(const Start& start) {
  const config::Settings& s = start.settings;
  return s.skip_train && start.checkpoint->info().optimizer && !s.data_path.empty() &&
         std::ranges::equal(s.data_path, stored_settings(start.checkpoint->info()).data_path, {},
                            place_of, place_of);
}

// Such an evaluation may include what was trained on, but only if the user asks for that.
void note_overlap(const Start& start, Input& input) {
  const config::Settings& s = start.settings;
  if (input.images) {
    if (input.epoch_size() == 0) {
      require(!config::is_from_checkpoint(s, "data-path"), "the run trained on all of ",
              s.data_path[0], "; name held-out images with --data-path");
      input.notes.emplace_back("the run trained on these images");
    }
    return;
  }
  const auto trained = [](const std::string& split) {
    return data::SplitWeights(split).range(data::Split::train, int64_t{1} << 30).size();
  };
  if (trained(s.split) < trained(stored_settings(start.checkpoint->info()).split)) {
    input.notes.push_back(concat("the run trained on a part of what --split ", s.split, " scores"));
  }
}

std::string describe_sources(const config::Settings& settings) {
  std::vector<std::string> flags;
  for (const auto& [name, words] : config::values_of(settings)) {
    const bool is_source = config::role_of(name).group == config::Role::sources;
    if ((is_source && words[0] != "false") || (name == "split" && !settings.data_path.empty())) {
      flags.push_back(fmt::format("--{} {}", name, fmt::join(words, " ")));
    }
  }
  return fmt::format("{}", fmt::join(flags, " "));
}

}  // namespace

std::filesystem::path place_of(const std::string& path) {
  std::error_code ignored;
  return weakly_canonical(std::filesystem::absolute(path, ignored), ignored) / "";
}

void refuse_conflicts(const Start& start, const std::vector<std::string>& conflicts,
                      const std::string& way_on) {
  require(conflicts.empty(),
          fmt::format("the settings conflict with the checkpoint {}:\n  - {}\n{}",
                      start.checkpoint->path().string(), fmt::join(conflicts, "\n  - "), way_on));
}

std::shared_ptr<const data::Tokenizer> choose_tokenizer(const Start& start, Input& input) {
  const config::Settings& s = start.settings;
  auto stored = start.checkpoint ? start.checkpoint->info().tokenizer : nullptr;
  if (stored && s.tokenizer_model &&
      s.tokenizer_model == stored_settings(start.checkpoint->info()).tokenizer_model) {
    return stored;
  }
  auto own = open_tokenizer(s);
  if (!own || !stored) {
    return own;
  }
  if (const auto difference = data::first_difference(*own, *stored)) {
    refuse_conflicts(start, {"the tokenizer's " + *difference},
                     "without a tokenizer's flags the run takes the checkpoint's");
  }
  if (!start.resumes) {
    return own;
  }
  const auto ends = [](const data::Tokenizer& tokenizer) {
    return std::tie(tokenizer.info().eod, tokenizer.info().prefix, tokenizer.info().suffix);
  };
  if (ends(*own) != ends(*stored)) {
    input.notes.emplace_back(
        "the tokenizer's files are now read with other start or end tokens; the run keeps those of "
        "its checkpoint");
  }
  return stored;
}

void compare_train_data(const Start& start, Input& input) {
  const checkpoint::Info& info = start.checkpoint->info();
  const auto fingerprint = stored_fingerprint(info);
  const bool scores_own = scores_own_data(start);
  if (scores_own) {
    note_overlap(start, input);
  }
  if (!start.resumes && !(fingerprint && scores_own && (input.tokens || input.epoch_size() > 0))) {
    return;
  }
  Differences differences;
  if (input.tokens && !start.resumes) {
    differences = compare_unopened_tokens(start, input);
  } else if (info.format > 1) {
    differences = same_if(fingerprint == stored_fingerprint(input.info));
  } else if (input.tokens) {
    differences = compare_tokens(*input.tokens, info);
  } else {
    differences = input.images->changes_since_format_1(fingerprint.value_or(0));
  }
  if (differences) {
    input.notes.insert(input.notes.end(), differences->begin(), differences->end());
    return;
  }
  if (start.settings.allow_changed_data) {
    input.notes.emplace_back("the train data have changed since the checkpoint");
    input.info.data_changed_after = info.iteration;
    input.info.bad_samples.clear();
    return;
  }
  const std::string here = describe_sources(start.settings);
  const std::string there = describe_sources(stored_settings(info));
  refuse_conflicts(
      start,
      {here == there
           ? concat("the train data of ", here, " have changed")
           : concat("the train data are ", here, " here and ", there, " there, and they differ")},
      start.resumes ? "give the same data; --allow-changed-data goes on with these, and --finetune "
                      "starts a new run from the weights"
                    : "what is held out now may have been trained on; score other data, or give "
                      "--allow-changed-data");
}

}  // namespace vitpar::train
