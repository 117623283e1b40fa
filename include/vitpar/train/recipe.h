#pragma once

// A recipe: the options, the dataset and the task that make a trainer of your own.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/config/own_options.h"
#include "vitpar/config/values.h"
#include "vitpar/train/dataset.h"
#include "vitpar/train/start.h"
#include "vitpar/train/task.h"
#include "vitpar/translate/model.h"

namespace vitpar::train {

class Trainer;

// What a recipe is told of its run.
struct Setup {
  Start start;
  // The run's settings. `Recipe::dataset` may fill in what the data decide, such as the number of
  // classes, for the task to read and for checkpoints to store.
  config::Settings settings;
  checkpoint::Info info;                   // what the run's checkpoints will hold besides tensors
  at::Device device = at::kCPU;            // where the batches will go
  std::vector<std::string> notes;          // to print at the start
  std::shared_ptr<const Dataset> dataset;  // null until `Recipe::dataset` has returned

  // Returns one of the recipe's options. `Value` is the type of its default, where a whole number
  // is an int64_t and a text a std::string.
  template <typename Value>
  const Value& option(std::string_view name) const {
    const auto found = settings.own.find(name);
    require(found != settings.own.end(), "the recipe has no option ", name);
    require(std::holds_alternative<Value>(found->second), "the recipe reads its option ", name,
            " as another type than that of its default");
    return std::get<Value>(found->second);
  }

  uint64_t seed() const { return static_cast<uint64_t>(settings.seed); }

  // Returns what --num-layers, --hidden-size and the transformer's other flags describe.
  nn::TransformerOptions transformer() const {
    require(config::has_option(settings, "num-layers"),
            "the recipe must set `takes_transformer_options` to have a transformer's flags");
    return transformer_options(settings);
  }
};

// What a recipe does after the last evaluation, such as to write predictions.
class Epilogue {
 public:
  virtual ~Epilogue() = default;
  virtual void run(Trainer& trainer) = 0;  // on every rank
  virtual std::string write() = 0;         // then on rank 0; returns a text to print
};

// All that `train::main` needs. Only the name, the dataset and the task are required.
struct Recipe {
  std::string name;   // of the program; a checkpoint resumes only under the same name
  std::string about;  // a sentence for --help
  // Flags that hold unless the user gives others, such as "--lr 1e-3 --train-iters 500".
  std::string defaults;
  bool takes_transformer_options = false;  // see `Setup::transformer`
  std::vector<config::OwnOption> options;

  // Opens the data. Every rank calls it once, and so does a dry run. Under --train-epochs the run's
  // length follows from the dataset's size, so it is not known yet.
  std::function<std::shared_ptr<const Dataset>(Setup&)> dataset;
  // Builds this rank's part of the model. It is also called with a scope on the meta device, to
  // count the whole model's parameters and FLOPs.
  std::function<std::shared_ptr<Task>(const Setup&, const nn::Scope&)> task;

  // Returns the parameters that have their own rate or decay, or are frozen.
  std::function<std::vector<optim::ParameterGroup>(const Setup&)> groups;
  // Further choices of --optimizer, by their names.
  std::map<std::string, std::function<std::shared_ptr<const optim::UpdateRule>(const Setup&)>>
      optimizers;
  // Takes the weights of `setup.start.checkpoint` for a new run or an evaluation. Default: all
  // weights and buffers, by their names.
  std::function<void(const Setup&, const Task&, optim::Optimizer&)> load_weights;
  // Called on every rank before the first update. It may return null.
  std::function<std::unique_ptr<Epilogue>(Trainer&)> epilogue;
  // Called on every rank after each evaluation, if there is a folder or a TensorBoard for pictures.
  // Those that rank 0 returns are written.
  std::function<std::vector<PictureRecord>(Trainer&, Split)> pictures;
  // For a dry run on a machine that lacks the data: fills in likely sizes, and returns a line for
  // each thing that it could not check. If it returns none, the data are opened.
  std::function<std::vector<std::string>(config::Settings&)> assume_data;

  // Whose built-in options the recipe has. By default, those that every trainer has.
  config::Program base = config::Program::recipe;

  // Returns the settings from which `config::parse` starts.
  config::Settings blank_settings() const {
    return config::blank_settings(
        {name, about, options, defaults, takes_transformer_options, base});
  }
};

// The whole `main` of a trainer, with flags, settings files, launchers, every layout, evaluation,
// checkpoints, signals, logs, --dry-run and --verify-layout. It owns the process and prints its
// errors. It returns 0, 2 for a wrong setting or unusable input, or 1 for a failure at run time.
// After Ctrl-C, SIGHUP or a closed pipe, it saves and then dies by that signal.
int main(int argc, char** argv, const Recipe& recipe);

// The steps by which a trainer or a dry run gets from a `Start` to a model.

// Opens the recipe's data, and refuses to resume on other data than the checkpoint's.
Setup set_up(const Recipe& recipe, const Start& start, at::Device device = at::kCPU);
// Throws unless `differences`, from `Dataset::compare_with`, or --allow-changed-data let a run go
// on.
void require_same_data(Setup& setup, const std::optional<std::vector<std::string>>& differences);
// Returns the model's sizes and work, without allocating it.
nn::Inventory inventory_of(const Recipe& recipe, const Setup& setup);
// Returns the same under another recomputation than that of the settings.
nn::Inventory inventory_of(const Recipe& recipe, const Setup& setup, nn::Recompute recompute);
// Returns the rule that --optimizer names.
std::shared_ptr<const optim::UpdateRule> update_rule(const Recipe& recipe, const Setup& setup);

}  // namespace vitpar::train
