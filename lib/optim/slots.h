#pragma once

#include <vector>

#include "vitpar/optim/gradients.h"

namespace vitpar::optim {

// Every parameter starts a row of this many elements. The norm is taken by rows and then in fp64,
// so its error does not grow with the model.
inline constexpr int64_t kRow = 128;

// Whether other tensor ranks hold the same parameter.
inline bool is_shared(const Slot& slot, const dist::Mesh& mesh) {
  return slot.role != dist::Role::cut && mesh.tensor().size() > 1;
}

// Checks the parameters and gives all copies of each the first's values. Returns the trainable
// ones, each once, last first: that is roughly the order of backward. After the others come the
// shared ones, which are small, and then the tied ones, which are complete only at the end.
std::vector<Slot> lay_out(const NamedParameters& parameters, const dist::Mesh& mesh);

// Zeros for all the slots, in fp32 or better.
at::Tensor make_flat(const std::vector<Slot>& slots, at::Device device);

}  // namespace vitpar::optim
