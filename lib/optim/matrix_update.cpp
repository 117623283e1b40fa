// Runs the rounds of a `MatrixRule` as a pipeline, so that one's matmuls hide the others' traffic.

#include "matrix_update.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <optional>
#include <tuple>

namespace vitpar::optim::detail {

MatrixUpdate::MatrixUpdate(const MatrixRule& rule,
                           const std::vector<std::shared_ptr<Shard>>& shards,
                           const dist::Mesh& mesh, bool is_sharded)
    : rule_(rule) {
  // Experts that are spread have their owners among the ranks that hold them.
  std::map<bool, std::vector<dist::Record>> records;
  std::map<std::string, Part> parts;
  std::optional<at::ScalarType> model_type;
  for (const auto& shard : shards) {
    const Bucket& bucket = shard->bucket();
    for (const Slot& slot : bucket.slots) {
      for (const dist::Piece& piece : dist::pieces(slot.name, slot.parameter)) {
        if (&rule.rule_for(piece.record) == &rule) {
          require(!bucket.tied, "the rule ", rule.name(), " cannot take the tied weight ",
                  piece.record.name, ", whose copies on two stages would each have an owner");
          const at::ScalarType type = slot.parameter.scalar_type();
          model_type = at::promote_types(model_type.value_or(type), type);
          records[bucket.of_experts].push_back(piece.record);
        }
      }
    }
    std::vector<Part> own;
    shard->add_parts({0, bucket.packing.own.size()}, /*with_frozen=*/false, own);
    for (const Part& part : own) {
      parts.emplace(part.record.name, part);
    }
  }
  const auto found = at::tensor(std::ssize(records), at::kLong);
  mesh.pipeline().all_reduce(found).wait();
  require(found.item<int64_t>() > 0, "the optimizer ", rule.name(),
          " finds no matrix to train: the blocks are frozen, or the rule's patterns do not match "
          "their names");

  const at::ScalarType type = rule.matrix_type(model_type.value_or(at::kFloat));
  for (const auto& [spread, own_records] : records) {
    const dist::Holders& holders = mesh.holders(spread);
    const auto owned = assign_matrices(rule, own_records, type, holders.stage.size());
    const size_t rounds = std::ranges::max(owned, {}, &std::vector<MatrixBatch>::size).size();
    for (size_t round = 0; round < rounds; ++round) {
      std::vector<MatrixBatch> batches;
      batches.reserve(owned.size());
      for (const auto& own : owned) {
        batches.push_back(round < own.size() ? own[round] : MatrixBatch());
      }
      rounds_.emplace_back(batches, parts, holders.stage, holders.state_groups(is_sharded).copies,
                           at::TensorOptions(type).device(mesh.device()));
    }
  }
}

Tensors MatrixUpdate::directions_of(const std::vector<Part>& parts,
                                    const std::map<std::string, Step>& steps) const {
  const auto is_updated = [&](const Part& part) { return steps.contains(part.record.name); };
  std::vector<Part> updated;
  std::ranges::copy_if(parts, std::back_inserter(updated), is_updated);
  const Tensors directions = updated.empty() ? Tensors() : rule_.directions(updated);
  Tensors values;
  for (size_t next = 0; const Part& part : parts) {
    values.push_back(is_updated(part) ? directions.at(next++) : at::Tensor());
  }
  return values;
}

void MatrixUpdate::apply(const std::vector<Part>& parts, const Tensors& values,
                         const std::map<std::string, Step>& steps) const {
  std::map<std::tuple<double, double, int64_t>, std::vector<Part>> by_step;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (const auto found = steps.find(parts[i].record.name); found != steps.end()) {
      const Step& step = found->second;
      by_step[{step.lr, step.weight_decay, step.number}].emplace_back(parts[i]).gradient =
          values[i];
    }
  }
  for (const auto& [numbers, batch] : by_step) {
    rule_.update_all(batch, std::make_from_tuple<Step>(numbers));
  }
}

void MatrixUpdate::run(const std::map<std::string, Step>& steps) {
  RECORD_USER_SCOPE("update whole matrices");
  // While a round is transformed, the next is on its way to the owners and the last on its way
  // back.
  for (int64_t tick = 0; tick < std::ssize(rounds_) + 3; ++tick) {
    const auto behind = [&](int64_t lag) {
      return tick >= lag && tick - lag < std::ssize(rounds_) ? &rounds_[tick - lag] : nullptr;
    };
    if (MatrixExchange* round = behind(0)) {
      round->send(directions_of(round->parts(), steps));
    }
    if (MatrixExchange* round = behind(1)) {
      round->transform(rule_);
    }
    if (MatrixExchange* round = behind(2)) {
      round->gather();
    }
    if (MatrixExchange* round = behind(3)) {
      apply(round->parts(), round->receive(), steps);
    }
  }
}

}  // namespace vitpar::optim::detail
