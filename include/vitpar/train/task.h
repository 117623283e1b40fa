#pragma once

// A model with its loss, as the trainer runs it under any layout.

#include <torch/nn/module.h>

#include <map>
#include <string>
#include <vector>

#include "vitpar/log/records.h"
#include "vitpar/nn/scope.h"
#include "vitpar/ops/head.h"
#include "vitpar/ops/microbatch.h"

namespace vitpar::train {

// Says what a rank's loss covers, and so which ranks' losses add up.
enum class Targets : uint8_t {
  // Whole samples. All ranks that share a sample compute the same loss, from `nn::pool`.
  per_sample,
  // The tokens of this rank's hidden states, which are `layout.residual()`.
  per_token,
  // The tokens `layout.local()`, as with `nn::Vocabulary::loss_sum` or a column-parallel head. The
  // tensor ranks compute the same loss.
  per_local_token,
};

struct TaskOptions {
  int64_t tokens = 0;                // of one sequence
  bool causal = false;               // whether a token attends only to those before it
  std::vector<std::string> metrics;  // the names that `Loss::metrics` may have
  bool is_language_model = false;    // whether logs show the perplexity and tokens per second
  // If a sample is a group of this many sequences, the task folds them into the batch axis. The
  // microbatch then numbers the sequences, and has their lengths and documents.
  int64_t sequences = 1;
  bool counts_targets = false;        // whether the loss has a `Loss::count`
  std::string loss_name = "lm loss";  // in logs; Megatron-LM's scripts look for this one
};

// A sum over the same targets as the loss. The trainer reports its mean over the global batch, or
// over all that an evaluation reads. Vectors stand for the metric of their name and for those that
// follow it in `TaskOptions::metrics`.
struct Metric {
  at::Tensor sum;
  at::Tensor count;  // what divides the sum; default: the dataset's count of targets
};

struct Loss {
  at::Tensor sum;  // over this rank's targets; the trainer divides it by the global count
  std::map<std::string, Metric> metrics;
  // Optional: what `Trainer::predict` collects. It is [batch, width], or if the targets are tokens
  // it may be [batch, this rank's tokens, width]. Leading tokens may be left out, as a class token.
  at::Tensor predictions;
  // For targets that only their values can count, as where some are missing or have weights: this
  // rank's count, whose sum over the global batch then divides the loss. Scale both so that the
  // count comes near the dataset's, by which backward is scaled meanwhile.
  at::Tensor count;
};

// Derive from this for a model of your own, and build its modules with `Scope::add`. For each
// microbatch the trainer calls `embed`, then `forward` for every stage, then `loss`, each on the
// rank that holds it. Without pipeline parallelism there is one stage.
//
// The run is the same under every layout if each sample's loss depends on that sample alone, and if
// random numbers come from `nn::Dropout` or `Random`.
class Task : public torch::nn::Module {
 public:
  Task(const nn::Scope& scope, Targets targets, const TaskOptions& options)
      : targets_(targets),
        options_(options),
        layout_(scope.mesh, {options.tokens, options.causal}) {
    require(options.sequences > 0, "a task's sample needs at least one sequence");
    if (scope.inventory) {
      scope.inventory->sequences = options.sequences;
    }
  }

  // Takes a batch's inputs, with all their tokens, and returns what stage 0 is given. It runs on
  // the rank of `scope.first_stage()`.
  virtual Tensors embed(const Tensors& inputs, const ops::Microbatch& microbatch) = 0;

  // Runs one stage, and returns what the next stage or the loss is given. The first axis of each
  // tensor must be proportional to the number of samples, and the others must never change.
  virtual Tensors forward(int stage, const Tensors& x, const ops::Microbatch& microbatch) = 0;

  // Takes the last stage's outputs and the batch's targets. It runs on the rank of
  // `scope.last_stage()`.
  virtual Loss loss(const Tensors& x, const Tensors& targets,
                    const ops::Microbatch& microbatch) = 0;

  // With vocabulary parallelism, every pipeline rank calls `embed`, and this in place of `loss`.
  virtual ops::HeadShard begin_loss(const at::Tensor& /*hidden*/, const Tensors& /*targets*/,
                                    const ops::Microbatch& /*microbatch*/) {
    throw InputError("this task has no vocabulary to spread over the pipeline");
  }

  // Turns the means of the metrics into what is reported, as by taking a root.
  virtual void finish_metrics(Metrics& /*means*/) const {}

  const dist::SequenceLayout& layout() const { return layout_; }
  Targets targets() const { return targets_; }
  const TaskOptions& options() const { return options_; }

 private:
  Targets targets_;
  TaskOptions options_;
  dist::SequenceLayout layout_;
};

}  // namespace vitpar::train
