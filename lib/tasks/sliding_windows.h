#pragma once

// Runs a ViT over whole fields, in windows of its input's size, and blends what those predict.

#include <string>
#include <vector>

#include "vitpar/fields/encoding.h"
#include "vitpar/tasks/vit_task.h"
#include "vitpar/train/trainer.h"

namespace vitpar::tasks {

// A ViT with no loss, whose predictions are its head's outputs.
class HeadOutputs : public VitTask {
 public:
  HeadOutputs(const nn::Scope& scope, const models::VitOptions& model)
      : VitTask(scope, model, {}) {}

  train::Loss loss(const Tensors& x, const Tensors& /*targets*/,
                   const ops::Microbatch& /*microbatch*/) override {
    const auto outputs = widen(x[0]);
    return {.sum = outputs.new_zeros({}), .predictions = outputs};
  }
};

// The dataset of a trainer of `HeadOutputs`. Its samples are the windows of the fields that
// `predict` is working on, so it changes only while the trainer reads nothing.
class SlidingWindows : public train::Dataset {
 public:
  SlidingWindows(const config::Settings& settings, fields::Encoding encoding, double overlap);

  fields::Tiling tiling(const std::vector<int64_t>& extent) const {
    return {extent, grid_.extent, overlap_};
  }
  // Returns how many windows keep the trainer's ranks busy without taking much memory.
  int64_t windows_at_once(const train::Trainer& trainer) const;

  // inputs: fields of one extent in the data's units, [(depth,) height, width, the model's
  // channels]. Returns for each the weighted mean of its windows' outputs: [(depth,) height, width,
  // outputs of a pixel] from a dense head, and otherwise [outputs]. Every rank calls it.
  Tensors predict(train::Trainer& trainer, const Tensors& inputs);

  int64_t size(data::Split split) const override {
    return split == data::Split::valid ? windows_ * fields_.records : 0;
  }
  train::Batch read(const train::Request& request) const override;
  std::optional<train::Batch> blank(const train::Request& request) const override;
  std::string fingerprint() const override { return ""; }

 private:
  models::VitOptions model_;
  PatchGrid grid_;
  fields::Encoding encoding_;
  double overlap_;
  bool takes_sigmoid_;  // of each window's outputs
  fields::Series fields_;
  int64_t windows_ = 0;  // of each field
};

}  // namespace vitpar::tasks
