// The validation rules for a run: its data, checkpoints, learning rate and profiling.

#include "checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "lengths.h"
#include "rule.h"
#include "vitpar/config/values.h"
#include "vitpar/data/split.h"

namespace vitpar::config {

std::string nearest_multiples(int64_t value, int64_t step) {
  const int64_t lower = value / step * step;
  return lower == 0 ? fmt::format("the nearest that works is {}", step)
                    : fmt::format("the nearest that work are {} and {}", lower, lower + step);
}

std::vector<int64_t> divisors(int64_t value) {
  std::vector<int64_t> found;
  for (int64_t small = 1; small * small <= value; ++small) {
    if (value % small == 0) {
      found.insert(found.end(), {small, value / small});
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::string divisors_of(int64_t value) {
  return fmt::format("{}", fmt::join(divisors(value), ", "));
}

namespace {

void required_options_are_set(Check& c) {
  std::vector<std::vector<std::string_view>> needs{
      {"num-layers"}, {"hidden-size"}, {"num-attention-heads"}, {"seq-length"}};
  if (!c.settings.skip_train) {
    // A layout depends on neither the learning rate nor the run's length.
    const bool trains = !c.settings.search_layouts;
    if (trains) {
      needs.push_back({"lr"});
    }
    if (c.settings.step_batch_size_schedule.empty()) {
      needs.push_back({"global-batch-size", "micro-batch-size"});
    }
    if (trains) {
      needs.push_back({"train-iters", "train-samples", "train-epochs"});
    }
  }
  std::vector<std::string> missing;
  for (const auto& need : needs) {
    if (has_option(c.settings, std::string(need.front())) &&
        std::ranges::none_of(need, [&](auto name) { return c.is_set(name); })) {
      missing.push_back(fmt::format("--{}", fmt::join(need, " or --")));
    }
  }
  if (!missing.empty()) {
    // A preset is suggested only if no model is given, since it would bring a model of its own.
    const bool has_model = c.settings.preset || c.settings.num_layers || c.settings.schema;
    // A checkpoint would have given a model, so the folder may be mistyped.
    const bool lacks_checkpoint = c.settings.load && !has_model;
    c.fail("missing {}{}; give {}{}", fmt::join(missing, ", "),
           lacks_checkpoint ? ", and there is no checkpoint in --load " + *c.settings.load : "",
           missing.size() == 1 ? "it" : "them",
           has_model ? ""
                     : fmt::format(", or start from a preset such as --preset {}-tiny",
                                   c.is_gpt() ? "gpt" : "vit"));
  }
}

void data_is_named(Check& c) {
  const Settings& s = c.settings;
  const bool has_held_out = !s.valid_data_path.empty() || !s.test_data_path.empty();
  if (s.program != Program::recipe && s.data_path.empty() && s.train_data_path.empty() &&
      !s.mock_data && !s.shapes_data && !(s.skip_train && has_held_out) && !s.is_dry() &&
      !s.print_config) {
    c.fail("there is no data; give {} or --mock-data", c.is_gpt() ? "--data-path FILE"
                                                       : s.task == "classify"
                                                           ? "--data-path FOLDER, --shapes-data"
                                                           : "--data-path with files or a folder,");
  }
}

void split_paths_include_training(Check& c) {
  for (const std::string_view name : {"valid-data-path", "test-data-path"}) {
    if (c.is_set(name) && c.settings.skip_train && c.is_set("data-path")) {
      c.fail("{} and {} both name what to evaluate; {}", c.flag(name), c.flag("data-path"),
             c.way_to_keep_one({name, "data-path"}));
    } else if (c.is_set(name) && !c.settings.skip_train && !c.is_set("train-data-path")) {
      c.fail("{} needs --train-data-path{}", c.flag(name),
             c.is_set("data-path") ? ", in place of " + c.flag("data-path") : "");
    }
  }
}

void tokenizer_files_have_a_type(Check& c) {
  for (const std::string_view name : {"vocab-file", "merge-file", "tokenizer-model"}) {
    if (c.is_set(name) && !c.settings.tokenizer_type) {
      c.fail(
          "{} needs a --tokenizer-type: HFTokenizer for a tokenizer.json or its folder, "
          "GPT2BPETokenizer for vocab.json and merges.txt, or GPTSentencePieceTokenizer",
          c.flag(name));
      return;
    }
  }
}

void alternatives_exclude_each_other(Check& c) {
  for (const auto& group : alternatives()) {
    std::vector<std::string_view> chosen;
    std::vector<std::string> flags;
    for (const std::string_view name : group) {
      if (c.is_set(name)) {
        chosen.push_back(name);
        flags.push_back(c.flag(name));
      }
    }
    if (chosen.size() > 1) {
      c.fail("{} exclude each other; {}", fmt::join(flags, " and "), c.way_to_keep_one(chosen));
    }
  }
}

void saving_has_a_folder(Check& c) {
  for (const std::string_view name : {"save-interval", "extra-save-iters", "keep-last"}) {
    if (option_named(name).is_from_user(c.settings) && !c.settings.save) {
      c.fail("{} saves nothing without --save DIR", c.flag(name));
    }
  }
}

void weights_have_a_source(Check& c) {
  for (const std::string_view name : {"finetune", "skip-train"}) {
    if (c.is_set(name) && !c.settings.load && !c.settings.pretrained_checkpoint) {
      c.fail("{} needs --load DIR or --pretrained-checkpoint DIR; give one{}", c.flag(name),
             c.or_drop(name));
    }
  }
}

void nccl_has_a_gpu(Check& c) {
  if (c.settings.distributed_backend == "nccl" && c.settings.device == "cpu") {
    c.fail("{} cannot run on {}; use gloo, or --device cuda", c.flag("distributed-backend"),
           c.flag("device"));
  }
}

// Real data may bring a tokenizer of their own, and are checked once they are open.
void documents_have_an_end_token(Check& c) {
  for (const std::string_view name :
       {"eod-mask-loss", "reset-attention-mask", "reset-position-ids"}) {
    if (c.is_set(name) && c.settings.mock_data && !c.settings.eod_id &&
        !c.settings.tokenizer_type) {
      c.fail("{} needs --eod-id, the token that ends a document, or a --tokenizer-type",
             c.flag(name));
    }
  }
}

void rows_are_real_and_whole(Check& c) {
  if (c.settings.sft && c.settings.mock_data) {
    c.fail("--sft trains on the rows of --data-path, so it cannot take --mock-data");
  }
  if (c.settings.sft && c.settings.max_bad_samples > 0) {
    c.fail("--max-bad-samples cannot take effect with --sft, which checks every row at the start");
  }
}

void eod_is_in_vocabulary(Check& c) {
  if (c.settings.eod_id && c.settings.vocab_size && c.settings.eod_id >= c.settings.vocab_size) {
    c.fail("{} is not a token: ids are below {}", c.flag("eod-id"), c.flag("vocab-size"));
  }
}

void split_is_readable(Check& c) {
  collect_problem(c.problems, [&] {
    require(data::SplitWeights(c.settings.split).has(data::Split::train) || c.settings.skip_train,
            c.flag("split"), " leaves nothing to train on; make the first weight positive");
  });
}

void run_has_an_iteration(Check& c) {
  const int64_t first = batch_schedule(c.settings, c.resolved.global_batch_size).samples_before(1);
  if (c.settings.train_samples && c.settings.train_samples < first) {
    c.fail("{} is less than one global batch; give at least {}", c.flag("train-samples"), first);
  }
}

void loss_scale_starts_above_its_minimum(Check& c) {
  if (c.settings.fp16 && !c.settings.loss_scale &&
      c.settings.min_loss_scale > c.settings.initial_loss_scale) {
    c.fail("{} is above {}; give a lower --min-loss-scale", c.flag("min-loss-scale"),
           c.flag("initial-loss-scale"));
  }
}

void rate_does_not_rise(Check& c) {
  if (c.settings.lr && c.settings.min_lr > c.settings.lr) {
    c.fail("{} is above {}; give a lower --min-lr", c.flag("min-lr"), c.flag("lr"));
  }
}

void warmup_ends_before_decay(Check& c) {
  const Resolved& r = c.resolved;
  const auto first_set = [&](std::initializer_list<std::string_view> names) {
    return c.flag(
        *std::find_if(names.begin(), names.end() - 1, [&](auto name) { return c.is_set(name); }));
  };
  if (r.lr_decay_samples > 0 && r.lr_warmup_samples >= r.lr_decay_samples) {
    c.fail(
        "{} does not end before {} ({} samples against {}); give a shorter warm-up, such as "
        "--lr-warmup-fraction 0.1",
        first_set({"lr-warmup-iters", "lr-warmup-samples"}),
        first_set(
            {"lr-decay-iters", "lr-decay-samples", "train-iters", "train-epochs", "train-samples"}),
        r.lr_warmup_samples, r.lr_decay_samples);
  }
}

void warmup_starts_below_the_peak(Check& c) {
  if (c.settings.lr && c.settings.lr_warmup_init > c.settings.lr) {
    c.fail("{} is above {}; give a lower --lr-warmup-init", c.flag("lr-warmup-init"), c.flag("lr"));
  }
}

void world_size_is_only_planned(Check& c) {
  if (c.settings.world_size && c.settings.world_size != c.resolved.world_size) {
    c.fail("{} starts no ranks, and this job has {}; use --nproc or a launcher, or add --dry-run",
           c.flag("world-size"), c.resolved.world_size);
  }
}

void profile_is_within_the_run(Check& c) {
  const Settings& s = c.settings;
  if (s.profile && s.profile_step_start >= s.profile_step_end) {
    c.fail("{} is not before {}; that leaves no update to trace", c.flag("profile-step-start"),
           c.flag("profile-step-end"));
  } else if (s.profile && c.resolved.train_iters > 0 &&
             s.profile_step_start >= c.resolved.train_iters) {
    c.fail("{} is not before the run's end at {}; give a lower --profile-step-start",
           c.flag("profile-step-start"), c.resolved.train_iters);
  }
}

void profiled_ranks_exist(Check& c) {
  const auto& ranks = c.settings.profile_ranks;
  if (c.settings.profile && !ranks.empty() && std::ranges::max(ranks) >= c.resolved.world_size) {
    c.fail("{} names a rank that the job lacks; its last is {}", c.flag("profile-ranks"),
           c.resolved.world_size - 1);
  }
}

}  // namespace

std::span<const Rule> run_rules() {
  static constexpr std::array kRules{
      VITPAR_RULE(required_options_are_set),
      VITPAR_RULE(data_is_named),
      VITPAR_RULE(split_paths_include_training),
      VITPAR_RULE(tokenizer_files_have_a_type),
      VITPAR_RULE(alternatives_exclude_each_other),
      VITPAR_TRAINING_RULE(saving_has_a_folder),
      VITPAR_RULE(weights_have_a_source),
      VITPAR_RULE(nccl_has_a_gpu),
      VITPAR_RULE(documents_have_an_end_token),
      VITPAR_RULE(rows_are_real_and_whole),
      VITPAR_RULE(eod_is_in_vocabulary),
      VITPAR_RULE(split_is_readable),
      VITPAR_TRAINING_RULE(run_has_an_iteration),
      VITPAR_TRAINING_RULE(loss_scale_starts_above_its_minimum),
      VITPAR_TRAINING_RULE(rate_does_not_rise),
      VITPAR_TRAINING_RULE(warmup_ends_before_decay),
      VITPAR_TRAINING_RULE(warmup_starts_below_the_peak),
      VITPAR_RULE(world_size_is_only_planned),
      VITPAR_TRAINING_RULE(profile_is_within_the_run),
      VITPAR_RULE(profiled_ranks_exist),
  };
  return kRules;
}

}  // namespace vitpar::config
