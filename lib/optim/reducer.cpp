// What the reducers of all ZeRO stages share: tied weights, and the sum over a shard's copies.

#include "reducer.h"

#include <ATen/ATen.h>

namespace vitpar::optim {

Reducer::Reducer(std::vector<Bucket> all, const dist::Mesh& mesh)
    : buckets(std::move(all)), mesh_(mesh), apart_(buckets.size()) {}

at::Tensor Reducer::zeros_for(const Bucket& bucket, at::IntArrayRef shape) {
  const auto& parameter = bucket.slots[0].parameter;
  return at::zeros(shape, parameter.options().dtype(accumulation_type(parameter.scalar_type())));
}

int64_t Reducer::whole_bytes(const Bucket& bucket) {
  const auto type = accumulation_type(bucket.slots[0].parameter.scalar_type());
  return bucket.packing.size * static_cast<int64_t>(c10::elementSize(type));
}

// Gloo receives every rank's part before it adds them. The other back ends work in place.
int64_t Reducer::scratch_bytes(const Bucket& bucket) {
  return bucket.shards.backend() == "gloo" ? whole_bytes(bucket) : 0;
}

at::Tensor Reducer::sum_for(size_t bucket, dist::Use use, const at::Tensor& sum) {
  Apart& apart = apart_[bucket];
  apart.first_use = apart.first_use.value_or(use);
  if (!buckets[bucket].tied || apart.first_use == use) {
    return sum;
  }
  if (!apart.sum.defined()) {
    apart.sum = at::zeros_like(sum);
  }
  return apart.sum;
}

void Reducer::clear_apart() {
  for (const Apart& apart : apart_) {
    if (apart.sum.defined()) {
      apart.sum.zero_();
    }
  }
}

void Reducer::add_apart(size_t bucket, const at::Tensor& sum) const {
  if (apart_[bucket].sum.defined()) {
    sum.add_(apart_[bucket].sum);
  }
}

dist::Work Reducer::sum_copies(const Bucket& bucket) {
  // Where each tensor rank has the whole gradient, only the first's goes into the sum. That keeps
  // the copies bit-identical, which equal but separate sums would not on a GPU.
  for (size_t i = 0; bucket.shared && i < bucket.slots.size(); ++i) {
    const Slot& slot = bucket.slots[i];
    const dist::Placement placement = dist::placement_of(slot.parameter);
    if (placement == dist::Placement::replicated ||
        (placement == dist::Placement::residual && mesh_.residual().size() == 1)) {
      const auto gradient = bucket.own_part(slot, bucket.gradient);
      placement_check.add(slot.name, gradient);
      if (mesh_.tensor().rank() > 0) {
        gradient.zero_();
      }
    }
  }
  return bucket.copies.all_reduce(bucket.gradient);
}

void Reducer::sum_all_copies(bool only_sharded) {
  std::vector<dist::Work> works;
  works.reserve(buckets.size());
  for (const Bucket& bucket : buckets) {
    if (!only_sharded || bucket.shards.size() > 1) {
      works.push_back(sum_copies(bucket));
    }
  }
  for (auto& work : works) {
    work.wait();
  }
}

}  // namespace vitpar::optim
