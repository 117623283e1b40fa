#pragma once

// One rank's vocabulary passes and their collectives, during one run of a schedule.

#include <map>
#include <optional>

#include "messages.h"
#include "stopwatch.h"
#include "tape.h"
#include "vitpar/pipeline/model.h"
#include "vitpar/schedule/transfers.h"
#include "vitpar/schedule/vocabulary.h"

namespace vitpar::pipeline {

// To the stages, the embedding is a stage before the first and the output layer a stage after the
// last. They exchange tensors with it only through `Messages`.
class VocabularyPasses {
 public:
  VocabularyPasses(const dist::Group& group, const schedule::Schedule& schedule, const Model& model,
                   double scale, Messages& messages, Loss& total);

  // Runs the pass, and marks the stopwatch once its inputs have arrived.
  void run(const schedule::Pass& pass, Stopwatch& stopwatch);
  void post(const schedule::Collective& collective);

 private:
  struct Microbatch {
    Tape embedding{/*is_partial=*/true};
    TensorSpec embedded;
    at::Tensor to_sum;  // from a pass to its collective
    std::shared_ptr<dist::Work> embedding_sum;
    std::optional<Head> head;
    dist::Work statistics;
  };

  void finish_head(Microbatch& state);
  void add_table_gradient(const ops::HeadShard& head) const;
  std::shared_ptr<dist::Work> sum_to(int root, const Messages::Address& address,
                                     const at::Tensor& part);
  void broadcast_from(int root, const Messages::Address& address, const TensorSpec& spec);

  const dist::Group& group_;
  int stages_;
  int first_rank_, last_rank_;
  bool trains_, combines_;
  const Model& model_;
  at::Tensor scale_;
  Messages& messages_;
  Loss& total_;
  std::map<int, Microbatch> microbatches_;
};

}  // namespace vitpar::pipeline
