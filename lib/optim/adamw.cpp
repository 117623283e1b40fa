#include "vitpar/optim/adamw.h"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>

namespace vitpar::optim {

AdamW::AdamW(const NamedParameters& parameters, const dist::Mesh& mesh, const AdamWOptions& options)
    : options_(options),
      gradients_(parameters, mesh, {options.clip, options.bucket_elements, options.loss_scale},
                 options.zero_stage),
      step_count_(at::zeros({}, at::TensorOptions(at::kFloat).device(mesh.device()))) {
  set_lr(options.lr);
  require(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
          "AdamW: the betas ", options.beta1, " and ", options.beta2, " are not both in [0, 1)");
  require(options.epsilon > 0 && options.weight_decay >= 0, "AdamW: epsilon ", options.epsilon,
          " must be positive and the weight decay ", options.weight_decay, " not negative");

  for (const Bucket& bucket : buckets()) {
    const auto pack = bucket.pack ? bucket.pack
                                  : std::make_shared<dist::Pack>(bucket.parameters(), bucket.shards,
                                                                 /*keep_whole=*/true);
    Weights weights{
        pack, widen(pack->own()), {{.weight_decay = options.weight_decay}, {.weight_decay = 0}}};
    const auto first_moments = at::zeros_like(weights.master);
    const auto second_moments = at::zeros_like(weights.master);
    for (const Slot& slot : bucket.slots) {
      if (!bucket.packing.own_part(slot.place).empty()) {
        Cohort& cohort = weights.cohorts[slot.parameter.dim() > 1 ? 0 : 1];
        cohort.weights.push_back(bucket.own_part(slot, weights.master));
        cohort.grads.push_back(bucket.own_part(slot, bucket.gradient));
        cohort.first_moments.push_back(bucket.own_part(slot, first_moments));
        cohort.second_moments.push_back(bucket.own_part(slot, second_moments));
        cohort.steps.push_back(step_count_);
      }
    }
    std::erase_if(weights.cohorts, [](const Cohort& cohort) { return cohort.weights.empty(); });
    weights_.push_back(std::move(weights));
  }
}

void AdamW::reload_weights() {
  for (Weights& weights : weights_) {
    weights.stale = true;
  }
}

void AdamW::set_lr(double lr) {
  require(lr >= 0, "AdamW: the learning rate ", lr, " is negative or not a number");
  options_.lr = lr;
}

// Weights that were written or replaced since the last step, by a load for one, would otherwise be
// overwritten from stale masters or never updated.
void AdamW::adopt_outside_changes(const Bucket& bucket, Weights& weights) {
  const dist::Packing& packing = bucket.packing;
  for (size_t i = 0; i < packing.places.size(); ++i) {  // frozen ones too
    if (weights.pack->take_change(i) || weights.stale) {
      narrow(weights.master, 0, packing.own_part(i))
          .copy_(narrow(weights.pack->own(), 0, packing.own_part(i)));
    }
  }
  weights.stale = false;
}

StepResult AdamW::step(const at::Tensor& loss, std::optional<int64_t> count) {
  const at::NoGradGuard no_grad;
  const StepResult result = gradients_.finish_buckets(loss, count);
  if (result.skipped) {
    return result;
  }
  step_count_.add_(1);
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Bucket& bucket = buckets()[i];
    Weights& weights = weights_[i];
    adopt_outside_changes(bucket, weights);
    weights.pack->release();
    for (const Cohort& cohort : weights.cohorts) {
      at::_fused_adamw_(cohort.weights, cohort.grads, cohort.first_moments, cohort.second_moments,
                        {}, cohort.steps, options_.lr, options_.beta1, options_.beta2,
                        cohort.weight_decay, options_.epsilon, /*amsgrad=*/false,
                        /*maximize=*/false);
    }
    weights.pack->own().copy_(weights.master);
    // While the next buckets are updated. Sharded weights are gathered when they are used.
    if (!bucket.pack && bucket.shards.size() > 1) {
      weights.pack->gather();
    }
  }
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!buckets()[i].pack) {
      weights_[i].pack->wait();
    }
  }
  return result;
}

std::vector<Part> AdamW::parts() const {
  std::vector<Part> found;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Bucket& bucket = buckets()[i];
    const Span own = bucket.packing.own;
    for (const Slot& slot : bucket.slots) {
      const auto& parameter = slot.parameter;
      const int64_t width =
          parameter.dim() < 2 ? 1 : c10::multiply_integers(parameter.sizes().slice(1));
      for (const auto& [record, rows] : dist::pieces(slot.name, parameter)) {
        const Span box = Span{rows.begin * width, rows.end * width}.shifted(
            bucket.packing.places[slot.place].begin);
        if (const Span held = intersect(box, own); !held.empty()) {
          const auto of = [&](const at::Tensor& stretch) {
            return narrow(stretch, 0, held.shifted(-own.begin));
          };
          found.push_back(
              {record, held.shifted(-box.begin), of(weights_[i].master), of(bucket.gradient)});
        }
      }
    }
  }
  return found;
}

}  // namespace vitpar::optim
