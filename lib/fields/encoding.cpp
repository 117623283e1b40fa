// Standardises inputs and targets, and undoes that.

#include "vitpar/fields/encoding.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <cmath>

#include "probes.h"
#include "vitpar/core/error.h"

namespace vitpar::fields {
namespace {

// Returns (values x rescale - mean) / stddev in one pass; ATen is slow along a few channels.
at::Tensor standardised(const at::Tensor& values, double rescale, const Moments& moments,
                        double missing, at::ScalarType type) {
  const bool is_wide = type == at::kDouble || values.scalar_type() == at::kDouble;
  const at::Tensor from = values.to(is_wide ? at::kDouble : at::kFloat).contiguous();
  const at::Tensor to = at::empty(from.sizes(), from.options());
  const int64_t total = from.numel();
  const int64_t row = from.size(-1) * ceil_div(64, from.size(-1));  // long enough to vectorise
  const auto run = [&]<typename Real>(const Real* in, Real* out) {
    std::vector<Real> mean(row), scale(row);
    for (int64_t i = 0; i < row; ++i) {
      mean[i] = static_cast<Real>(of_channel(moments.mean, i) / rescale);
      scale[i] = static_cast<Real>(rescale / of_channel(moments.stddev, i));
    }
    const auto fill = static_cast<Real>(missing);
    for (int64_t first = 0; first < total; first += row) {
      const int64_t count = std::min(row, total - first);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const Real value = (in[first + i] - mean[i]) * scale[i];
        out[first + i] = std::isnan(value) ? fill : value;
      }
    }
  };
  is_wide ? run(from.const_data_ptr<double>(), to.data_ptr<double>())
          : run(from.const_data_ptr<float>(), to.data_ptr<float>());
  return to.to(type);
}

// Returns fp64.
at::Tensor in_own_units(const at::Tensor& values, const Moments& moments) {
  const auto each = [&](const std::vector<double>& some) {
    return at::tensor(some, at::kDouble).repeat({values.size(-1) / std::ssize(some)});
  };
  return values.to(at::kDouble) * each(moments.stddev) + each(moments.mean);
}

}  // namespace

at::Tensor Encoding::read_steps(const Series& series, int64_t record, const Window& window,
                                const PatchGrid& grid, const std::vector<Span>& patches) const {
  std::vector<at::Tensor> steps;
  for (int64_t step = record - input_steps + 1; step <= record; ++step) {
    steps.push_back(read_patches(series, step, window, grid, patches));
  }
  return steps.size() == 1 ? steps[0] : at::cat(steps, 2);
}

at::Tensor Encoding::encode_inputs(const at::Tensor& values, double missing) const {
  return standardised(values, rescale, input, missing, type);
}

at::Tensor Encoding::decode_inputs(const at::Tensor& values) const {
  return (in_own_units(values, input) / rescale).to(type);
}

at::Tensor Encoding::last_state(const at::Tensor& inputs) const {
  const int64_t step = std::ssize(input.mean) / input_steps;
  require(step > 0 && inputs.size(-1) % step == 0, "last_state: the inputs have ", inputs.size(-1),
          " channels, and the encoding has means for ", step, " in each step");
  const at::Tensor channels = at::tensor(forecast_channels, at::kLong);
  return inputs.index_select(-1, channels.clamp_min(0) + (inputs.size(-1) - step))
      .masked_fill_(channels.lt(0), NAN);
}

at::Tensor Encoding::encode_targets(const at::Tensor& values, const at::Tensor& last_state) const {
  if (target.mean.empty()) {
    return values.to(type);
  }
  const auto wide = type == at::kDouble ? values.to(type) : values;
  return standardised(predicts_change ? wide - last_state : wide, 1, target, NAN, type);
}

at::Tensor Encoding::decode_targets(const at::Tensor& outputs, const at::Tensor& last_state) const {
  if (target.mean.empty()) {
    return outputs.to(type);
  }
  const at::Tensor values = in_own_units(outputs, target);
  return (predicts_change ? values + last_state : values).to(type);
}

std::string doubt_about_scale(const Series& inputs, const Encoding& encoding) {
  const Moments measured =
      measure_moments(spread_probes(inputs, {{0, inputs.records}}, kProbedValues / 16),
                      [&](const Probe& probe) { return probe.read(inputs) * encoding.rescale; });
  const int64_t channel = misfit_channel(measured, encoding.input);
  if (channel < 0) {
    return "";
  }
  return fmt::format(
      "warning: channel {} of {} has the mean {:.4g} and the deviation {:.4g}, and the model "
      "expects {:.4g} and {:.4g}; check the units",
      inputs.channel_names[channel], inputs.description, measured.mean[channel] / encoding.rescale,
      measured.stddev[channel] / encoding.rescale,
      of_channel(encoding.input.mean, channel) / encoding.rescale,
      of_channel(encoding.input.stddev, channel) / encoding.rescale);
}

}  // namespace vitpar::fields
