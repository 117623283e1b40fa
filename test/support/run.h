#pragma once

#include <map>
#include <string>
#include <vector>

#include "vitpar/tasks/image_classifier.h"
#include "vitpar/tasks/language_model.h"
#include "vitpar/train/trainer.h"

namespace vitpar::test {

inline train::Recipe recipe_for(const config::Settings& settings) {
  return settings.program == config::Program::vit ? tasks::vit_recipe("ViT")
                                                  : tasks::gpt_recipe("GPT");
}

// A trainer of the built-in recipe that the settings are for.
class BuiltInTrainer : public train::Trainer {
 public:
  BuiltInTrainer(const config::Settings& settings, const dist::World& world,
                 const train::TrainerOptions& options = {})
      : Trainer(recipe_for(settings), settings, world, options) {}
};

// Opens the data of a run on one rank.
inline train::Setup set_up(const config::Settings& settings, int ranks = 1) {
  return train::set_up(recipe_for(settings), train::find_start(settings, ranks));
}

inline const data::ImageData& images_of(const train::Setup& setup) {
  return dynamic_cast<const tasks::ImageDataset&>(*setup.dataset).images();
}

// Reads these samples with all their tokens.
inline train::Batch read_whole(const train::Setup& setup, data::Split split, Span samples) {
  return setup.dataset->read({split, samples, {{0, INT32_MAX}}, {{0, INT32_MAX}}});
}

using TensorMap = std::map<std::string, at::Tensor>;

// What a run did, with whole fp64 tensors under their records' names.
struct Run {
  std::vector<train::StepRecord> steps;
  train::EvalRecord evaluation;
  TensorMap initial;
  TensorMap gradients;  // of step 1, before clipping
  TensorMap final;
};

std::vector<std::string> words(const std::string& text);

// Trains to `--train-iters` or `--exit-interval` on `ranks` threads, and saves if asked to. Throws
// unless every element of every record is held by some rank, and with the same bits by all that
// hold it.
Run record_run(config::Program program, const std::vector<std::string>& flags, int ranks);

// The same through `pretrain_gpt` or `pretrain_vit` on `ranks` processes. The flags must have
// --save. The result has what the metrics file and the checkpoint hold.
Run record_program(config::Program program, const std::vector<std::string>& flags, int ranks);

// How often rank 0 issues each operation, such as "tensor all_reduce", up to the end of a GPT's
// first step.
std::map<std::string, int> count_operations(const std::string& flags, int ranks);

}  // namespace vitpar::test
