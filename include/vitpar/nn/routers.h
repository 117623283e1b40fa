#pragma once

// What a model's routers do once in each step, over the global batch.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/nn/router.h"

namespace vitpar::nn {

// What one router has done in a step.
struct RouterReport {
  std::string name;  // the router's global name
  // The means over the global batch, without their coefficients. A loss that is off has none.
  std::optional<double> balance_loss, z_loss;
  std::vector<double> loads;  // each expert's number of tokens, over the mean of those numbers
};

// All the routers of a model, on every pipeline rank. For a model without any, it does nothing.
//
//   routers.begin_step(global_batch_size, optimizer.loss_scale());
//   for (each microbatch) { (loss_sum * optimizer.loss_scale() / targets).backward(); }
//   const auto result = optimizer.step(loss, {}, routers.tallies());
//   const auto reports = routers.end_step(result.tallies, !result.skipped);
class Routers {
 public:
  // Every rank constructs it.
  Routers(const torch::nn::Module& model, const dist::Mesh& mesh);

  // Starts a step whose global batch has this many sequences. `scale` is what the batch's mean loss
  // is multiplied by before backward. The routers' losses are then multiplied by that too.
  void begin_step(int64_t sequences, double scale = 1);

  // Returns what this rank's routers have counted, as an fp64 vector to be summed over the world.
  const at::Tensor& tallies() const { return tallies_; }

  // Takes that sum, and returns a report for each router of the model, in the order of their
  // layers. With `updates`, it moves the balancing biases.
  std::vector<RouterReport> end_step(const at::Tensor& sums, bool updates = true);

 private:
  struct Entry {
    std::string name;
    Span tallies;
    bool has_balance_loss = false, has_z_loss = false;
    std::shared_ptr<Router> router;  // null if another pipeline rank holds it
  };

  std::vector<Entry> entries_;
  at::Tensor tallies_;
  int64_t sequences_ = 0;  // 0 between steps
};

}  // namespace vitpar::nn
