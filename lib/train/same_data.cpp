#include "same_data.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <numeric>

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

// Whether an evaluation's held-out data lie where the train data did, and were cut from the same.
bool scores_own_data(const Start& start, const Input& input) {
  const config::Settings stored = stored_settings(start.checkpoint->info());
  const auto places = [](const std::vector<std::string>& words) {
    std::vector<std::filesystem::path> found;
    for (const std::string& word : words) {
      std::error_code ignored;
      found.push_back(std::filesystem::weakly_canonical(
                          absolute(std::filesystem::path(word), ignored), ignored) /
                      "");
    }
    return found;
  };
  const config::Settings& s = start.settings;
  return s.skip_train && !s.data_path.empty() && places(s.data_path) == places(stored.data_path) &&
         s.split == stored.split && (input.tokens || input.epoch_size() > 0);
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

// A number is no name: the folders of ten digits are not the first ten of a thousand classes.
bool share_a_name(const std::vector<std::string>& names, const std::vector<std::string>& known) {
  const auto is_number = [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  };
  return !std::ranges::all_of(names, is_number) || std::ranges::any_of(known, is_number);
}

// The stored head's row for each of the run's classes, or -1 for a class that it lacks.
std::vector<int64_t> rows_of_classes(const checkpoint::Info& info, int64_t stored_classes,
                                     const Input& input) {
  const auto& names = input.info.class_names;
  std::vector<int64_t> rows(input.settings.num_classes.value_or(0), -1);
  const bool as_many = std::ssize(rows) == stored_classes;
  if (as_many) {
    std::iota(rows.begin(), rows.end(), 0);
  }
  if (!names.empty() && !info.class_names.empty() && names != info.class_names &&
      (as_many || share_a_name(names, info.class_names))) {
    // An imported model may have other words for the same classes, as for ImageNet's folders.
    std::ranges::copy(data::match_classes(names, info.class_names, !info.optimizer), rows.begin());
  } else if (!names.empty() && names == info.class_names) {
    std::iota(rows.begin(), rows.begin() + std::ssize(names), 0);
  }
  return rows;
}

}  // namespace

bool names_data(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) || std::filesystem::exists(path + ".idx", ignored);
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
  if (!start.resumes && !(info.optimizer && fingerprint && scores_own_data(start, input))) {
    return;
  }
  Differences differences;
  if (input.tokens) {
    differences =
        start.resumes ? compare_tokens(*input.tokens, info) : compare_unopened_tokens(start, input);
  } else if (info.format == 1) {
    differences = input.images->changes_since_format_1(fingerprint.value_or(0));
  } else {
    differences = same_if(fingerprint == input.images->fingerprint());
  }
  if (differences) {
    input.notes.insert(input.notes.end(), differences->begin(), differences->end());
    return;
  }
  if (start.settings.allow_changed_data) {
    input.notes.emplace_back("the train data have changed since the checkpoint");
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

void match_head(const Start& start, Input& input) {
  const checkpoint::Info& info = start.checkpoint->info();
  const config::Settings stored = stored_settings(info);
  const int64_t stored_classes =
      stored.head_type == input.settings.head_type ? stored.num_classes.value_or(0) : 0;
  const auto rows =
      stored_classes > 0 ? rows_of_classes(info, stored_classes, input) : std::vector<int64_t>();
  const int64_t kept = std::ssize(rows) - std::ranges::count(rows, -1);
  if (kept > 0 && kept == stored_classes && kept == std::ssize(rows) &&
      std::ranges::is_sorted(rows)) {
    return;
  }
  require(!start.settings.skip_train, start.checkpoint->path().string(),
          " has no head for these classes; fine-tune it first");
  input.head_rows = kept > 0 ? rows : std::vector<int64_t>();
  input.notes.push_back(kept == 0 ? "the model gets a new head"
                                  : concat("the head keeps its rows for ", kept, " of the ",
                                           rows.size(), " classes"));
}

}  // namespace vitpar::train
