#include "vitpar/optim/adamw.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/util/accumulate.h>

#include "update.h"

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
    const auto master = widen(pack->own());
    Weights weights{pack, master, at::zeros_like(master), at::zeros_like(master)};
    std::array<Cohort, 2> cohorts{{{.weight_decay = options.weight_decay}, {.weight_decay = 0}}};
    for (const Slot& slot : bucket.slots) {
      if (!bucket.packing.own_part(slot.place).empty()) {
        Cohort& cohort = cohorts[slot.parameter.dim() > 1 ? 0 : 1];
        cohort.weights.push_back(bucket.own_part(slot, weights.master));
        cohort.grads.push_back(bucket.own_part(slot, bucket.gradient));
        cohort.first_moments.push_back(bucket.own_part(slot, weights.first_moments));
        cohort.second_moments.push_back(bucket.own_part(slot, weights.second_moments));
        cohort.narrow.push_back(bucket.own_part(slot, pack->own()));
      }
    }
    for (const Cohort& cohort : cohorts) {
      if (!cohort.weights.empty()) {
        weights.cohorts.push_back(std::make_shared<Cohort>(cohort));
      }
    }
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
  RECORD_USER_SCOPE("reduce, clip and update");
  const at::NoGradGuard no_grad;
  const auto [result, factor] = gradients_.finish_buckets(loss, count);
  if (result.skipped) {
    return result;
  }
  step_count_.fill_(++steps_);
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Bucket& bucket = buckets()[i];
    Weights& weights = weights_[i];
    adopt_outside_changes(bucket, weights);
    weights.pack->release();
    for (const auto& cohort : weights.cohorts) {
      update(*cohort, options_, factor, steps_, step_count_);
    }
    start_publishing(i);  // while the next buckets are updated
  }
  finish_publishing();
  return result;
}

void AdamW::start_publishing(size_t bucket) {
  const Weights& weights = weights_[bucket];
  // Sharded weights are gathered when they are used.
  if (!buckets()[bucket].pack && buckets()[bucket].shards.size() > 1) {
    weights.pack->gather();
  }
}

void AdamW::finish_publishing() {
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!buckets()[i].pack) {
      weights_[i].pack->wait();
    }
  }
}

void AdamW::add_parts(size_t bucket, Span stretch, std::vector<Part>& parts) const {
  const dist::Packing& packing = buckets()[bucket].packing;
  const Weights& weights = weights_[bucket];
  for (const Slot& slot : buckets()[bucket].slots) {
    const auto& parameter = slot.parameter;
    const int64_t width =
        parameter.dim() < 2 ? 1 : c10::multiply_integers(parameter.sizes().slice(1));
    for (const auto& [record, rows] : dist::pieces(slot.name, parameter)) {
      const Span box = Span{rows.begin * width, rows.end * width}.shifted(
          packing.places[slot.place].begin - packing.own.begin);
      if (const Span held = intersect(box, stretch); !held.empty()) {
        const auto of = [&](const at::Tensor& own) { return narrow(own, 0, held); };
        parts.push_back({record, held.shifted(-box.begin), of(weights.master),
                         of(buckets()[bucket].gradient), of(weights.first_moments),
                         of(weights.second_moments)});
      }
    }
  }
}

std::vector<Part> AdamW::parts() const {
  std::vector<Part> found;
  for (size_t i = 0; i < weights_.size(); ++i) {
    add_parts(i, {0, buckets()[i].packing.own.size()}, found);
  }
  return found;
}

std::vector<Part> AdamW::parts_to_save() {
  const at::NoGradGuard no_grad;
  std::vector<Part> found;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Bucket& bucket = buckets()[i];
    adopt_outside_changes(bucket, weights_[i]);
    if (!bucket.repeat) {
      add_parts(i, split(bucket.packing.own.size(), bucket.copies.size(), bucket.copies.rank()),
                found);
    }
  }
  return found;
}

Progress AdamW::progress() const {
  const auto& scale = gradients_.scaler();
  return {steps_, scale ? scale->state() : std::nullopt};
}

void AdamW::load(const std::function<void(const std::vector<Part>&)>& fill,
                 const std::optional<Progress>& progress) {
  const at::NoGradGuard no_grad;
  for (size_t i = 0; i < weights_.size(); ++i) {
    adopt_outside_changes(buckets()[i], weights_[i]);
    weights_[i].pack->release();
  }
  fill(parts());
  for (size_t i = 0; i < weights_.size(); ++i) {
    weights_[i].pack->own().copy_(weights_[i].master);
    start_publishing(i);
  }
  finish_publishing();
  if (progress) {
    steps_ = progress->steps;
    if (auto& scale = gradients_.scaler(); scale && progress->loss_scale) {
      scale->restore(*progress->loss_scale);
    }
  }
}

}  // namespace vitpar::optim
