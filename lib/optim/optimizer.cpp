// Runs a step over all of a rank's shards, in the order that lets their all-gathers overlap.

#include "vitpar/optim/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <utility>

#include "groups.h"
#include "lay_out.h"
#include "matrix_update.h"
#include "shard.h"

namespace vitpar::optim {
namespace {

// Checks the groups, freezes what they ask for, and returns the parameters.
NamedParameters with_groups_applied(const NamedParameters& parameters, const dist::Mesh& mesh,
                                    const OptimizerOptions& options) {
  const std::vector<ParameterGroup>& groups = options.groups;
  if (groups.empty() && !options.frozen) {
    return parameters;
  }
  std::vector<dist::Piece> pieces;
  for (const auto& item : parameters) {
    std::ranges::move(dist::pieces(item.key(), item.value()), std::back_inserter(pieces));
    if (const auto* group = group_of(item.key(), item.value(), groups);
        options.frozen || (group != nullptr && group->frozen)) {
      item.value().set_requires_grad(false);
    }
  }
  for (const ParameterGroup& group : groups) {
    require(group.lr_factor >= 0 && group.weight_decay.value_or(0) >= 0,
            "a parameter group's rate factor and weight decay must not be negative");
    for (const std::string& pattern : group.names) {
      const auto count =
          at::tensor(std::ranges::count_if(
                         pieces, [&](const auto& piece) { return matches(pattern, piece.record); }),
                     at::kLong);
      mesh.pipeline().all_reduce(count).wait();
      require(count.item<int64_t>() > 0, "the parameter group's pattern '", pattern,
              "' names no parameter",
              pieces.empty() ? "" : "; one is called " + pieces.back().record.name,
              ". A pattern matches whole names, so end it in .* for a module");
    }
  }
  return parameters;
}

}  // namespace

Optimizer::Optimizer(const NamedParameters& parameters, const dist::Mesh& mesh,
                     std::shared_ptr<const UpdateRule> rule, const OptimizerOptions& options)
    : mesh_(mesh),
      rule_(std::move(rule)),
      gradients_(with_groups_applied(parameters, mesh, options), mesh,
                 {options.clip, options.bucket_elements, options.loss_scale}, options.zero_stage,
                 options.overlap_weight_gather),
      ema_decay_(options.ema_decay) {
  require(ema_decay_ >= 0 && ema_decay_ < 1, "Optimizer: the average's decay ", ema_decay_,
          " is not in [0, 1)");
  require(rule_ != nullptr, "Optimizer: needs an update rule");
  require(options.weight_decay >= 0, "Optimizer: the weight decay ", options.weight_decay,
          " is negative");
  if (!options.frozen) {
    require_trainable(buckets(), mesh);
  }
  set_lr(options.lr);
  for (const auto* list : {&buckets(), &gradients_.frozen_buckets()}) {
    for (const Bucket& bucket : *list) {
      shards_.push_back(std::make_shared<detail::Shard>(bucket, *rule_, options));
    }
  }
  // All-gathers end in the order in which they start. So those that `step` waits for go first, and
  // the others follow in the order of forward, which is the reverse of the buckets' order.
  std::ranges::reverse(std::ranges::stable_partition(
      shards_, [](const auto& shard) { return !shard->bucket().gathers_late; }));
  if (const auto* whole = dynamic_cast<const MatrixRule*>(rule_.get());
      whole != nullptr && !options.frozen) {
    matrices_ =
        std::make_shared<detail::MatrixUpdate>(*whole, shards_, mesh, options.zero_stage > 0);
  }
}

void Optimizer::zero_grad(int64_t backward_passes) {
  use_average(false);
  gradients_.clear(backward_passes);
  std::ranges::for_each(shards_, &detail::Shard::forget_factor);
}

void Optimizer::use_average(bool wanted) {
  require(wanted || average_users_ == 0,
          "Optimizer: cannot train, save or load while an AveragedWeights lives");
  if (averaged_steps_ > 0 && std::exchange(uses_average_, wanted) != wanted) {
    const at::NoGradGuard no_grad;
    std::ranges::for_each(shards_, &detail::Shard::swap_average);
    wait_for_weights();
  }
}

void Optimizer::reload_weights() { std::ranges::for_each(shards_, &detail::Shard::mark_stale); }

void Optimizer::wait_for_weights() {
  std::ranges::for_each(shards_, &detail::Shard::wait_for_weights);
}

void Optimizer::set_lr(double lr) {
  require(lr >= 0, "Optimizer: the learning rate ", lr, " is negative or not a number");
  lr_ = lr;
}

StepResult Optimizer::step(const at::Tensor& loss, const std::optional<Count>& count,
                           const at::Tensor& tallies, std::optional<bool> veto) {
  RECORD_USER_SCOPE("reduce, clip and update");
  const at::NoGradGuard no_grad;
  use_average(false);
  const auto [result, factor] = gradients_.finish_buckets(loss, count, tallies, veto);
  if (result.skipped) {
    return result;
  }
  ++steps_;
  // The share tends to 1 - decay. It starts at 1, so the initial weights do not linger.
  const double averaged = ema_decay_ * averaged_steps_ + 1;
  averaged_steps_ = ema_decay_ > 0 ? averaged : 0;
  std::map<std::string, Step> matrix_steps;
  for (const auto& shard : shards_) {
    shard->begin_update(lr_, steps_, factor, matrix_steps);
  }
  if (matrices_) {
    matrices_->run(matrix_steps);
  }
  for (const auto& shard : shards_) {
    shard->finish_update(lr_, steps_, 1 / averaged);
  }
  for (const auto& shard : shards_) {
    if (!shard->bucket().gathers_late) {
      shard->wait_for_weights();
    }
  }
  return result;
}

std::vector<Part> Optimizer::parts() const {
  std::vector<Part> found;
  for (const auto& shard : shards_) {
    shard->add_parts({0, shard->bucket().packing.own.size()}, /*with_frozen=*/false, found);
  }
  return found;
}

std::vector<Part> Optimizer::parts_to_save() {
  const at::NoGradGuard no_grad;
  use_average(false);
  std::vector<Part> found;
  for (const auto& shard : shards_) {
    const Bucket& bucket = shard->bucket();
    shard->adopt_outside_changes();
    if (!bucket.repeat) {
      shard->add_parts(split(bucket.packing.own.size(), bucket.copies.size(), bucket.copies.rank()),
                       /*with_frozen=*/true, found);
    }
  }
  return found;
}

bool Optimizer::holds_frozen(const std::string& name) const {
  return std::ranges::any_of(shards_, [&](const auto& shard) {
    return std::ranges::any_of(shard->bucket().frozen, [&](const Slot& slot) {
      return std::ranges::any_of(dist::pieces(slot.name, slot.parameter),
                                 [&](const auto& piece) { return piece.record.name == name; });
    });
  });
}

Progress Optimizer::progress() const {
  const auto& scale = gradients_.scaler();
  return {steps_, scale ? scale->state() : std::nullopt, rule_->name(), averaged_steps_};
}

void Optimizer::load(const std::function<void(const std::vector<Part>&)>& fill,
                     const std::optional<Progress>& progress) {
  const at::NoGradGuard no_grad;
  use_average(false);
  std::vector<Part> all;
  for (const auto& shard : shards_) {
    shard->begin_load();
    shard->add_parts({0, shard->bucket().packing.own.size()}, /*with_frozen=*/true, all);
  }
  fill(all);
  std::ranges::for_each(shards_, &detail::Shard::end_load);
  wait_for_weights();
  averaged_steps_ = progress && ema_decay_ > 0 ? progress->averaged_steps : 0;
  if (progress) {
    steps_ = progress->steps;
    if (auto& scale = gradients_.scaler(); scale && progress->loss_scale) {
      scale->restore(*progress->loss_scale);
    }
  }
}

}  // namespace vitpar::optim
