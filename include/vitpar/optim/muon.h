#pragma once

// Muon (Jordan et al., 2024): momentum that is orthogonalized, for the matrices of the blocks.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "vitpar/optim/adamw.h"
#include "vitpar/optim/matrix_rule.h"
#include "vitpar/optim/newton_schulz.h"

namespace vitpar::optim {

// The factor s of a matrix's update.
enum class MuonScale : uint8_t {
  spectral,       // sqrt(max(rows, columns)), which gives the elements a root mean square near 1
  unit_rms_norm,  // sqrt(rows / columns)
  shape_scaling,  // sqrt(max(1, rows / columns))
};

// The defaults are those of Megatron-LM's command line.
struct MuonOptions {
  double momentum = 0.9;
  bool nesterov = false;
  std::vector<NewtonSchulzStep> steps = newton_schulz_steps("quintic", 5);
  MuonScale scale = MuonScale::spectral;
  double extra_scale = 1;  // multiplies s; with 0.2, `spectral` takes AdamW's rate and decay
  bool split_qkv = true;   // otherwise the weights of Q, K and V are one matrix
  // The type of the iteration. Default: the model's. A model in 16 bits takes bf16, or fp32 if
  // bf16's rounding could make the steps diverge.
  std::optional<at::ScalarType> type;
  // Muon takes the two-dimensional parameters whose global names match one of these patterns, in
  // which * stands for anything.
  std::vector<std::string> names{"layers.*", "*.layers.*"};
};

// For a matrix W with gradient G:
//
//   M = momentum M + (1 - momentum) G
//   U = nesterov ? momentum M + (1 - momentum) G : M
//   W = W - lr (s orthogonalize(U) + weight_decay W)
//
// All other parameters take the rule `others`.
class MuonRule : public MatrixRule {
 public:
  explicit MuonRule(MuonOptions options = {},
                    std::shared_ptr<const UpdateRule> others = std::make_shared<AdamWRule>());

  std::string name() const override { return "muon with " + others_->name(); }
  std::vector<std::string> state_names() const override { return {"momentum"}; }

  const UpdateRule& rule_for(const dist::Record& record) const override;
  std::string matrix_of(const dist::Record& record) const override;
  at::ScalarType matrix_type(at::ScalarType model) const override;

  Tensors directions(const std::vector<Part>& parts) const override;
  at::Tensor transform(const at::Tensor& matrices) const override;
  void update(const Part& part, const Step& step) const override { update_all({part}, step); }
  void update_all(const std::vector<Part>& parts, const Step& step) const override;

  double flops(int64_t rows, int64_t columns, at::ScalarType type) const override {
    return orthogonalize_flops(rows, columns, type, options_.steps);
  }

 private:
  MuonOptions options_;
  std::shared_ptr<const UpdateRule> others_;
  bool suits_bf16_;  // whether the iteration is stable in it
};

}  // namespace vitpar::optim
