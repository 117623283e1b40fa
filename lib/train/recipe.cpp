// Opens a recipe's data, checks them against the checkpoint, and asks for its model and optimizer.

#include "vitpar/train/recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "io/files.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/sgd.h"
#include "vitpar/translate/muon.h"
#include "vitpar/translate/run.h"

namespace vitpar::train {
namespace {

// A path that the user never typed needs a word on where it comes from.
void require_stored_paths(const config::Settings& settings) {
  for (const auto& [name, words] : config::values_of(settings)) {
    const bool is_opened = !settings.skip_train || name != "train-data-path";
    if (name.ends_with("data-path") && is_opened && config::is_from_checkpoint(settings, name)) {
      require(io::names_data(words.back()), "the checkpoint's --", name, " ", words.back(),
              " is not there; say with --", name, " where the data are now");
    }
  }
}

// Returns the flags that name the data.
std::string describe_sources(const config::Settings& settings) {
  std::vector<std::string> flags;
  for (const auto& [name, words] : config::values_of(settings)) {
    const config::Role role = config::role_of(name, settings);
    const bool is_source = role.group == config::Role::sources ||
                           (settings.own.contains(name) && role.kind == config::Role::data);
    if ((is_source && words[0] != "false") || (name == "split" && !settings.data_path.empty())) {
      flags.push_back(fmt::format("--{} {}", name, fmt::join(words, " ")));
    }
  }
  return fmt::format("{}", fmt::join(flags, " "));
}

}  // namespace

void require_same_data(Setup& setup, const std::optional<std::vector<std::string>>& differences) {
  const Start& start = setup.start;
  const checkpoint::Info& info = start.checkpoint->info();
  if (differences) {
    setup.notes.insert(setup.notes.end(), differences->begin(), differences->end());
    return;
  }
  if (start.settings.allow_changed_data) {
    setup.notes.emplace_back("the train data have changed since the checkpoint");
    if (start.resumes) {
      setup.notes.push_back(fmt::format(
          "warning: the run goes on from sample {}, so it may end before it has read all the new "
          "data; --pretrained-checkpoint {} with a new --save trains on all of them",
          info.consumed_samples, start.checkpoint->path().string()));
    }
    setup.info.data_changed_after = info.iteration;
    setup.info.bad_samples.clear();
    return;
  }
  const std::string here = describe_sources(start.settings);
  const std::string there = describe_sources(start.stored);
  start.refuse(
      {here == there
           ? fmt::format("the train data{} have changed", here.empty() ? "" : " of " + here)
           : fmt::format("the train data are {} here and {} there, and they differ", here, there)},
      start.resumes ? "give the same data; --allow-changed-data goes on with these, and "
                      "--pretrained-checkpoint with a new --save starts a new run from the weights"
                    : "what is held out now may have been trained on; score other data, or give "
                      "--allow-changed-data");
}

Setup set_up(const Recipe& recipe, const Start& start, at::Device device) {
  require(recipe.dataset && recipe.task, "the recipe ", recipe.name, " needs a dataset and a task");
  Setup setup{start, config::pinned(start.settings, start.resolved), start.progress, device};
  require_stored_paths(start.settings);
  setup.dataset = recipe.dataset(setup);
  require(setup.dataset != nullptr, "the recipe ", recipe.name, " has returned no dataset");
  require(start.settings.skip_train || setup.dataset->size(Split::train) > 0,
          "the dataset has no train samples");
  if (start.resumes) {
    require_same_data(setup, setup.dataset->compare_with(start.checkpoint->info()));
  }
  if (start.awaits_epoch_size) {
    setup.start.set_epoch_size(setup.dataset->size(Split::train));
    setup.settings = config::pinned(setup.settings, setup.start.resolved);
    setup.info.schedule = setup.start.progress.schedule;
    setup.info.planned_samples = setup.start.progress.planned_samples;
    setup.info.earlier_batches = setup.start.progress.earlier_batches;
  }
  setup.info.data_fingerprint = setup.dataset->fingerprint();
  setup.info.program = config::stored_name(setup.settings);
  setup.info.settings = config::values_of(setup.settings);
  return setup;
}

nn::Inventory inventory_of(const Recipe& recipe, const Setup& setup) {
  return inventory_of(recipe, setup,
                      run_options(setup.settings, setup.start.resolved).layout.recompute);
}

nn::Inventory inventory_of(const Recipe& recipe, const Setup& setup, nn::Recompute recompute) {
  nn::Inventory model = nn::inventory_of(
      [&](const nn::Scope& scope) { return recipe.task(setup, scope)->layout(); }, recompute);
  const int64_t experts = model.common_experts();
  const int64_t ranks = setup.settings.expert_model_parallel_size;
  require(
      experts > 0 || (setup.settings.num_experts == 1 && ranks == 1), "the model of ", recipe.name,
      " has no experts, so --num-experts and --expert-model-parallel-size cannot take effect; a "
      "block of your own gets them from nn::add_feed_forward");
  require(experts % ranks == 0, "--expert-model-parallel-size ", ranks,
          " does not divide the number of experts in each layer; give a divisor of ", experts);
  return model;
}

std::shared_ptr<const optim::UpdateRule> update_rule(const Recipe& recipe, const Setup& setup) {
  const config::Settings& s = setup.settings;
  auto rules = recipe.optimizers;
  const auto adam = [&](const Setup&) {
    return std::make_shared<optim::AdamWRule>(s.adam_beta1, s.adam_beta2, s.adam_eps);
  };
  rules.emplace("adam", adam);
  rules.emplace("muon", [&](const Setup&) {
    return std::make_shared<optim::MuonRule>(muon_options(s), adam(setup));
  });
  rules.emplace("sgd",
                [&](const Setup&) { return std::make_shared<optim::SgdRule>(s.sgd_momentum); });
  require(rules.contains(s.optimizer),
          fmt::format("--optimizer takes one of {}, not '{}'",
                      fmt::join(std::views::keys(rules), ", "), s.optimizer));
  return rules.at(s.optimizer)(setup);
}

}  // namespace vitpar::train
