// Reads a rank's patches of some images, with their labels, mixed or not, or as their own targets.

#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>

#include <algorithm>
#include <cmath>

#include "vitpar/tasks/image_classifier.h"

namespace vitpar::tasks {

train::Batch ImageDataset::read(const train::Request& request) const {
  const Span samples = request.samples;
  const auto normalised = [&](const std::vector<Span>& patches) {
    return images_.read(request.split, samples.begin, samples.size(), patches);
  };
  const auto patches = model_.patches_at(request.tokens);
  if (options_.reconstructs) {
    const auto inputs = normalised(patches).patches;
    const auto scored = model_.patches_at(request.scored);
    return {{inputs}, {scored == patches ? inputs : normalised(scored).patches}};
  }
  if (mixes(request.split)) {
    return read_mixed(request);
  }
  // A CPU's workers normalise as they read, and a GPU is sent bytes. A single sample is normalised
  // in any case, since it may be joined with a blank.
  const auto [values, labels] =
      device_.is_cpu() || samples.size() == 1
          ? normalised(patches)
          : images_.read_compact(request.split, samples.begin, samples.size(), patches);
  train::Batch batch{{values}, {labels}};
  if (values.scalar_type() == at::kByte && images_.geometry().grid().is_padded()) {
    batch.inputs.push_back(data::patch_numbers(patches).repeat({samples.size(), 1}));
  }
  return batch;
}

// A sample whose partner has been left out stays as it is.
train::Batch ImageDataset::read_mixed(const train::Request& request) const {
  const Span samples = request.samples;
  const auto patches = model_.patches_at(request.tokens);
  const PatchGrid grid = images_.geometry().grid();
  const auto [values, labels] = images_.read(request.split, samples.begin, samples.size(), patches);
  const auto partner_labels = labels.clone();
  const auto shares = at::ones({samples.size()}, at::kDouble);
  for (int64_t i = 0; i < samples.size(); ++i) {
    const int64_t sample = samples.begin + i;
    const int64_t step = options_.batches.iterations_within(sample);
    const Span batch = options_.batches.batch_of(step);
    const int64_t partner = batch.begin + batch.end - 1 - sample;
    if (partner == sample || request.left_out.contains(partner)) {
      continue;
    }
    const data::Mix mix = data::draw_mix(options_.mix, grid.extent, step);
    partner_labels.data_ptr<int64_t>()[i] = images_.label(request.split, partner);
    shares.data_ptr<double>()[i] = mix.share;
    if (partner < samples.begin || partner >= samples.end) {
      at::Tensor other;
      try {
        other = images_.read(request.split, partner, 1, patches).patches[0];
      } catch (const InputError& cause) {
        throw train::BadPartner(cause, partner);
      }
      data::apply_mix(mix, grid, patches, values[i], other);
    } else if (sample < partner) {  // both are here, and neither has been mixed yet
      // `clone` would start a team of threads from this worker.
      const auto own = at::empty_like(values[i]), other = values[partner - samples.begin];
      std::copy_n(values[i].const_data_ptr<float>(), own.numel(), own.data_ptr<float>());
      data::apply_mix(mix, grid, patches, values[i], other);
      data::apply_mix(mix, grid, patches, other, own);
    }
  }
  return {{values}, {labels, partner_labels, shares}};
}

std::optional<train::Batch> ImageDataset::blank(const train::Request& request) const {
  const auto filled = [&](const std::vector<Span>& positions, double value) {
    return at::full({1, total_size(model_.patches_at(positions)), model_.patch_elements}, value,
                    at::kFloat);
  };
  const auto no_label = at::full({1}, ops::kIgnoreTarget, at::kLong);
  train::Batch batch{{filled(request.tokens, 0)}, {no_label}};
  if (options_.reconstructs) {
    batch.targets = {filled(request.scored, NAN)};
  } else if (mixes(request.split)) {
    batch.targets = {no_label, no_label, at::ones({1}, at::kDouble)};
  }
  return batch;
}

}  // namespace vitpar::tasks
