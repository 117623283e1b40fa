#pragma once

// Hardware from the figures of a survey, which docs/selftest.md lists.

#include <string>

#include "vitpar/hardware/hardware.h"

namespace vitpar::train {

// The names of the `Collective`s in the figures.
inline constexpr std::array kCollectiveNames{"all_reduce", "reduce_scatter", "all_gather",
                                             "all_to_all", "exchange"};

// The names of the types in the figures.
inline const std::map<std::string, at::ScalarType> kTypesByName{{"fp64", at::kDouble},
                                                                {"fp32", at::kFloat},
                                                                {"tf32", at::kFloat},
                                                                {"bf16", at::kBFloat16},
                                                                {"fp16", at::kHalf}};

// Reads a self-test's file. Throws an InputError that names the file and the line.
Hardware read_hardware(const std::string& path, bool tf32);

}  // namespace vitpar::train
