#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "vitpar/config/resolve.h"
#include "vitpar/data/images.h"
#include "vitpar/data/split.h"
#include "vitpar/dist/mesh.h"
#include "vitpar/models/costs.h"
#include "vitpar/ops/microbatch.h"
#include "vitpar/train/input.h"

namespace vitpar::train {

// Why each of these global samples cannot be read.
using BadSamples = std::map<int64_t, std::string>;

// This rank's part of some samples.
struct Batch {
  at::Tensor inputs;  // may be empty on a pipeline rank that has no use for them
  at::Tensor targets;
  at::Tensor documents;  // as in `ops::Microbatch`, if the model is told of them
  BadSamples bad;        // those that turned out unreadable, and have blanks in their places
};

// Sums over this rank's targets.
struct Sums {
  at::Tensor loss;
  at::Tensor correct;  // of a classifier that is being evaluated; otherwise undefined
  at::Tensor guesses;  // likewise, [samples, 2]: the likeliest class and its probability
};

// A model with its data: all that differs between `pretrain_gpt` and `pretrain_vit`.
class Task {
 public:
  virtual ~Task() = default;

  virtual torch::nn::Module& model() = 0;
  virtual const dist::SequenceLayout& layout() const = 0;
  virtual const nn::Stages& stages() const = 0;
  virtual const models::Costs& costs() const = 0;

  // The samples in one epoch, and those of them that may be evaluated; 0 if there is no such split.
  virtual int64_t epoch_size(data::Split split) const = 0;
  virtual int64_t size(data::Split split) const { return epoch_size(split); }
  // The valid targets of these global samples, wherever they are held.
  virtual int64_t count_targets(data::Split split, Span samples) const = 0;
  // On the host. Any thread may call that and these three, and bad data throw an InputError.
  virtual Batch read(data::Split split, Span samples) const = 0;
  // One sample, and a stand-in for one that has no target. Any of these can be concatenated.
  virtual Batch read_alone(data::Split split, int64_t sample) const = 0;
  virtual Batch blank() const = 0;
  // One of this rank's stages. The first takes a batch's inputs.
  virtual at::Tensor forward(int stage, const at::Tensor& x, const ops::Microbatch& microbatch) = 0;
  // Of the last stage's output.
  virtual Sums judge(const at::Tensor& output, const at::Tensor& targets,
                     const ops::Microbatch& microbatch) = 0;

  // The model, if it has tables to spread over the pipeline.
  virtual const models::Gpt* language_model() const { return nullptr; }

  // The images, if those are its data.
  virtual const data::ImageData* images() const { return nullptr; }
  // What to show of the trained model, if anything. Every rank calls it.
  virtual std::string showcase() { return {}; }
};

std::unique_ptr<Task> make_task(const Input& input, const config::Resolved& resolved,
                                const dist::Mesh& mesh);

struct TargetCount {
  int64_t targets = 0;
  BadSamples bad;
};

// `Task::read` and `Task::count_targets` with blanks for the samples that are `left_out`, and for
// any others that cannot be read, which the result lists.
Batch read_readable(const Task& task, data::Split split, Span samples, const BadSamples& left_out);
TargetCount count_readable(const Task& task, data::Split split, Span samples,
                           const BadSamples& left_out);

}  // namespace vitpar::train
