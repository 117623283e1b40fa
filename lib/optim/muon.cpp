// Muon's choice of parameters, and the three phases of its update.

#include "vitpar/optim/muon.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "groups.h"

namespace vitpar::optim {
namespace {

// Whether every singular value stays bounded if each step's input is rounded up. Coefficients that
// were fitted with no margin, as those of cans were, take a value just above 1 to infinity.
bool is_stable_in_bf16(const std::vector<NewtonSchulzStep>& steps) {
  for (int thousandths = 1; thousandths <= 1000; ++thousandths) {
    double x = thousandths / 1000.0;
    for (const auto& [a, b, c] : steps) {
      x *= 1 + 0x1p-8;
      x = a * x + b * std::pow(x, 3) + c * std::pow(x, 5);
      if (std::abs(x) > 10) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

MuonRule::MuonRule(MuonOptions options, std::shared_ptr<const UpdateRule> others)
    : options_(std::move(options)),
      others_(std::move(others)),
      suits_bf16_(is_stable_in_bf16(options_.steps)) {
  require(options_.momentum >= 0 && options_.momentum < 1, "Muon: the momentum ", options_.momentum,
          " is not in [0, 1)");
  require(options_.extra_scale > 0, "Muon: the extra scale ", options_.extra_scale,
          " must be positive");
  require(!options_.steps.empty(), "Muon: needs at least one Newton-Schulz step");
  const at::ScalarType type = options_.type.value_or(at::kFloat);
  require(type == at::kBFloat16 || type == at::kFloat || type == at::kDouble,
          "Muon: the iteration runs in bf16, fp32 or fp64, not in ", type);
  require(type != at::kBFloat16 || suits_bf16_,
          "Muon: bf16's rounding can make these Newton-Schulz coefficients diverge; run them in "
          "fp32, which --muon-fp32-matmul-prec high does");
  require(others_ != nullptr && dynamic_cast<const MatrixRule*>(others_.get()) == nullptr,
          "Muon: the other parameters need a rule that treats each element by itself");
}

const UpdateRule& MuonRule::rule_for(const dist::Record& record) const {
  const auto is_named = [&](const std::string& pattern) { return matches(pattern, record); };
  const bool is_ours = record.shape.size() == 2 && std::ranges::any_of(options_.names, is_named);
  return is_ours ? *this : others_->rule_for(record);
}

std::string MuonRule::matrix_of(const dist::Record& record) const {
  for (const std::string_view end : {".query.weight", ".key.weight", ".value.weight"}) {
    if (!options_.split_qkv && record.name.ends_with(end)) {
      return record.name.substr(0, record.name.size() - end.size()) + ".qkv.weight";
    }
  }
  return record.name;
}

at::ScalarType MuonRule::matrix_type(at::ScalarType model) const {
  if (options_.type || c10::elementSize(model) > 2) {
    return options_.type.value_or(model);
  }
  return suits_bf16_ ? at::kBFloat16 : at::kFloat;
}

Tensors MuonRule::directions(const std::vector<Part>& parts) const {
  Tensors momenta, gradients;
  for (const Part& part : parts) {
    momenta.push_back(part.state[0]);
    gradients.push_back(part.gradient);
  }
  const double share = 1 - options_.momentum;
  at::_foreach_lerp_(momenta, gradients, share);
  return options_.nesterov ? at::_foreach_lerp(momenta, gradients, share) : momenta;
}

at::Tensor MuonRule::transform(const at::Tensor& matrices) const {
  const auto rows = static_cast<double>(matrices.size(1));
  const auto columns = static_cast<double>(matrices.size(2));
  double square = std::max(rows, columns);
  if (options_.scale != MuonScale::spectral) {
    square = (options_.scale == MuonScale::shape_scaling ? square : rows) / columns;
  }
  return orthogonalize(matrices, options_.steps, options_.extra_scale * std::sqrt(square));
}

void MuonRule::update_all(const std::vector<Part>& parts, const Step& step) const {
  Tensors weights, updates;
  for (const Part& part : parts) {
    weights.push_back(part.weights);
    updates.push_back(part.gradient);
  }
  if (step.weight_decay > 0) {
    at::_foreach_mul_(weights, 1 - step.lr * step.weight_decay);
  }
  at::_foreach_add_(weights, updates, -step.lr);
}

}  // namespace vitpar::optim
