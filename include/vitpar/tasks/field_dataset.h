#pragma once

// The dataset of a ViT's tasks on fields, and what a run's settings say about reading them.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "vitpar/config/settings.h"
#include "vitpar/fields/samples.h"
#include "vitpar/models/vit.h"
#include "vitpar/train/recipe.h"

namespace vitpar::tasks {

// Inputs: [batch, this rank's patches, patch_elements]. The targets are those that the task of the
// samples' kind describes. A rank reads only the regions of its own patches.
class FieldDataset : public train::Dataset {
 public:
  FieldDataset(fields::Samples samples, models::VitOptions model)
      : samples_(std::move(samples)), model_(std::move(model)) {}

  const fields::Samples& samples() const { return samples_; }

  int64_t size(data::Split split) const override { return samples_.size(split); }
  train::Batch read(const train::Request& request) const override;
  std::optional<train::Batch> blank(const train::Request& request) const override;
  std::string fingerprint() const override;

  int64_t item_of(data::Split split, int64_t sample) const override {
    return samples_.item_of(split, sample);
  }
  data::Split part_of(data::Split split) const override { return samples_.part_of(split); }

 private:
  fields::Samples samples_;
  models::VitOptions model_;
};

// Opens these files as the run's inputs, with its --variables and --data-axes.
fields::Source open_input_fields(const config::Settings& settings,
                                 const std::vector<std::string>& paths);

// Returns the encoding that the settings describe, for these inputs. A forecast finds its targets
// among them by `target_names`, which a checkpoint of regress or dense has as its `class_names`.
fields::Encoding field_encoding(const train::Setup& setup, const fields::Series& inputs,
                                const std::vector<std::string>& target_names);

}  // namespace vitpar::tasks
