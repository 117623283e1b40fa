#include "vitpar/train/start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inherit.h"
#include "translate.h"

namespace vitpar::train {
namespace {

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
  // The extra saves that have been made stay out of --keep-last's reach.
  auto& extra = start.settings.extra_save_iters;
  const auto stored = config::settings_from(info.program, info.settings);
  for (const int64_t iteration : stored.extra_save_iters) {
    if (s.save && iteration <= info.iteration && std::ranges::count(extra, iteration) == 0) {
      extra.push_back(iteration);
    }
  }
  note_changes(start);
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
    start.progress.companions = info.companions;
    start.progress.iteration = settings.skip_train ? info.iteration : 0;
    if (settings.skip_train && info.optimizer) {
      note_changes(start);
    }
  }
  return start;
}

}  // namespace vitpar::train
