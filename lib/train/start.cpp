// Finding a run's checkpoint, and the settings, counters and schedule that follow from it.

#include "vitpar/train/start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/files.h"
#include "vitpar/config/command.h"
#include "vitpar/config/roles.h"
#include "vitpar/config/values.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

// Under WSD, a final decay that has not begun after `done` samples may change, which is the
// schedule's purpose.
std::vector<std::string> schedule_conflicts(const optim::LrSchedule& ours,
                                            const optim::LrSchedule& theirs,
                                            int64_t done = INT64_MAX) {
  std::vector<std::string> conflicts;
  const auto compare = [&](const char* what, const auto& own, const auto& stored) {
    if (own != stored) {
      conflicts.push_back(fmt::format("{} is {} here and {} there", what, own, stored));
    }
  };
  const auto style = [](const optim::LrSchedule& schedule) {
    return name_of(schedule.decay) + (schedule.neox_iteration > 0 ? " by GPT-NeoX's rules" : "");
  };
  compare("--lr", ours.lr, theirs.lr);
  compare("--lr-warmup-init", ours.initial_lr, theirs.initial_lr);
  compare("the warm-up, in samples,", ours.warmup, theirs.warmup);
  compare("--lr-decay-style", style(ours), style(theirs));
  const auto is_stable = [&](const optim::LrSchedule& schedule) {
    return schedule.decay == optim::Decay::wsd && done <= schedule.decay_end - schedule.wsd_length;
  };
  if (is_stable(ours) && is_stable(theirs)) {
    return conflicts;
  }
  if (ours.decay == optim::Decay::wsd && theirs.decay == optim::Decay::wsd) {
    compare("the final decay, in samples,", ours.wsd_length, theirs.wsd_length);
    compare("--lr-wsd-decay-style", name_of(ours.wsd_decay), name_of(theirs.wsd_decay));
  }
  if (ours.decay != optim::Decay::constant) {
    compare("--min-lr", ours.min_lr, theirs.min_lr);
    compare("the end of the decay (by default the run's), in samples,", ours.decay_end,
            theirs.decay_end);
  }
  return conflicts;
}

void open_checkpoint(Start& start) {
  const config::Settings& s = start.settings;
  if (const auto found = s.load ? checkpoint::find_checkpoint(*s.load) : std::nullopt) {
    start.checkpoint.emplace(*found);
    start.resumes = !s.finetune && !s.skip_train && start.checkpoint->info().optimizer;
  } else if (s.pretrained_checkpoint) {
    require(!s.load || !s.skip_train, "there is no checkpoint in --load ", s.load.value_or(""),
            "; to evaluate --pretrained-checkpoint, ", config::way_to_drop(s, "load"));
    start.checkpoint.emplace(*s.pretrained_checkpoint);
  } else if (s.load) {
    require(!s.finetune && !s.skip_train, "there is no checkpoint in --load ", *s.load, ", and ",
            s.skip_train ? "--skip-train" : "--finetune",
            " needs weights; name the folder of a run or of an imported model");
    require(s.save && place_of(*s.save) == place_of(*s.load), "there is no checkpoint in --load ",
            *s.load, "; a run starts afresh only if that is its --save too");
  }
}

// `before` is what follows from the checkpoint's own settings.
void choose_schedule(const checkpoint::Info& info, const config::Resolved& before, Start& start) {
  const config::Settings& s = start.settings;
  const optim::LrSchedule asked = lr_schedule(s, start.resolved);
  // After --use-checkpoint-opt-param-scheduler, the stored settings do not say what the run
  // follows. Other data give the same number of epochs another length.
  const bool asks_nothing = !config::is_given(s, config::Role::schedule) &&
                            !s.override_opt_param_scheduler &&
                            !(s.train_epochs && s.allow_changed_data) &&
                            schedule_conflicts(asked, lr_schedule(start.stored, before)).empty();
  if (s.use_checkpoint_opt_param_scheduler || asks_nothing) {
    return;
  }
  start.refuse(s.override_opt_param_scheduler
                   ? std::vector<std::string>()
                   : schedule_conflicts(asked, info.schedule, info.updated_samples),
               "the schedule counts samples, so a length in iterations moves with the global "
               "batch, and one in epochs with the data. "
               "--override-opt-param-scheduler takes the new schedule, and "
               "--use-checkpoint-opt-param-scheduler the stored one");
  start.progress.schedule = asked;
}

void require_not_overrun(const checkpoint::Info& info, const config::Resolved& before,
                         const Start& start) {
  const config::Settings& s = start.settings;
  const config::Resolved& r = start.resolved;
  if (s.train_epochs) {
    // The last batch of a finished run may reach into the next epoch.
    const auto epoch = static_cast<double>(r.standing.epoch_size);
    const auto before_last = static_cast<double>(info.consumed_samples - before.global_batch_size);
    require(r.train_iters >= info.iteration || before_last < *s.train_epochs * epoch,
            fmt::format("the run is to have {} epochs, but its checkpoint has {:.3g} already",
                        *s.train_epochs, static_cast<double>(info.consumed_samples) / epoch));
    return;
  }
  require(r.train_iters >= info.iteration, "the run is to have ",
          s.train_samples.value_or(r.train_iters), s.train_samples ? " samples" : " iterations",
          ", but its checkpoint has ", s.train_samples ? info.consumed_samples : info.iteration,
          " already");
}

// The batch may have changed, so what is left of the run is counted from where it stands.
void go_on_from(const checkpoint::Info& info, Start& start) {
  config::Resolved& r = start.resolved;
  const config::Resolved before = config::derive(start.stored, 1, r.standing);
  choose_schedule(info, before, start);
  if (const int64_t size = before.batches.batch_of(info.iteration).size();
      before.global_batch_size > 0 && size != r.batches.batch_of(info.iteration).size()) {
    start.progress.earlier_batches.emplace_back(info.iteration, size);
  }
  require_not_overrun(info, before, start);
  r.train_iters = std::max(r.train_iters, info.iteration);
  r.train_samples = std::max(info.planned_samples, r.batches.samples_before(r.train_iters));

  const optim::LrSchedule& schedule = start.progress.schedule;
  if (r.train_iters > info.iteration && schedule.lr > 0 &&
      info.updated_samples >= schedule.decay_end && schedule(info.updated_samples) == 0) {
    r.notes.emplace_back(
        "the learning rate has decayed to 0, so the rest of this run changes no weight");
  }
}

// Sets what follows from the run's length.
void settle_length(Start& start) {
  config::Resolved& r = start.resolved;
  if (start.resumes) {
    go_on_from(start.checkpoint->info(), start);
    return;
  }
  start.progress.schedule = lr_schedule(start.settings, r);
  // A run by epochs is planned one epoch at a time, so its order does not depend on its length.
  start.progress.planned_samples =
      start.settings.train_epochs ? r.standing.epoch_size : r.train_samples;
}

void resolve_again(Start& start, int64_t epoch_size) {
  config::Resolved& r = start.resolved;
  const config::Resolved earlier = r;
  r = config::resolve(start.settings, static_cast<int>(earlier.world_size),
                      {earlier.standing.iteration, earlier.standing.samples, epoch_size});
  r.planned_samples = earlier.planned_samples;
  std::erase_if(r.notes, [&](const std::string& note) {
    return std::ranges::count(earlier.notes, note) > 0;
  });
  r.notes.insert(r.notes.begin(), earlier.notes.begin(), earlier.notes.end());
}

// The extra saves that have been made stay out of --keep-last's reach.
void keep_extra_saves(Start& start) {
  auto& extra = start.settings.extra_save_iters;
  for (const int64_t iteration : start.stored.extra_save_iters) {
    if (start.settings.save && iteration <= start.progress.iteration &&
        std::ranges::count(extra, iteration) == 0) {
      extra.push_back(iteration);
    }
  }
}

// A few rows of fine-tuning data easily make a run that is shorter than its author thinks.
void note_short_epochs(Start& start) {
  config::Resolved& r = start.resolved;
  if (r.global_batch_size > r.standing.epoch_size) {
    r.notes.push_back(fmt::format(
        "advice: an epoch has only {} samples, so a global batch of {} repeats some; a smaller "
        "batch gives more updates",
        r.standing.epoch_size, r.global_batch_size));
  }
  if (const optim::LrSchedule& schedule = start.progress.schedule;
      r.train_iters == 1 && schedule.lr > 0 && schedule(0) == 0) {
    r.notes.emplace_back(
        "the run's only update has the warm-up's first learning rate, 0, so it changes no weight; "
        "give --lr-warmup-iters 0 or a smaller batch");
  }
}

// Returns the notes on what was taken.
std::vector<std::string> take_settings(const config::Settings& stored, Start& start) {
  config::Settings& s = start.settings;
  // A recipe may start from any model's weights, but resumes only its own runs.
  const std::string& program = start.checkpoint->info().program;
  const std::map<std::string, std::string> models{{"gpt", "a GPT"}, {"vit", "a ViT"}};
  require(program == config::stored_name(s) || (s.schema && !start.resumes),
          start.checkpoint->path().string(), " holds ",
          models.contains(program) ? models.at(program) : "a run of " + data::printable(program),
          "; use the other program", s.schema ? ", or --finetune to take its weights" : "");
  const config::Use use = start.resumes  ? config::Use::resume
                          : s.skip_train ? config::Use::evaluate
                                         : config::Use::finetune;
  const auto [conflicts, notes] = config::inherit(s, stored, use);
  start.refuse(conflicts,
               fmt::format("give the checkpoint's values, or leave out those flags or the preset "
                           "and the run takes them{}",
                           start.resumes ? "; --finetune starts a new run from its weights" : ""));
  if (s.skip_train &&
      (!config::is_given(s, "eval-iters") || config::is_from_preset(s, "eval-iters"))) {
    config::set_value(s, "eval-iters", {"-1"}, {config::Origin::derived});
  }
  // An imported model has not trained on any share of the data.
  if (s.skip_train && config::has_option(s, "split") && !s.data_path.empty() &&
      !start.checkpoint->info().optimizer && !config::is_from_user(s, "split")) {
    config::set_value(s, "split", {"0,1"}, {config::Origin::derived});
  }
  return notes;
}

}  // namespace

std::filesystem::path place_of(const std::string& path) {
  std::error_code ignored;
  return weakly_canonical(std::filesystem::absolute(path, ignored), ignored) / "";
}

void Start::refuse(const std::vector<std::string>& conflicts, const std::string& way_on) const {
  require(conflicts.empty(),
          fmt::format("the settings conflict with the checkpoint {}:\n  - {}\n{}",
                      checkpoint->path().string(), fmt::join(conflicts, "\n  - "), way_on));
}

void Start::set_layout(const config::Settings& chosen) {
  const config::Resolved earlier = resolved;
  settings = chosen;
  resolve_again(*this, earlier.standing.epoch_size);
  resolved.train_iters = earlier.train_iters;
  resolved.train_samples = earlier.train_samples;
}

void Start::set_epoch_size(int64_t samples) {
  resolve_again(*this, samples);
  awaits_epoch_size = false;
  settle_length(*this);
  note_short_epochs(*this);
}

config::Settings stored_settings(const checkpoint::Info& info, const config::Settings& blank) {
  config::Values values = info.settings;
  if (info.program != config::stored_name(blank)) {  // its own options may reuse any name
    std::erase_if(values, [&](const auto& value) {
      return !config::has_option(blank, value.first) || blank.own.contains(value.first);
    });
  }
  const auto of_data = config::option_names(blank.program, config::Role::data);
  for (auto& [name, words] : values) {
    const bool is_source = blank.own.contains(name)
                               ? name.ends_with("data-path")
                               : std::ranges::count(of_data, name) > 0 &&
                                     config::role_of(name).group == config::Role::sources;
    if (!is_source) {
      continue;
    }
    for (std::string& word : words) {
      const std::string from_there = std::filesystem::path(info.working_folder) / word;
      word =
          place_of(word) != place_of(from_there) && io::names_data(from_there) ? from_there : word;
    }
  }
  if (info.format == 1 && info.program == "vit" && info.optimizer) {
    values["img-alpha"] = {"white"};  // as such a run read its images
  }
  return config::settings_from(config::blank_like(blank), values);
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

Start open_start(const config::Settings& settings) {
  Start start{settings};
  open_checkpoint(start);
  const auto& stored = start.stored =
      start.checkpoint ? stored_settings(start.checkpoint->info(), settings) : settings;
  if (start.checkpoint) {
    start.resolved.notes = take_settings(stored, start);
  }
  if (start.resumes) {
    start.progress = start.checkpoint->info();
    start.progress.by_clock = false;
  } else if (start.checkpoint) {
    const checkpoint::Info& info = start.checkpoint->info();
    start.progress.special_tokens = info.special_tokens;
    start.progress.companions = info.companions;
    start.progress.iteration = settings.skip_train ? info.iteration : 0;
  }
  start.progress.working_folder = std::filesystem::current_path();
  return start;
}

Start find_start(const config::Settings& settings, int world_size) {
  Start start = open_start(settings);
  const auto notes = start.resolved.notes;
  const auto standing =
      start.resumes ? config::Standing{start.progress.iteration, start.progress.consumed_samples}
                    : config::Standing();
  start.resolved = config::resolve(start.settings, world_size, standing);
  start.resolved.notes.insert(start.resolved.notes.end(), notes.begin(), notes.end());
  if (start.resumes) {
    start.resolved.planned_samples = start.progress.planned_samples;
    keep_extra_saves(start);
  }
  start.awaits_epoch_size = start.settings.train_epochs && !start.settings.skip_train;
  if (!start.awaits_epoch_size) {
    settle_length(start);
  }
  return start;
}

}  // namespace vitpar::train
