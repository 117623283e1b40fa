#include "inherit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace vitpar::train {
namespace {

// A run takes these from the checkpoint unless they are given. Where they may differ, a preset's
// value does not count as given.
struct Kept {
  enum Binds : uint8_t { always, on_resume, never };  // when another value is an error

  std::vector<std::string> names;
  Binds binds = always;
  bool applies = true;
};

// A resumed run may change these, with a note.
const std::vector<std::string> kRecipe{"global-batch-size",
                                       "hidden-dropout",
                                       "attention-dropout",
                                       "weight-decay",
                                       "adam-beta1",
                                       "adam-beta2",
                                       "adam-eps",
                                       "clip-grad",
                                       "label-smoothing",
                                       "eod-mask-loss",
                                       "reset-attention-mask",
                                       "reset-position-ids"};

// An evaluation may change these, with a note.
const std::vector<std::string> kJudging{"eod-mask-loss", "reset-attention-mask",
                                        "reset-position-ids"};

const std::vector<std::string> kSources{"data-path",      "train-data-path", "valid-data-path",
                                        "test-data-path", "mock-data",       "shapes-data"};

std::vector<Kept> kept_options(const config::Settings& stored, const config::Settings& own,
                               bool resumes) {
  const bool has_table = stored.position_embedding_type == "learned_absolute";
  const auto is_given = [&](const std::string& name) { return config::is_given(own, name); };
  const bool takes_data = own.skip_train && std::ranges::none_of(kSources, is_given);
  // Another split would judge the model on what it was trained on.
  const bool takes_split =
      own.skip_train && !stored.data_path.empty() && (takes_data || !own.data_path.empty());
  return {
      {{"num-layers",
        "hidden-size",
        "ffn-hidden-size",
        "num-attention-heads",
        "num-query-groups",
        "normalization",
        "norm-epsilon",
        "activation",
        "swiglu",
        "disable-bias-linear",
        "disable-bias-attention",
        "disable-bias-mlp",
        "disable-bias-norm",
        "parallel-residual",
        "position-embedding-type",
        "rotary-percent",
        "untie-embeddings-and-output-weights",
        "vocab-size",
        "img-d",
        "img-h",
        "img-w",
        "num-channels",
        "patch-dim",
        "pooling"}},
      {{"max-position-embeddings"}, Kept::always, has_table},
      {{"max-position-embeddings"},
       Kept::never,
       !has_table && own.seq_length <= stored.max_position_embeddings},
      {{"num-classes", "head-type"}, Kept::always, resumes || own.skip_train},
      {{"seq-length", "rotary-base", "data-mean", "data-std"}, Kept::on_resume},
      {{"seed", "augment"}, Kept::on_resume, resumes},
      {kRecipe, Kept::never, resumes},
      {{"embedding-dropout"},
       Kept::never,
       resumes && (!is_given("hidden-dropout") || config::is_from_preset(own, "hidden-dropout") ||
                   own.hidden_dropout == stored.hidden_dropout)},
      {kJudging, Kept::never, own.skip_train},
      {kSources, Kept::never, takes_data},
      {{"split"}, Kept::never, takes_split},
      {{"seed"}, Kept::never, own.skip_train},
      {{"eod-id"}, Kept::never},
      {{"tokenizer-type"}, Kept::never},
      {{"tokenizer-model"}, Kept::never, !own.tokenizer_type}};
}

}  // namespace

std::vector<std::string> inherit(config::Settings& settings, const checkpoint::Info& info,
                                 bool resumes) {
  const auto stored = config::settings_from(info.program, info.settings);
  if (settings.group_query_attention && !settings.num_query_groups) {
    settings.num_query_groups = 1;
  }
  auto theirs = config::values_of(stored);
  auto ours = config::values_of(settings);
  std::vector<std::string> conflicts;
  for (const auto& [names, binds, applies] : kept_options(stored, settings, resumes)) {
    for (const std::string& name : names) {
      // One value stands for that of every channel.
      const auto repeats = [&](const std::string& word) { return ours[name] == std::vector{word}; };
      if (!applies || ours[name] == theirs[name] ||
          (!theirs[name].empty() && std::ranges::all_of(theirs[name], repeats))) {
        continue;
      }
      if (!config::is_given(settings, name) ||
          (binds == Kept::never && config::is_from_preset(settings, name))) {
        if (!theirs[name].empty()) {
          config::set_value(settings, name, theirs[name], {config::Origin::checkpoint});
        }
      } else if (binds == Kept::always || (binds == Kept::on_resume && resumes)) {
        conflicts.push_back(fmt::format(
            "--{} is {} here and {} there", name, fmt::join(ours[name], " "),
            theirs[name].empty() ? "unset" : fmt::format("{}", fmt::join(theirs[name], " "))));
      }
    }
  }
  return conflicts;
}

void note_changes(Start& start) {
  std::vector<std::string> names = start.resumes ? kRecipe : kJudging;
  names.insert(names.end(), {"bf16", "fp16", "fp64", "tf32"});
  if (start.resumes) {
    names.emplace_back("kernels");
  }
  if (!start.resumes && !start.settings.data_path.empty()) {
    names.emplace_back("split");
  }
  auto ours = config::values_of(config::pinned(start.settings, start.resolved));
  auto theirs = start.checkpoint->info().settings;
  for (const std::string& name : names) {
    if (!ours[name].empty() && !theirs[name].empty() && ours[name] != theirs[name]) {
      start.resolved.notes.push_back(
          concat("--", name, " was ", theirs[name][0], " and is now ", ours[name][0]));
    }
  }
}

}  // namespace vitpar::train
