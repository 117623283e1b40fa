#include "vitpar/train/start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "translate.h"

namespace vitpar::train {
namespace {

// A run takes these from the checkpoint unless they are given.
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

const std::vector<std::string> kPrecisions{"bf16", "fp16", "fp64"};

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
  return {{{"num-layers",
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
          {{"num-classes", "head-type"}, Kept::always, resumes || own.skip_train},
          {{"seq-length", "rotary-base", "data-mean", "data-std"}, Kept::on_resume},
          {{"seed", "augment"}, Kept::on_resume, resumes},
          {kRecipe, Kept::never, resumes},
          {{"embedding-dropout"},
           Kept::never,
           resumes && (!config::is_given(own, "hidden-dropout") ||
                       own.hidden_dropout == stored.hidden_dropout)},
          {kJudging, Kept::never, own.skip_train},
          {kSources, Kept::never, takes_data},
          {{"split"}, Kept::never, takes_split},
          {{"seed"}, Kept::never, own.skip_train},
          {{"eod-id"}, Kept::never},
          {{"tokenizer-type"}, Kept::never},
          {{"tokenizer-model"}, Kept::never, !own.tokenizer_type}};
}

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
      if (!config::is_given(settings, name)) {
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

std::vector<std::string> schedule_conflicts(const optim::LrSchedule& ours,
                                            const optim::LrSchedule& theirs) {
  std::vector<std::string> conflicts;
  const auto compare = [&](const char* what, const auto& own, const auto& stored) {
    if (own != stored) {
      conflicts.push_back(fmt::format("{} is {} here and {} there", what, own, stored));
    }
  };
  const auto style = [](const optim::LrSchedule& schedule) {
    const auto found = std::ranges::find_if(
        kDecays, [&](const auto& entry) { return entry.second == schedule.decay; });
    return found->first + (schedule.neox_iteration > 0 ? " by GPT-NeoX's rules" : "");
  };
  compare("--lr", ours.lr, theirs.lr);
  compare("--lr-warmup-init", ours.initial_lr, theirs.initial_lr);
  compare("the warm-up, in samples,", ours.warmup, theirs.warmup);
  compare("--lr-decay-style", style(ours), style(theirs));
  if (ours.decay != optim::Decay::constant) {
    compare("--min-lr", ours.min_lr, theirs.min_lr);
    compare("the end of the decay (by default the run's), in samples,", ours.decay_end,
            theirs.decay_end);
  }
  return conflicts;
}

void refuse_conflicts(const Start& start, const std::vector<std::string>& conflicts,
                      const char* fix) {
  require(conflicts.empty(),
          fmt::format("the settings conflict with the checkpoint {}:\n  - {}\n{}",
                      start.checkpoint->path().string(), fmt::join(conflicts, "\n  - "), fix));
}

void open_checkpoint(Start& start) {
  const config::Settings& s = start.settings;
  if (const auto found = s.load ? checkpoint::find_checkpoint(*s.load) : std::nullopt) {
    start.checkpoint.emplace(*found);
    start.resumes = !s.finetune && !s.skip_train && start.checkpoint->info().optimizer;
  } else if (s.pretrained_checkpoint) {
    require(!s.load || !s.skip_train, "there is no checkpoint in --load ", s.load.value_or(""),
            "; leave it out to evaluate --pretrained-checkpoint");
    start.checkpoint.emplace(*s.pretrained_checkpoint);
  } else if (s.load) {
    const auto place = [](const std::string& path) {
      return std::filesystem::weakly_canonical(std::filesystem::absolute(path)) / "";
    };
    require(s.save && place(*s.save) == place(*s.load) && !s.finetune && !s.skip_train,
            "there is no checkpoint in --load ", *s.load,
            "; a run starts afresh only if that is its --save too");
  }
}

void note_changes(Start& start, const std::vector<std::string>& names) {
  auto ours = config::values_of(config::pinned(start.settings, start.resolved));
  auto theirs = start.checkpoint->info().settings;
  for (const std::string& name : names) {
    if (!ours[name].empty() && !theirs[name].empty() && ours[name] != theirs[name]) {
      start.resolved.notes.push_back(
          concat("--", name, " was ", theirs[name][0], " and is now ", ours[name][0]));
    }
  }
}

// The batch may have changed, so what is left of the run is counted from where it stands.
void go_on_from(const checkpoint::Info& info, Start& start) {
  const config::Settings& s = start.settings;
  config::Resolved& r = start.resolved;
  const optim::LrSchedule asked = start.progress.schedule;
  start.progress = info;
  if (!s.use_checkpoint_opt_param_scheduler) {
    refuse_conflicts(
        start,
        s.override_opt_param_scheduler ? std::vector<std::string>()
                                       : schedule_conflicts(asked, info.schedule),
        "the schedule counts samples, so a length in iterations moves with the global batch. "
        "--override-opt_param-scheduler takes the new schedule, and "
        "--use-checkpoint-opt_param-scheduler the stored one");
    start.progress.schedule = asked;
  }
  const int64_t left = s.train_samples
                           ? (*s.train_samples - info.consumed_samples) / r.global_batch_size
                           : r.train_iters - info.iteration;
  require(left >= 0, "the run is to have ", s.train_samples.value_or(r.train_iters),
          s.train_samples ? " samples" : " iterations", ", but its checkpoint has ",
          s.train_samples ? info.consumed_samples : info.iteration, " already");
  r.train_iters = info.iteration + left;
  r.train_samples =
      std::max(info.planned_samples, info.consumed_samples + left * r.global_batch_size);
  r.planned_samples = info.planned_samples;

  const optim::LrSchedule& schedule = start.progress.schedule;
  if (left > 0 && schedule.lr > 0 && info.updated_samples >= schedule.decay_end &&
      schedule(info.updated_samples) == 0) {
    r.notes.emplace_back(
        "the learning rate has decayed to 0, so the rest of this run changes no weight");
  }
  note_changes(start, kRecipe);
  note_changes(start, kPrecisions);
}

}  // namespace

void require_same_data(const Start& start, const checkpoint::Info& own) {
  const checkpoint::Info& stored = start.checkpoint->info();
  std::vector<std::string> conflicts;
  const auto sources = [](const checkpoint::Info& info) {
    auto values = info.settings;
    std::string text;
    for (const char* name : {"data-path", "train-data-path", "split", "mock-data", "shapes-data"}) {
      if (const auto& words = values[name]; !words.empty() && words[0] != "false") {
        text += fmt::format("--{} {}, ", name, fmt::join(words, " "));
      }
    }
    return text + "fingerprint " + info.data_fingerprint;
  };
  if (start.resumes && own.data_fingerprint != stored.data_fingerprint) {
    conflicts.push_back(
        fmt::format("the train data are {} here and {} there", sources(own), sources(stored)));
  }
  if (own.tokenizer && stored.tokenizer) {
    const auto& [ours, theirs] = std::pair(own.tokenizer, stored.tokenizer);
    const int64_t size = std::min(ours->info().vocab_size, theirs->info().vocab_size);
    for (std::array<int64_t, 1> id{}; id[0] < size && ours->info().file != theirs->info().file;
         ++id[0]) {
      if (ours->decode(id) != theirs->decode(id)) {
        conflicts.push_back(
            data::printable(fmt::format("the tokenizer's id {} is '{}' here and '{}' there", id[0],
                                        ours->decode(id), theirs->decode(id))));
        break;
      }
    }
  }
  // An imported model may have other words for the same classes, as for ImageNet's folders.
  const bool by_position =
      !stored.optimizer && own.class_names.size() == stored.class_names.size() &&
      std::ranges::find_first_of(own.class_names, stored.class_names) == own.class_names.end();
  if ((start.resumes || start.settings.skip_train) && !by_position && !own.class_names.empty() &&
      !stored.class_names.empty() && own.class_names != stored.class_names) {
    conflicts.push_back(fmt::format("the classes are {} here and {} there",
                                    fmt::join(own.class_names, " "),
                                    fmt::join(stored.class_names, " ")));
  }
  refuse_conflicts(start, conflicts,
                   "give the same data; --finetune starts a new run from its weights");
}

bool needs_new_head(const Start& start, const checkpoint::Info& own) {
  auto ours = own.settings;
  auto theirs = start.checkpoint->info().settings;
  const bool differs =
      ours["num-classes"] != theirs["num-classes"] || ours["head-type"] != theirs["head-type"];
  require(!differs || !start.settings.skip_train, start.checkpoint->path().string(),
          " has no head for these classes; fine-tune it first");
  return differs;
}

std::optional<checkpoint::SaverOptions> saver_options(const Start& start) {
  const config::Settings& s = start.settings;
  if (!s.save || s.skip_train) {
    return std::nullopt;
  }
  // An imported model's folder may become its run's.
  const bool goes_on =
      start.resumes || (start.checkpoint && !start.checkpoint->info().optimizer && s.load);
  return checkpoint::SaverOptions{*s.save,
                                  goes_on ? std::optional(start.checkpoint->path()) : std::nullopt,
                                  s.keep_last, job_options(s).timeout, s.extra_save_iters};
}

Start find_start(const config::Settings& settings, int world_size) {
  Start start{settings};
  open_checkpoint(start);
  if (start.checkpoint) {
    const checkpoint::Info& info = start.checkpoint->info();
    require(info.program == settings.program, start.checkpoint->path().string(), " holds a ",
            info.program == config::Program::gpt ? "GPT" : "ViT", "; use the other program");
    refuse_conflicts(start, inherit(start.settings, info, start.resumes),
                     start.resumes ? "leave them out to take the checkpoint's; --finetune starts a "
                                     "new run from its weights"
                                   : "leave them out to take the checkpoint's");
  }
  start.resolved = config::resolve(start.settings, world_size);
  start.progress.schedule = lr_schedule(start.settings, start.resolved);
  start.progress.planned_samples = start.resolved.train_samples;
  if (start.resumes) {
    go_on_from(start.checkpoint->info(), start);
  } else if (start.checkpoint) {
    const checkpoint::Info& info = start.checkpoint->info();
    start.progress.special_tokens = info.special_tokens;
    start.progress.iteration = settings.skip_train ? info.iteration : 0;
    if (settings.skip_train && info.optimizer) {
      note_changes(start, kJudging);
      note_changes(start, kPrecisions);
      if (!start.settings.data_path.empty()) {
        note_changes(start, {"split"});
      }
    }
  }
  return start;
}

}  // namespace vitpar::train
