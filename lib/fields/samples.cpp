// Reads a sample's inputs, targets, weights and persistence.

#include "vitpar/fields/samples.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "vitpar/core/error.h"
#include "vitpar/models/patchify.h"

namespace vitpar::fields {

// The weights are a series too, so that they are cropped and flipped as the targets are.
Series Samples::latitude_weights_of(const Series& inputs) {
  const auto cosines =
      (at::tensor(inputs.latitudes, at::kDouble) * (std::numbers::pi / 180)).cos().clamp_min(0);
  Series weights{.records = inputs.records, .channel_names = {"weight"}, .extent = inputs.extent};
  weights.read = [rows = (cosines / cosines.mean()).view({-1, 1, 1})](int64_t /*record*/,
                                                                      const Box& box) {
    auto shape = box_sizes(box);
    shape.push_back(1);
    return rows.slice(0, box.end()[-2].begin, box.end()[-2].end).expand(shape);
  };
  return weights;
}

at::Tensor Samples::as_labels(const Series& series, int64_t record,
                              const at::Tensor& values) const {
  const at::Tensor exact = values.to(at::kDouble).contiguous();
  if (options_.threshold) {
    return at::where(values.isnan(), values, exact.gt(*options_.threshold));
  }
  const bool is_class = options_.target == Target::classes;
  const auto largest = static_cast<double>(is_class ? *options_.classes - 1 : 1);
  for (const double label : std::span(exact.const_data_ptr<double>(), exact.numel())) {
    if (label < 0 || label > largest || (is_class && label > std::floor(label))) {
      throw InputError(fmt::format(
          "{} has the label {:.9g}, which is {}. The targets are {}", series.locate(record), label,
          is_class ? fmt::format("no whole number from 0 to {}; --num-classes sets the classes, "
                                 "--target-threshold makes a mask, and NaN marks no label",
                                 largest)
                   : "not from 0 to 1; multilabel takes a column for each label, and NaN for one "
                     "that is not known",
          series.description));
    }
  }
  return values;
}

// Returns [patches, patch pixels, channels] or [channels], in the data's units.
at::Tensor Samples::read_targets(data::Split split, const SamplePlace& place,
                                 const std::vector<Span>& patches) const {
  const SplitRecords& part = options_.splits[index_of(split)];
  const Series& series = options_.target == Target::itself ? part.inputs : part.targets;
  const int64_t record = place.record + encoding().lead_time;
  const at::Tensor values = has_dense_targets()
                                ? read_patches(series, record, place.window, grid_, patches, true)
                                : series.read(record, {});
  const bool are_labels = options_.target == Target::classes || options_.target == Target::labels;
  return are_labels ? as_labels(series, record, values) : values;
}

Sample Samples::read(data::Split split, int64_t sample, const std::vector<Span>& embedded,
                     const std::vector<Span>& scored) const {
  const SplitRecords& part = options_.splits[index_of(split)];
  const Encoding& code = encoding();
  const SamplePlace where = place(split, sample);
  const auto& [record, window] = where;
  const at::Tensor steps = code.read_steps(part.inputs, record, window, grid_, embedded);
  Sample result{code.encode_inputs(steps).flatten(1)};
  if (!has_dense_targets()) {
    result.targets = {code.encode_targets(read_targets(split, where, scored))};
    return result;
  }
  // What has been read as an input is not read again.
  if (options_.target == Target::itself) {
    const bool is_read = scored == embedded && window.scored == window.box;
    result.targets = {
        code.encode_inputs(is_read ? steps : read_targets(split, where, scored), NAN).flatten(1)};
    return result;
  }
  const bool persists = code.lead_time > 0 && split != data::Split::train;
  at::Tensor last;
  if (persists || code.predicts_change) {
    last = scored == embedded && std::ranges::count(code.forecast_channels, -1) == 0
               ? code.last_state(steps)
               : read_patches(part.targets, record, window, grid_, scored);
  }
  result.targets = {code.encode_targets(read_targets(split, where, scored), last).flatten(1)};
  if (options_.latitude_weights) {
    const auto weights = read_patches(weights_[index_of(split)], record, window, grid_, scored);
    result.targets.push_back(weights.nan_to_num().to(code.type).flatten(1));
  }
  if (persists) {
    result.targets.push_back(code.encode_targets(last, last).flatten(1));
  }
  return result;
}

Sample Samples::blank(data::Split split, int64_t embedded, int64_t scored) const {
  const auto filled = [&](int64_t patches, int64_t channels, double value) {
    return at::full({patches, grid_.patch_pixels() * channels}, value, encoding().type);
  };
  const int64_t channels =
      options_.target == Target::itself ? input_channels() : targets().channels();
  const at::Tensor unknown = has_dense_targets() ? filled(scored, channels, NAN)
                                                 : at::full({channels}, NAN, encoding().type);
  Sample result{filled(embedded, input_channels(), 0), {unknown}};
  if (options_.latitude_weights) {
    result.targets.push_back(filled(scored, 1, 0));
  }
  if (encoding().lead_time > 0 && split != data::Split::train) {
    result.targets.push_back(unknown);
  }
  return result;
}

SampleView Samples::view(data::Split split, int64_t sample) const {
  const SamplePlace where = place(split, sample);
  const std::vector<Span> all{{0, grid_.count()}};
  const auto as_field = [&](const at::Tensor& patches) {
    return models::from_patches(patches.flatten(1).unsqueeze(0), grid_)[0];
  };
  const at::Tensor wanted = read_targets(split, where, all);
  return {as_field(encoding().read_steps(options_.splits[index_of(split)].inputs, where.record,
                                         where.window, grid_, all)),
          has_dense_targets() ? as_field(wanted) : wanted};
}

}  // namespace vitpar::fields
