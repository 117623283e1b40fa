#include "slots.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "ties.h"

namespace vitpar::optim {

std::vector<Slot> lay_out(const NamedParameters& parameters, const dist::Mesh& mesh) {
  std::vector<Slot> slots;
  std::vector<Ties::Copy> tied;
  std::unordered_set<const void*> seen;
  std::set<std::string> record_names;
  for (const auto& item : parameters) {
    const auto& parameter = item.value();
    if (!parameter.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) {
      continue;
    }
    require(parameter.device() == mesh.device(), "the parameter ", item.key(), " is on ",
            parameter.device(), " but the mesh is on ", mesh.device(), "; move the model first");
    const bool is_tied = !dist::tie_of(parameter).empty();
    const auto pieces = dist::pieces(item.key(), parameter);
    for (const auto& piece : pieces) {
      require(is_tied || record_names.insert(piece.record.name).second,
              "two parameters are called ", piece.record.name,
              ", so they would start equal; give each module its own Scope path");
    }
    const dist::Role role = pieces.front().record.role;
    (role == dist::Role::cut ? mesh.replicas() : mesh.stage()).broadcast(parameter, 0).wait();
    if (is_tied) {
      tied.push_back({parameter, parameter});
    }
    if (parameter.requires_grad()) {
      require(parameter.is_floating_point(), "the parameter ", item.key(), " is ",
              parameter.dtype(), "; only real floating-point parameters can be trained");
      slots.push_back({.name = item.key(), .parameter = parameter, .role = role, .tied = is_tied});
    }
  }
  Ties(tied, mesh.pipeline()).take_first();

  // A rank of a pipeline may have only frozen layers.
  const auto trainable = at::tensor(std::ssize(slots), at::kLong);
  mesh.pipeline().all_reduce(trainable).wait();
  require(trainable.item<int64_t>() > 0, "there is no parameter to train");

  std::ranges::reverse(slots);
  std::ranges::stable_sort(
      slots, {}, [&](const Slot& slot) { return std::pair(slot.tied, is_shared(slot, mesh)); });
  for (size_t i = 1; i < slots.size(); ++i) {
    slots[i].offset = slots[i - 1].offset + round_up(slots[i - 1].parameter.numel(), kRow);
  }
  return slots;
}

at::Tensor make_flat(const std::vector<Slot>& slots, at::Device device) {
  const bool any_double = std::ranges::any_of(
      slots, [](const Slot& slot) { return slot.parameter.scalar_type() == at::kDouble; });
  const int64_t size =
      slots.empty() ? 0 : slots.back().offset + round_up(slots.back().parameter.numel(), kRow);
  return at::zeros({size}, at::TensorOptions(any_double ? at::kDouble : at::kFloat).device(device));
}

}  // namespace vitpar::optim
