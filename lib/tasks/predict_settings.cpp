// Checks the flags, the model and the files that `vitpar predict` is given.

#include "predict_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "fields/pairing.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/config/roles.h"
#include "vitpar/config/values.h"

namespace vitpar::tasks {
namespace {

void refuse_training_flags(const config::Settings& given) {
  const std::set<std::string> useful{
      "load", "config", "variables", "data-axes",          "bf16",
      "fp16", "fp64",   "tf32",      "deterministic-mode", "allow-changed-data"};
  std::vector<std::string> flags;
  for (const std::string& name : config::option_names(config::Program::vit)) {
    const auto kind = config::role_of(name).kind;
    if (kind != config::Role::layout && kind != config::Role::architecture &&
        !useful.contains(name) && config::is_from_user(given, name)) {
      flags.push_back("--" + name);
    }
  }
  require(flags.empty(),
          fmt::format("{} cannot take effect in vitpar predict, which takes pretrain_vit's flags "
                      "for the layout, the precision and the input",
                      fmt::join(flags, ", ")));
}

void require_predicting_model(const config::Settings& given) {
  const checkpoint::Checkpoint checkpoint(*given.load);
  const checkpoint::Info& info = checkpoint.info();
  const std::string path = checkpoint.path().string();
  require(info.program == "vit", path, " does not hold a model of pretrain_vit",
          info.program == "gpt" ? "; vitpar generate samples from a GPT" : "");
  const auto task = info.settings.find("task");
  require(task != info.settings.end() && task->second != std::vector<std::string>{"classify"}, path,
          " holds a classifier of images; for its predictions run pretrain_vit --load ",
          *given.load, " --skip-train --data-path FOLDER --predictions-file FILE");
  require(
      task->second != std::vector<std::string>{"mae"}, path,
      " holds a masked autoencoder, which has to be fine-tuned for a task first; to see what it "
      "paints run pretrain_vit --load ",
      *given.load, " --skip-train --picture-dir DIR");
  require(given.rollout_steps == 1 || info.settings.contains("lead-time"), "--rollout-steps ",
          given.rollout_steps, " needs a forecast, and ", path, " was trained without --lead-time");
}

}  // namespace

config::Settings predicting_settings(const config::Settings& given) {
  require(given.load && !given.input.empty() && given.output,
          !given.load    ? "--load"
          : given.output ? "--input"
                         : "--output",
          " is required; see vitpar predict --help");
  refuse_training_flags(given);
  require_predicting_model(given);
  const config::Settings usual;
  config::Settings s = given;
  s.program = config::Program::vit;
  s.input = usual.input;
  s.output = usual.output;
  s.rollout_steps = usual.rollout_steps;
  s.window_overlap = usual.window_overlap;
  for (const char* name : {"input", "output", "rollout-steps", "window-overlap"}) {
    s.origins.erase(name);
  }
  config::set_value(s, "data-path", fields::field_files(given.input, "--input"));
  config::set_value(s, "skip-train", {"true"});
  return s;
}

}  // namespace vitpar::tasks
