// The validation rules for a ViT's task and its data, and the options that each task cannot use.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "checks.h"
#include "rule.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

using Names = std::vector<std::string_view>;

// Options that only some tasks can use.
struct TaskOptions {
  Names tasks;
  Names options;
};

const std::vector<TaskOptions> kTaskOptions{
    {{"classify"}, {"mixup-alpha", "cutmix-alpha"}},
    {{"classify", "mae"},
     {"shapes-data", "rand-augment", "img-orientation", "img-alpha", "img-resize", "img-resize-to",
      "img-resample", "img-crop", "img-pad", "img-bgr"}},
    {{"classify", "multilabel", "segment"}, {"num-classes", "label-smoothing"}},
    {{"classify", "multilabel", "regress"}, {"head-type"}},
    {{"multilabel", "regress", "dense", "segment", "mae"}, {"variables", "data-axes", "split"}},
    {{"multilabel", "regress", "dense", "segment"},
     {"target-path", "target-variables", "target-axes"}},
    {{"regress", "dense"}, {"num-targets", "target-mean", "target-std"}},
    {{"dense"}, {"lead-time", "input-steps", "forecast-target"}},
    {{"multilabel", "segment"}, {"target-threshold"}},
    {{"dense", "segment"}, {"latitude-weights"}},
    {{"dense", "segment", "mae"}, {"held-out", "picture-dir", "eval-pictures"}},
    {{"mae"},
     {"mask-ratio", "norm-pix-loss", "decoder-num-layers", "decoder-hidden-size",
      "decoder-num-attention-heads", "decoder-ffn-hidden-size"}}};

bool is_among(std::string_view name, const Names& names) {
  return std::ranges::count(names, name) > 0;
}

// Such as "a, b or c".
std::string any_one_of(const Names& names) {
  return fmt::format("{}{}{}", fmt::join(names.begin(), names.end() - 1, ", "),
                     names.size() > 1 ? " or " : "", names.back());
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

void options_suit_the_task(Check& c) {
  for (const auto& [name, when, way] : unusable_options(c.settings)) {
    if (c.is_changed(name)) {
      c.fail("{} cannot take effect {}; {}{}", c.flag(name), when, way, c.or_drop(name));
    }
  }
}

void loss_suits_the_task(Check& c) {
  const Settings& s = c.settings;
  const Names losses = s.task == "regress" || s.task == "dense" ? Names{"mse", "l1"}
                       : s.task == "segment"                    ? Names{"ce", "ce-dice"}
                       : s.task == "mae"                        ? Names{"mse"}
                                                                : Names{"ce"};
  if (s.loss && !is_among(*s.loss, losses)) {
    c.fail("{} is no loss of {}; give --loss {}{}", c.flag("loss"), c.flag("task"),
           any_one_of(losses), c.or_drop("loss"));
  }
}

void predictions_are_of_classes(Check& c) {
  const Settings& s = c.settings;
  if (s.predictions_file && s.task != "classify") {
    c.fail("--predictions-file is for --task classify, and not {}; {}", s.task,
           s.task == "mae" ? "--picture-dir shows what the model paints"
                           : "vitpar predict --load RUN --input FILE --output FILE writes this "
                             "task's predictions");
  }
}

void masks_have_their_classes(Check& c) {
  const Settings& s = c.settings;
  if (s.task != "segment" || !s.num_classes) {
    return;
  }
  if (s.target_threshold && s.num_classes != 2) {
    c.fail("{} makes 2 classes, and not {}; give --num-classes 2{}", c.flag("target-threshold"),
           c.flag("num-classes"), c.or_drop("num-classes"));
  } else if (s.num_classes < 2) {
    c.fail("{} leaves {} nothing to tell apart; the background counts, so give at least 2",
           c.flag("num-classes"), c.flag("task"));
  }
}

void forecasts_are_split_in_time(Check& c) {
  if (c.settings.lead_time && c.settings.held_out) {
    c.fail(
        "{} would score {} at times that it has trained on; --split cuts the series in time, so {}",
        c.flag("held-out"), c.flag("lead-time"), c.way_to_keep_one({"held-out", "lead-time"}));
  }
}

void a_folder_stands_alone(Check& c) {
  const auto& paths = c.settings.data_path;
  const auto folder = std::ranges::find_if(paths, is_folder);
  if (c.settings.program == Program::vit && paths.size() > 1 && folder != paths.end()) {
    c.fail(
        "--data-path names {} paths, and {} is a folder; a ViT takes one folder, or files of "
        "fields",
        paths.size(), *folder);
  }
}

void rand_augment_has_two_values(Check& c) {
  const auto& values = c.settings.rand_augment;
  if (!values.empty() && values.size() != 2) {
    c.fail("{} is not N M, a count of operations and their magnitude; give two values, such as 2 9",
           c.flag("rand-augment"));
  }
}

}  // namespace

std::vector<Unusable> unusable_options(const Settings& s) {
  std::vector<Unusable> found;
  if (!has_option(s, "task")) {
    return found;
  }
  const auto add = [&](bool applies, const Names& names, const std::string& when,
                       const std::string& way) {
    for (const std::string_view name : names) {
      if (applies && std::ranges::count(found, name, &Unusable::name) == 0) {
        found.push_back({name, when, way});
      }
    }
  };
  const std::string with_task = "with " + as_flag(s, "task");
  for (const auto& [tasks, options] : kTaskOptions) {
    add(!is_among(s.task, tasks), options, with_task, "give --task " + any_one_of(tasks));
  }
  add(s.pooling == "cls-mean" && is_among(s.task, {"dense", "segment", "mae"}), {"pooling"},
      with_task + ", whose head reads each patch", "give cls, or mean for no class token");
  add(!s.lead_time, {"input-steps", "forecast-target"}, "without --lead-time", "give that");
  add(s.mock_data || s.shapes_data,
      {"variables", "target-path", "target-variables", "data-axes", "target-axes",
       "target-threshold", "held-out", "split"},
      "on generated data", "give files to --data-path");
  return found;
}

std::span<const Rule> task_rules() {
  static constexpr std::array kRules{
      VITPAR_RULE(options_suit_the_task),      VITPAR_RULE(loss_suits_the_task),
      VITPAR_RULE(masks_have_their_classes),   VITPAR_RULE(forecasts_are_split_in_time),
      VITPAR_RULE(a_folder_stands_alone),      VITPAR_RULE(rand_augment_has_two_values),
      VITPAR_RULE(predictions_are_of_classes),
  };
  return kRules;
}

}  // namespace vitpar::config
