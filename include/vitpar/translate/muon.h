#pragma once

// From the --muon-* settings to the rule's options.

#include <map>
#include <string>

#include "vitpar/config/settings.h"
#include "vitpar/optim/muon.h"

namespace vitpar::train {

inline optim::MuonOptions muon_options(const config::Settings& settings) {
  const std::map<std::string, optim::MuonScale> scales{
      {"spectral", optim::MuonScale::spectral},
      {"unit_rms_norm", optim::MuonScale::unit_rms_norm},
      {"shape_scaling", optim::MuonScale::shape_scaling}};
  optim::MuonOptions options{.momentum = settings.muon_momentum,
                             .nesterov = settings.muon_nesterov,
                             .steps = optim::newton_schulz_steps(settings.muon_coefficient_type,
                                                                 settings.muon_num_ns_steps),
                             .scale = scales.at(settings.muon_scale_mode),
                             .extra_scale = settings.muon_extra_scale_factor,
                             .split_qkv = !settings.muon_no_split_qkv};
  if (settings.muon_fp32_matmul_prec && !settings.fp64) {
    options.type = settings.muon_fp32_matmul_prec == "medium" ? at::kBFloat16 : at::kFloat;
  }
  return options;
}

}  // namespace vitpar::train
