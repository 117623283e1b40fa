#include "sums.h"

#include <ATen/ATen.h>

namespace vitpar::optim {

Sums::Sums(std::vector<Bucket> all, const dist::Mesh& mesh)
    : buckets(std::move(all)), mesh_(mesh), apart_(buckets.size()) {}

at::Tensor Sums::zeros_for(const Bucket& bucket, at::IntArrayRef shape) {
  const auto& parameter = bucket.slots[0].parameter;
  return at::zeros(shape, parameter.options().dtype(accumulation_type(parameter.scalar_type())));
}

int64_t Sums::whole_bytes(const Bucket& bucket) {
  const auto type = accumulation_type(bucket.slots[0].parameter.scalar_type());
  return bucket.packing.size * static_cast<int64_t>(c10::elementSize(type));
}

// Gloo receives every rank's part before it adds them. The other back ends work in place.
int64_t Sums::scratch_bytes(const Bucket& bucket) {
  return bucket.shards.backend() == "gloo" ? whole_bytes(bucket) : 0;
}

at::Tensor Sums::sum_for(size_t bucket, dist::Use use, const at::Tensor& sum) {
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

void Sums::clear_apart() {
  for (const Apart& apart : apart_) {
    if (apart.sum.defined()) {
      apart.sum.zero_();
    }
  }
}

void Sums::add_apart(size_t bucket, const at::Tensor& sum) const {
  if (apart_[bucket].sum.defined()) {
    sum.add_(apart_[bucket].sum);
  }
}

dist::Work Sums::sum_copies(const Bucket& bucket) const {
  // Where each tensor rank has the whole gradient, only the first's goes into the sum. That keeps
  // the copies bit-identical, which equal but separate sums would not on a GPU.
  for (size_t i = 0; bucket.shared && mesh_.tensor().rank() > 0 && i < bucket.slots.size(); ++i) {
    const Slot& slot = bucket.slots[i];
    const dist::Role role = dist::pieces(slot.name, slot.parameter).front().record.role;
    if (role == dist::Role::replicated || mesh_.residual().size() == 1) {
      bucket.own_part(slot, bucket.gradient).zero_();
    }
  }
  return bucket.copies.all_reduce(bucket.gradient);
}

void Sums::sum_all_copies() const {
  std::vector<dist::Work> works;
  works.reserve(buckets.size());
  for (const Bucket& bucket : buckets) {
    works.push_back(sum_copies(bucket));
  }
  for (auto& work : works) {
    work.wait();
  }
}

}  // namespace vitpar::optim
