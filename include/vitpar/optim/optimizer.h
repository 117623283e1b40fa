#pragma once

// The optimizer: master weights, their shards under ZeRO, and any update rule.

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/optim/gradients.h"
#include "vitpar/optim/update_rule.h"

namespace vitpar::optim {

// Parameters that train differently from the rest.
struct ParameterGroup {
  // Patterns of global names, in which * stands for anything, such as "transformer.layers.0.*".
  std::vector<std::string> names;
  double lr_factor = 1;  // multiplies the optimizer's rate
  // Replaces the optimizer's weight decay, and applies to the group's vectors too.
  std::optional<double> weight_decay;
  bool frozen = false;  // a frozen parameter has no gradient and no state, but is saved
};

struct OptimizerOptions {
  double lr = 1e-3;
  double weight_decay = 0.01;              // of matrices; biases, norms and other vectors get none
  double clip = 0;                         // the largest global gradient norm; 0 for no clipping
  std::optional<int64_t> bucket_elements;  // default: `default_bucket_elements`
  // What the ranks of a shard group share out. Stage 1: the optimizer's state. Stage 2: the
  // gradients too, so the ranks must call backward equally often. Stage 3: also the weights of the
  // blocks that are sharded.
  int zero_stage = 0;
  std::optional<LossScaleOptions> loss_scale;  // for fp16
  // Under ZeRO 1 and 2, lets `step` return while the weights of blocks (see `dist::with_weights`)
  // are still being gathered. Each block waits for its own when it next runs. Whoever reads or
  // writes them elsewhere must call `wait_for_weights` first.
  bool overlap_weight_gather = false;
  // A parameter belongs to the first group that names it. A pattern that names none is an error.
  std::vector<ParameterGroup> groups;
  // Above 0, keeps an average of the master weights after each update, in which those of k updates
  // ago count ema_decay^k times. It is sharded as they are. See `AveragedWeights`.
  double ema_decay = 0;
  // Freezes all parameters, for a model that is only evaluated. The optimizer then loads weights,
  // but has no gradients, master weights or state.
  bool frozen = false;
};

// What an optimizer remembers besides its tensors.
struct Progress {
  int64_t steps = 0;
  std::optional<LossScaleState> loss_scale;
  std::string rule = "adam";
  // The sum of ema_decay^k over the updates in the weights' average; 0 if there is no average.
  double averaged_steps = 0;
};

namespace detail {
class MatrixUpdate;
class Shard;
}  // namespace detail

// Trains any module over a mesh. It sums the gradients as `Gradients` does, applies the rule to
// master weights in fp32 or better, and gives the model the result. It moves the parameters into
// flat buffers; they keep their identity and type. As in `torch::optim`, a step leaves alone a
// parameter that no backward pass has reached on any rank.
class Optimizer {
 public:
  Optimizer(const NamedParameters& parameters, const dist::Mesh& mesh,
            std::shared_ptr<const UpdateRule> rule, const OptimizerOptions& options = {});

  // Starts a step in which this rank calls backward `backward_passes` times. The step runs on the
  // stream that is current now.
  void zero_grad(int64_t backward_passes = 1);

  // Returns what to multiply each loss by before backward.
  double loss_scale() const { return gradients_.loss_scale(); }

  // Reduces, clips and updates. The arguments are those of `Gradients::finish`.
  StepResult step(const at::Tensor& loss = {}, const std::optional<Count>& count = {},
                  const at::Tensor& tallies = {}, std::optional<bool> veto = {});

  // Waits for the last step's weights. Only `overlap_weight_gather` leaves any to wait for.
  void wait_for_weights();

  void set_lr(double lr);

  // Takes the master weights afresh from the parameters at the next step. Writes to a parameter are
  // noticed without this, except those through `.data()` to a 16-bit parameter after step 1.
  void reload_weights();

  const dist::Mesh& mesh() const { return mesh_; }
  const UpdateRule& rule() const { return *rule_; }
  const std::vector<Bucket>& buckets() const { return gradients_.buckets(); }

  // Returns views of what this rank keeps of the trainable parameters, with the last step's
  // gradients after clipping. The first call after a step may cost a pass over the gradients.
  std::vector<Part> parts() const;

  // Returns such views for a checkpoint: with the frozen parameters, and cut so that exactly one
  // rank of the job has each element.
  std::vector<Part> parts_to_save();
  // Returns whether one of this rank's frozen parameters has this global name.
  bool holds_frozen(const std::string& name) const;
  Progress progress() const;

  // Calls `fill`, which writes into this rank's parts, frozen ones included. The model then takes
  // those weights. Every rank calls it. Their average starts anew, unless `progress` has one.
  void load(const std::function<void(const std::vector<Part>&)>& fill,
            const std::optional<Progress>& progress = {});

 private:
  friend class AveragedWeights;

  // Gives the model the average, if there is one, or else the trained weights.
  void use_average(bool wanted);

  dist::Mesh mesh_;
  std::shared_ptr<const UpdateRule> rule_;
  double lr_ = 0;
  Gradients gradients_;
  int64_t steps_ = 0;
  double ema_decay_ = 0, averaged_steps_ = 0;
  bool uses_average_ = false;
  int average_users_ = 0;
  std::vector<std::shared_ptr<detail::Shard>> shards_;  // in the order of their updates
  std::shared_ptr<detail::MatrixUpdate> matrices_;      // null unless the rule is a `MatrixRule`
};

// For as long as this lives, the model has the average of its weights, if the optimizer keeps one.
// Every rank makes it, between two steps. Training then goes on as if it had never been made.
class AveragedWeights {
 public:
  explicit AveragedWeights(Optimizer& optimizer) : optimizer_(optimizer) {
    optimizer.use_average(true);
    ++optimizer.average_users_;
  }
  // An exception may be this rank's alone, and the others would never join its all-gather. The
  // trained weights then come back with the next step, save or load.
  ~AveragedWeights() noexcept(false) {
    if (--optimizer_.average_users_ == 0 && std::uncaught_exceptions() == exceptions_) {
      optimizer_.use_average(false);
    }
  }
  AveragedWeights(const AveragedWeights&) = delete;
  AveragedWeights& operator=(const AveragedWeights&) = delete;

 private:
  Optimizer& optimizer_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace vitpar::optim
