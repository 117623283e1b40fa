// Sorts a shard's parameters into batches for the update rule, and keeps the model's weights equal
// to the masters.

#include "shard.h"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "groups.h"
#include "vitpar/dist/sharded_weights.h"

namespace vitpar::optim::detail {
namespace {

const UpdateRule& rule_of(const Slot& slot, const UpdateRule& rule) {
  const auto pieces = dist::pieces(slot.name, slot.parameter);
  const UpdateRule& found = rule.rule_for(pieces.front().record);
  for (const dist::Piece& piece : pieces) {
    require(&rule.rule_for(piece.record) == &found, pieces.front().record.name, " and ",
            piece.record.name,
            " are fused into one tensor, so they must have the same update rule");
  }
  require(&found == &rule || dynamic_cast<const MatrixRule*>(&found) == nullptr, "the rule ",
          rule.name(), " hands ", slot.name,
          " to a MatrixRule; give that one to the optimizer, and let it hand on the others");
  return found;
}

}  // namespace

Shard::Shard(const Bucket& bucket, const UpdateRule& rule, const OptimizerOptions& options)
    : bucket_(bucket), pack_(bucket.pack) {
  if (!bucket.gradient.defined()) {
    own_ = master_ = pack_ ? pack_->own() : bucket.frozen[0].parameter.detach().view(-1);
    return;
  }
  pack_ =
      pack_ ? pack_
            : std::make_shared<dist::Pack>(bucket.parameters(), bucket.shards, /*keep_whole=*/true);
  own_ = pack_->own();
  master_ = widen(own_);
  if (options.ema_decay > 0) {
    average_ = at::zeros_like(master_);
  }
  const ParameterGroup ungrouped;
  for (const Slot& slot : bucket.slots) {
    const ParameterGroup* found = group_of(slot.name, slot.parameter, options.groups);
    const ParameterGroup& group = found != nullptr ? *found : ungrouped;
    members_.push_back({&rule_of(slot, rule), group.lr_factor,
                        group.weight_decay.value_or(options.weight_decay),
                        group.weight_decay || slot.parameter.dim() > 1, at::zeros({}, at::kLong)});
    if (bucket.gathers_late) {
      dist::detail::sharded_weights_of(slot.parameter)->wait_at_use(pack_);
    }
  }
  make_state();
}

void Shard::make_state() {
  const auto zeros_for = [&](const Member& member, int64_t size) {
    Tensors state(member.rule->state_names().size());
    std::ranges::generate(state, [&] { return at::zeros({size}, master_.options()); });
    return state;
  };
  if (std::ranges::count(members_, members_[0].rule, &Member::rule) == std::ssize(members_)) {
    flat_state_ = zeros_for(members_[0], master_.numel());
  }
  for (size_t i = 0; Member& member : members_) {
    const Span own = bucket_.packing.own_part(bucket_.slots[i++].place);
    if (!flat_state_) {
      member.state = zeros_for(member, own.size());
      continue;
    }
    for (const at::Tensor& state : *flat_state_) {
      member.state.push_back(narrow(state, 0, own));
    }
  }
}

void Shard::plan_batches() {
  constexpr int64_t kRow = dist::Packing::kRow;
  batches_.clear();
  for (size_t i = 0; i < members_.size(); ++i) {
    const Slot& slot = bucket_.slots[i];
    const Member& member = members_[i];
    const Span own = bucket_.packing.own_part(slot.place);
    if (!slot.reached) {
      member.missed_steps.add_(1);
    }
    if (!slot.reached || own.empty()) {
      continue;
    }
    const std::tuple key(member.rule, member.lr_factor, member.weight_decay,
                         member.missed_steps.item<int64_t>());
    auto batch = std::ranges::find(batches_, key, [](const Batch& known) {
      return std::tuple(known.rule, known.lr_factor, known.weight_decay, known.missed_steps);
    });
    if (batch == batches_.end()) {
      batch = batches_.insert(batch, std::make_from_tuple<Batch>(key));
      batch->rows = at::full({master_.numel() / kRow}, int64_t{FlatUpdate::leave}, at::kByte);
    }
    add_parts_of(slot, &member, own, member.decays ? batch->decayed : batch->undecayed);
    std::fill_n(batch->rows.data_ptr<uint8_t>() + own.begin / kRow, ceil_div(own.size(), kRow),
                member.decays ? FlatUpdate::update_and_decay : FlatUpdate::update);
  }
  for (Batch& batch : batches_) {
    batch.rows = upload(batch.rows, master_.device());
  }
}

void Shard::begin_update(double lr, int64_t number, double factor,
                         std::map<std::string, Step>& matrix_steps) {
  if (!bucket_.gradient.defined()) {
    return;
  }
  adopt_outside_changes();
  pack_->release();
  const bool all_reached = std::ranges::all_of(bucket_.slots, &Slot::reached);
  if (!std::exchange(batches_hold_all_, all_reached) || !all_reached) {
    plan_batches();
  }
  owed_factor_ = factor;
  for (const Batch& batch : batches_) {
    if (batch.has_matrices()) {
      scale_gradient();
      for (const Part& part : batch.decayed) {  // as every matrix is
        matrix_steps[part.record.name] = batch.step(lr, number);
      }
    }
  }
}

void Shard::finish_update(double lr, int64_t number, double share) {
  if (!bucket_.gradient.defined()) {
    return;
  }
  bool is_rounded = std::ranges::none_of(batches_, &Batch::has_matrices);
  for (const Batch& batch : batches_) {
    const UpdateRule& rule = *batch.rule;
    const Step step = batch.step(lr, number);
    if (batch.has_matrices() ||
        (flat_state_ && rule.update_flat({step, batch.rows, owed_factor_, master_, bucket_.gradient,
                                          *flat_state_, own_}))) {
      continue;
    }
    scale_gradient();
    is_rounded = false;
    if (!batch.decayed.empty()) {
      rule.update_all(batch.decayed, step);
    }
    if (!batch.undecayed.empty()) {
      rule.update_all(batch.undecayed, {step.lr, 0, step.number});
    }
  }
  if (!is_rounded) {
    own_.copy_(master_);
  }
  if (average_.defined()) {
    average_.lerp_(master_, share);
  }
  publish();
}

void Shard::swap_average() {
  if (!average_.defined()) {
    return;
  }
  begin_load();
  // A frozen weight in a trained bucket is its own average, and no checkpoint restores that.
  for (const Slot& slot : bucket_.frozen) {
    bucket_.own_part(slot, average_).copy_(bucket_.own_part(slot, master_));
  }
  const auto held = master_.clone();
  master_.copy_(average_);
  average_.copy_(held);
  own_.copy_(master_);
  publish();
}

void Shard::scale_gradient() {
  if (const double factor = std::exchange(owed_factor_, 1); factor != 1) {
    bucket_.gradient.mul_(factor);
  }
}

void Shard::publish() {
  // The weights of ZeRO 3 are gathered when they are used.
  if (!bucket_.pack && bucket_.shards.size() > 1) {
    pack_->gather();
  }
}

void Shard::adopt_outside_changes() {
  const dist::Packing& packing = bucket_.packing;
  for (size_t i = 0; pack_ && i < packing.places.size(); ++i) {
    if (pack_->take_change(i) || is_stale_) {
      narrow(master_, 0, packing.own_part(i)).copy_(narrow(own_, 0, packing.own_part(i)));
    }
  }
  is_stale_ = false;
}

void Shard::begin_load() {
  adopt_outside_changes();
  if (pack_) {
    pack_->release();
  }
}

void Shard::end_load() {
  batches_hold_all_ = false;  // the counts of missed steps may have changed
  own_.copy_(master_);
  publish();
}

void Shard::wait_for_weights() {
  if (pack_ && !bucket_.pack) {
    pack_->wait();
  }
}

void Shard::add_parts(Span range, bool with_frozen, std::vector<Part>& parts) {
  scale_gradient();
  for (size_t i = 0; i < members_.size(); ++i) {
    add_parts_of(bucket_.slots[i], &members_[i], range, parts);
  }
  for (size_t i = 0; with_frozen && i < bucket_.frozen.size(); ++i) {
    add_parts_of(bucket_.frozen[i], nullptr, range, parts);
  }
}

void Shard::add_parts_of(const Slot& slot, const Member* member, Span range,
                         std::vector<Part>& parts) const {
  const dist::Packing& packing = bucket_.packing;
  const auto& parameter = slot.parameter;
  const int64_t width =
      parameter.dim() < 2 ? 1 : c10::multiply_integers(parameter.sizes().slice(1));
  for (const auto& [record, rows] : dist::pieces(slot.name, parameter)) {
    const Span box = Span{rows.begin * width, rows.end * width}.shifted(
        packing.places[slot.place].begin - packing.own.begin);
    const Span held = intersect(box, range);
    if (held.empty()) {
      continue;
    }
    Part& part =
        parts.emplace_back(Part{record, held.shifted(-box.begin), narrow(master_, 0, held)});
    if (member != nullptr) {
      part.missed_steps = member->missed_steps;
      part.gradient = narrow(bucket_.gradient, 0, held);
      part.average = average_.defined() ? narrow(average_, 0, held) : at::Tensor();
      for (const auto& state : member->state) {
        part.state.push_back(narrow(state, 0, held.shifted(-packing.own_part(slot.place).begin)));
      }
    }
  }
}

}  // namespace vitpar::optim::detail
