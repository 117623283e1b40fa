#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "vitpar/optim/gradients.h"

namespace vitpar::optim {

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;              // not of biases, norms or other vectors
  double clip = 0;                         // the largest global gradient norm; 0: none
  std::optional<int64_t> bucket_elements;  // or `default_bucket_elements`
  // What the mesh's shard groups share out. 1: the optimizer's state. 2: the gradients too; their
  // ranks must then call backward equally often. 3: the weights too, of the blocks that are
  // sharded.
  int zero_stage = 0;
  std::optional<LossScaleOptions> loss_scale;  // for fp16
  // Under ZeRO 1 and 2, lets `step` return while the weights of blocks (see `dist::Gathered`) are
  // still being gathered. Each block waits for its own when it next runs. Whoever reads or writes
  // them elsewhere must call `wait_for_weights` first.
  bool overlap_weight_gather = false;
};

// What one rank keeps of a record.
struct Part {
  dist::Record record;
  Span elements;                 // of the record's box, in row-major order
  at::Tensor weights, gradient;  // those elements, flat and in fp32 or better
  at::Tensor first_moment, second_moment;
};

// What an optimizer remembers besides its parts.
struct Progress {
  int64_t steps = 0;
  std::optional<LossScaleState> loss_scale;
};

class Update;

// AdamW over a mesh, for any module: `Gradients`, and a fused update of master weights in fp32 or
// better. It moves the parameters into flat buffers; they keep their identity and type.
class AdamW {
 public:
  AdamW(const NamedParameters& parameters, const dist::Mesh& mesh,
        const AdamWOptions& options = {});

  // Starts a step in which this rank calls backward `backward_passes` times. The step runs on the
  // stream that is current now.
  void zero_grad(int64_t backward_passes = 1);

  // What to multiply each loss by before backward.
  double loss_scale() const { return gradients_.loss_scale(); }

  // Reduces, clips and updates. The arguments are those of `Gradients::finish`.
  StepResult step(const at::Tensor& loss = {}, std::optional<int64_t> count = {},
                  const at::Tensor& tallies = {}, std::optional<bool> veto = {});

  // Makes every weight the last step's. Only `overlap_weight_gather` leaves any to wait for.
  void wait_for_weights();

  void set_lr(double lr);

  // Takes the master weights afresh from the parameters at the next step. Writes to a parameter are
  // noticed without this, but not those through `.data()` to one narrower than fp32 after step 1.
  void reload_weights();

  const std::vector<Bucket>& buckets() const { return gradients_.buckets(); }
  // Views of the master weights, and of the last step's gradients after clipping. The update
  // does not store those, so the first call after a step costs a pass over the gradients.
  std::vector<Part> parts() const;

  // For checkpoints. The same views, cut so that exactly one rank of the job has each element.
  std::vector<Part> parts_to_save();
  Progress progress() const;
  // `fill` writes into `parts()`, and the model then takes those weights. Every rank calls it.
  void load(const std::function<void(const std::vector<Part>&)>& fill,
            const std::optional<Progress>& progress = {});

 private:
  // Beside each bucket.
  struct Weights {
    std::shared_ptr<dist::Pack> pack;
    at::Tensor master;  // the pack's own stretch itself, unless that is narrower
    at::Tensor first_moments, second_moments;
    std::shared_ptr<Update> update;
    bool stale = true;  // whether `master` is to be taken from the parameters again
  };

  static void adopt_outside_changes(const Bucket& bucket, Weights& weights);
  void start_publishing(size_t bucket);
  // Of a bucket, within `stretch` of this rank's own.
  void add_parts(size_t bucket, Span stretch, std::vector<Part>& parts) const;

  AdamWOptions options_;
  Gradients gradients_;
  int64_t steps_ = 0;
  at::Tensor step_count_;  // the same, for the fused update
  std::vector<Weights> weights_;
  std::vector<size_t> order_;  // in which the buckets are updated and gathered
};

}  // namespace vitpar::optim
