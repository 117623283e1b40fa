#include "vitpar/optim/adamw.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

#include "update.h"
#include "vitpar/dist/sharded_weights.h"

namespace vitpar::optim {

AdamW::AdamW(const NamedParameters& parameters, const dist::Mesh& mesh, const AdamWOptions& options)
    : options_(options),
      gradients_(parameters, mesh, {options.clip, options.bucket_elements, options.loss_scale},
                 options.zero_stage, options.overlap_weight_gather),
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
    weights.update = std::make_shared<Update>(
        bucket, Update::Stretch{master, bucket.gradient, weights.first_moments,
                                weights.second_moments, pack->own()});
    weights_.push_back(std::move(weights));
    for (size_t i = 0; bucket.gathers_late && i < bucket.slots.size(); ++i) {
      dist::sharded_weights_of(bucket.slots[i].parameter)->wait_at_use(pack);
    }
  }

  // Gathers end in the order in which they start. So those that `step` waits for go first, and the
  // others follow in the order of forward, which is the reverse of the buckets'.
  order_.resize(weights_.size());
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::reverse(
      std::ranges::stable_partition(order_, [&](size_t i) { return !buckets()[i].gathers_late; }));
}

void AdamW::zero_grad(int64_t backward_passes) {
  gradients_.clear(backward_passes);
  for (const Weights& weights : weights_) {
    weights.update->forget_factor();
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

StepResult AdamW::step(const at::Tensor& loss, std::optional<int64_t> count,
                       const at::Tensor& tallies, std::optional<bool> veto) {
  RECORD_USER_SCOPE("reduce, clip and update");
  const at::NoGradGuard no_grad;
  const auto [result, factor] = gradients_.finish_buckets(loss, count, tallies, veto);
  if (result.skipped) {
    return result;
  }
  step_count_.fill_(++steps_);
  for (const size_t i : order_) {
    const Bucket& bucket = buckets()[i];
    Weights& weights = weights_[i];
    adopt_outside_changes(bucket, weights);
    weights.pack->release();
    weights.update->run(options_, factor, steps_, step_count_);
    start_publishing(i);  // while the next buckets are updated
  }
  for (const size_t i : order_) {
    if (!buckets()[i].pack && !buckets()[i].gathers_late) {
      weights_[i].pack->wait();
    }
  }
  return result;
}

void AdamW::start_publishing(size_t bucket) {
  const Weights& weights = weights_[bucket];
  // Sharded weights are gathered when they are used.
  if (!buckets()[bucket].pack && buckets()[bucket].shards.size() > 1) {
    weights.pack->gather();
  }
}

void AdamW::wait_for_weights() {
  for (const size_t i : order_) {
    if (!buckets()[i].pack) {
      weights_[i].pack->wait();
    }
  }
}

void AdamW::add_parts(size_t bucket, Span stretch, std::vector<Part>& parts) const {
  const dist::Packing& packing = buckets()[bucket].packing;
  const Weights& weights = weights_[bucket];
  weights.update->scale_gradient();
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
  for (const size_t i : order_) {
    weights_[i].pack->own().copy_(weights_[i].master);
    start_publishing(i);
  }
  wait_for_weights();
  if (progress) {
    steps_ = progress->steps;
    if (auto& scale = gradients_.scaler(); scale && progress->loss_scale) {
      scale->restore(*progress->loss_scale);
    }
  }
}

}  // namespace vitpar::optim
