// Cuts fields into windows for a trainer, and adds up what it predicts for them.

#include "sliding_windows.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "vitpar/models/patchify.h"

namespace vitpar::tasks {
namespace {

// Returns [the box's sizes..., 1]. A weight rises linearly from each edge, where the model sees the
// least context.
at::Tensor blending_weights(const fields::Box& box, at::ScalarType type) {
  auto weights = at::ones({}, type);
  for (const Span side : box) {
    const auto steps = at::arange(1, side.size() + 1, type);
    weights = weights.unsqueeze(-1) * at::minimum(steps, steps.flip(0));
  }
  return weights.unsqueeze(-1);
}

}  // namespace

SlidingWindows::SlidingWindows(const config::Settings& settings, fields::Encoding encoding,
                               double overlap)
    : model_(train::vit_options(settings)),
      grid_(train::patch_grid(settings)),
      encoding_(std::move(encoding)),
      overlap_(overlap),
      takes_sigmoid_(settings.task == "multilabel") {}

int64_t SlidingWindows::windows_at_once(const train::Trainer& trainer) const {
  constexpr int64_t kMostValues = int64_t{1} << 24, kMicrobatchesPerPipelineRank = 8;
  const int64_t unit = trainer.run().layout.micro_batch_size * trainer.mesh().data().size() *
                       trainer.mesh().pipeline().size();
  const int64_t values = model_.patches * model_.patch_outputs + model_.classes;
  return unit * std::clamp<int64_t>(kMostValues / (unit * values), 1, kMicrobatchesPerPipelineRank);
}

Tensors SlidingWindows::predict(train::Trainer& trainer, const Tensors& inputs) {
  fields_ = fields::series_of(inputs);
  const auto extent = fields_.extent(0);
  const fields::Tiling tiles = tiling(extent);
  windows_ = tiles.count();
  const bool is_dense = model_.patch_outputs > 0;
  const fields::Box whole = is_dense ? fields::whole_box(extent) : fields::Box();
  const auto box_of = [&](int64_t window) { return is_dense ? tiles[window].box : fields::Box(); };
  const auto zeros = [&](int64_t channels) {
    auto shape = fields::box_sizes(whole);
    shape.push_back(channels);
    return at::zeros(shape, encoding_.type);
  };

  const auto weights = blending_weights(box_of(0), encoding_.type);
  const auto total = zeros(1);
  for (int64_t window = 0; window < windows_; ++window) {
    fields::part_of_box(total, whole, box_of(window)).add_(weights);
  }
  Tensors sums;
  const int64_t samples = size(data::Split::valid), at_once = windows_at_once(trainer);
  for (int64_t first = 0; first < samples; first += at_once) {
    auto outputs = trainer.predict(data::Split::valid, {first, std::min(first + at_once, samples)});
    outputs = is_dense ? models::from_patches(outputs, grid_) : outputs;
    outputs = takes_sigmoid_ ? outputs.sigmoid() : outputs;
    for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {  // a small field has been padded
      outputs = outputs.narrow(axis + 1, 0, weights.size(axis));
    }
    for (int64_t index = 0; index < outputs.size(0); ++index) {
      const int64_t window = (first + index) % windows_;
      if (window == 0) {
        sums.push_back(zeros(outputs.size(-1)));
      }
      const fields::Box box = box_of(window);
      fields::part_of_box(sums.back(), whole, box)
          .addcmul_(outputs[index], weights / fields::part_of_box(total, whole, box));
    }
  }
  fields_ = {};
  return sums;
}

train::Batch SlidingWindows::read(const train::Request& request) const {
  const fields::Tiling tiles = tiling(fields_.extent(0));
  const auto patches = model_.patches_at(request.tokens);
  Tensors inputs;
  for (int64_t sample = request.samples.begin; sample < request.samples.end; ++sample) {
    const auto values =
        fields::read_patches(fields_, sample / windows_, tiles[sample % windows_], grid_, patches);
    inputs.push_back(encoding_.encode_inputs(values).flatten(1));
  }
  return {.inputs = {at::stack(inputs)}};
}

std::optional<train::Batch> SlidingWindows::blank(const train::Request& request) const {
  const int64_t patches = total_size(model_.patches_at(request.tokens));
  return train::Batch{.inputs = {at::zeros({1, patches, model_.patch_elements}, encoding_.type)}};
}

}  // namespace vitpar::tasks
