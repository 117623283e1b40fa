// Measures how far a layout's losses, gradients and weights are from one rank's.

#include "comparison.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace vitpar::train {
namespace {

// A layout's error may be this many times one rank's.
constexpr double kErrorFactor = 3;
// A gradient's sign is beyond doubt if the gradient is this many times one rank's typical error.
constexpr double kClearSign = 8;
// One rank's whole gradient may be off by this many roundings of a 16-bit type.
constexpr double kRoundingsAlone = 32;

double relative_to(double size, double distance) { return distance == 0 ? 0 : distance / size; }

}  // namespace

// The relative difference that is nearest to its tolerance, or furthest beyond it.
struct Comparison::Difference {
  double value = 0;
  double tolerance = 1;
  std::string where;

  double share() const { return value / tolerance; }

  // NaN is worse than any number.
  void take_if_worse(const Difference& other) {
    if (!(other.share() <= share()) && !std::isnan(share())) {
      *this = other;
    }
  }
};

Comparison::Comparison(const Outcome& truth, const Outcome& alone, std::string precision,
                       double update_epsilon)
    : truth_(truth),
      alone_(alone),
      precision_(std::move(precision)),
      gradient_epsilon_(precision_ == "bf16" ? 0x1p-7 : 0x1p-10),  // TF32 has the bits of fp16
      epsilon_(update_epsilon) {
  if (precision_ != "fp64" && precision_ != "fp32") {
    epsilon_ = std::max(epsilon_, gradient_epsilon_);
  }
  for (const auto& part : truth.parts) {
    // An element that no rank holds stays negative.
    parameters_[part.record.name] = {.truth = &part,
                                     .off = at::full({2, part.weights.numel()}, -1, at::kDouble)};
  }
  for (const auto& part : alone.parts) {
    parameters_.at(part.record.name).alone = &part;
  }
}

void Comparison::add(const std::vector<optim::Part>& parts) {
  for (const auto& part : parts) {
    const auto& [truth, alone, off] = parameters_.at(part.record.name);
    const optim::Part& reference = is_rounded() ? *truth : *alone;
    auto index = at::arange(off.size(1)).view(reference.record.shape);
    for (int64_t dim = 0; dim < index.dim(); ++dim) {
      index = narrow(index, dim, part.record.box[dim]);
    }
    index = narrow(index.flatten(), 0, part.elements);
    const auto own = at::stack({part.gradient - reference.gradient.index({index}),
                                part.weights - reference.weights.index({index})});
    off.index_copy_(1, index, at::maximum(off.index_select(1, index), own.abs()));
  }
}

Comparison::Difference Comparison::of_steps(const std::vector<StepRecord>& steps,
                                            double StepRecord::* member) const {
  if (is_rounded()) {
    double size = 0;
    double error = 0;
    double error_alone = 0;
    for (size_t i = 0; i < steps.size(); ++i) {
      const double truth = truth_.steps[i].*member;
      size = std::hypot(size, truth);
      error = std::hypot(error, steps[i].*member - truth);
      error_alone = std::hypot(error_alone, alone_.steps[i].*member - truth);
    }
    return {relative_to(size, error), kErrorFactor * relative_to(size, error_alone) + epsilon_};
  }
  const double tolerance = precision_ == "fp64" ? 1e-10 : 1e-4;
  Difference worst{.tolerance = tolerance};
  for (size_t i = 0; i < steps.size(); ++i) {
    const double alone = alone_.steps[i].*member;
    worst.take_if_worse({relative_to(std::abs(alone), std::abs(steps[i].*member - alone)),
                         tolerance, fmt::format("iteration {}", i + 1)});
  }
  return worst;
}

Comparison::Difference Comparison::of_tensors(at::Tensor optim::Part::* member) const {
  const bool is_gradient = member == &optim::Part::gradient;
  const double norm = truth_.steps[0].grad_norm;
  const double exact = precision_ == "fp64" ? 1e-9 : 1e-3;
  const auto length = [](const at::Tensor& values, const at::Tensor& mask) {
    return values.masked_select(mask).norm().item<double>();
  };
  const double epsilon = is_gradient ? gradient_epsilon_ : epsilon_;
  Difference worst{.tolerance = is_rounded() ? epsilon : exact};
  for (const auto& entry : parameters_) {
    const std::string& name = entry.first;
    const at::Tensor& truth = entry.second.truth->*member;
    const at::Tensor& alone = entry.second.alone->*member;
    const auto row = entry.second.off[is_gradient ? 0 : 1];
    const auto off = row.masked_fill(row.lt(0), INFINITY);
    const auto note = [&](const at::Tensor& mask, double size) {
      const double tolerance =
          is_rounded() ? kErrorFactor * relative_to(size, length(alone - truth, mask)) + epsilon
                       : exact;
      worst.take_if_worse({relative_to(size, length(off, mask)), tolerance, name});
    };
    // A key bias's true gradient is zero, and Adam blows its rounding errors up. So those channels'
    // gradients are measured against the global norm, and their weights absolutely and in fp64
    // only.
    const bool is_key_bias = name.ends_with("key.bias") || name.ends_with("key_norm.bias");
    const auto zero = entry.second.truth->gradient.abs().lt(is_key_bias ? 1e-13 * norm : 0);
    auto rest = ~zero;
    if (is_rounded() && !is_gradient) {
      // Adam's first step goes by the gradient's sign alone. Where rounding may decide it, the
      // true gradient is as good as zero, and one such element of a bias would outweigh all others.
      const at::Tensor& gradient = entry.second.truth->gradient;
      const auto typical_error = (entry.second.alone->gradient - gradient).square().mean().sqrt();
      rest = rest & gradient.abs().ge(kClearSign * typical_error);
    }
    note(rest, length(is_rounded() ? truth : alone, ~zero));
    if (is_gradient || precision_ == "fp64") {
      note(zero, is_gradient && norm > 0 ? norm : 1);
    }
  }
  return worst;
}

// A kernel that is wrong on every rank is as wrong alone as in the layout, so only this shows it.
Comparison::Difference Comparison::of_one_rank() const {
  double error = 0;
  for (const auto& [name, copies] : parameters_) {
    error = std::hypot(error, copies.alone->gradient.dist(copies.truth->gradient).item<double>());
  }
  return {relative_to(truth_.steps[0].grad_norm, error),
          precision_ == "fp32" ? 1e-3 : kRoundingsAlone * gradient_epsilon_,
          "its first gradient, against fp64"};
}

Verdict Comparison::verdict(const std::vector<StepRecord>& steps, int ranks) const {
  const std::string layout = fmt::format("{}{}", ranks, ranks == 1 ? " rank" : " ranks");
  const std::string run = fmt::format("over {}{} in {}", steps.size(),
                                      steps.size() == 1 ? " iteration" : " iterations", precision_);
  Verdict verdict{
      .report = is_rounded()
                    ? fmt::format("the relative errors of {} against fp64, {}, with the bounds "
                                  "that one rank's errors set:\n",
                                  layout, run)
                    : fmt::format("the largest relative differences between {} and one, {}:\n",
                                  layout, run),
      .precision = precision_};
  std::vector<std::pair<const char*, Difference>> rows{
      {"loss", of_steps(steps, &StepRecord::loss)},
      {"gradient norm", of_steps(steps, &StepRecord::grad_norm)},
      {"first gradients", of_tensors(&optim::Part::gradient)},
      {"last weights", of_tensors(&optim::Part::weights)}};
  if (precision_ != "fp64") {
    rows.emplace_back("one rank", of_one_rank());
  }
  Difference worst;
  for (const auto& [name, found] : rows) {
    const std::string text = fmt::format(
        "{:.1e} ({} {:.{}e}){}{}", found.value, found.share() <= 1 ? "within" : "BEYOND",
        found.tolerance, is_rounded() ? 1 : 0, found.where.empty() ? "" : " in ", found.where);
    verdict.report += fmt::format("  {:16} {}\n", name, text);
    worst.take_if_worse({found.value, found.tolerance, fmt::format("{} {}", name, text)});
  }
  verdict.kept = worst.share() <= 1;
  verdict.share_of_tolerance = worst.share();
  verdict.worst = worst.where;
  return verdict;
}

}  // namespace vitpar::train
