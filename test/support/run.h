#pragma once

#include <map>
#include <string>
#include <vector>

#include "vitpar/train/trainer.h"

namespace vitpar::test {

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

// How often rank 0 issues each operation, such as "tensor all_reduce", up to the end of a GPT's
// first step.
std::map<std::string, int> count_operations(const std::string& flags, int ranks);

}  // namespace vitpar::test
