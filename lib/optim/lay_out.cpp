// Refuses parameters whose gradients would be summed wrongly, and fills buckets with the others.

#include "lay_out.h"

#include <ATen/ATen.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "dist/texts.h"
#include "ties.h"
#include "vitpar/dist/sharded_weights.h"

namespace vitpar::optim {
namespace {

// Returns a bucket that holds this parameter alone.
Bucket bucket_of(const std::string& name, const at::Tensor& parameter, const dist::Mesh& mesh) {
  Bucket bucket{.slots = {{name, parameter}},
                .stage = dist::stage_of(parameter),
                .shared = dist::is_shared(parameter, mesh),
                .of_experts = dist::is_spread_expert(parameter, mesh),
                .tied = !dist::tie_of(parameter).empty()};
  const auto block = dist::detail::sharded_weights_of(parameter);
  for (size_t i = 0; block && i < block->packs().size(); ++i) {
    const auto& members = block->packs()[i]->parameters();
    const auto found =
        std::ranges::find_if(members, [&](const auto& other) { return other.is_same(parameter); });
    if (found != members.end()) {
      require(!bucket.tied || members.size() == 1, "the tied weight ", name,
              " must be a sharded block of its own, or in none");
      bucket.pack = block->packs()[i];
      bucket.slots[0].place = found - members.begin();
    }
  }
  return bucket;
}

std::vector<Bucket> checked_parameters(const NamedParameters& parameters, const dist::Mesh& mesh) {
  std::vector<Bucket> singles;
  std::unordered_set<const void*> seen;
  std::set<std::string> record_names;
  for (const auto& item : parameters) {
    const auto& parameter = item.value();
    if (!parameter.defined() || !seen.insert(parameter.unsafeGetTensorImpl()).second) {
      continue;
    }
    require(parameter.device() == mesh.device(), "the parameter ", item.key(), " is on ",
            parameter.device(), " but the mesh is on ", mesh.device(), "; move the model first");
    require(!parameter.requires_grad() || parameter.is_floating_point(), "the parameter ",
            item.key(), " is ", parameter.dtype(),
            "; only real floating-point parameters can be trained");
    require(mesh.tensor().size() == 1 || dist::is_declared(parameter), "the parameter ", item.key(),
            " has no record, so nothing says how the ", mesh.tensor().size(),
            " tensor ranks hold it. Build its module with `Scope::add`, or give it a "
            "`dist::Placement` with `dist::declare`");
    const Bucket& single = singles.emplace_back(bucket_of(item.key(), parameter, mesh));
    require(!single.pack || single.pack->own().dtype() == parameter.dtype(), "the parameter ",
            item.key(), " changed its type after it was sharded; give the type in its Scope");
    for (const auto& piece : dist::pieces(item.key(), parameter)) {
      require(single.tied || record_names.insert(piece.record.name).second,
              "two parameters are called ", piece.record.name,
              ", so they would start equal; give each module its own Scope path");
    }
  }
  return singles;
}

// The first replica's values would otherwise overwrite weights that a user has cut by hand.
void require_equal_replicas(const std::vector<Bucket>& singles, const dist::Mesh& mesh) {
  size_t hash = 0;
  for (const Bucket& single : singles) {
    hash = c10::get_hash(hash, single.slots[0].parameter.sizes().vec(),
                         single.slots[0].parameter.requires_grad());
  }
  require(
      dist::is_same_everywhere(static_cast<int64_t>(hash >> 1), mesh.replicas()),
      "the data and sequence ranks have parameters of different shapes, or have frozen different "
      "ones. They must be replicas: only tensor and pipeline ranks may hold different weights");
}

void take_first_values(std::vector<Bucket>& singles, const dist::Mesh& mesh) {
  std::vector<Ties::Copy> tied;
  for (const Bucket& single : singles) {
    const auto& parameter = single.slots[0].parameter;
    if (single.pack) {
      single.pack->release();
    } else {
      dist::replicas_of(parameter, mesh).broadcast(parameter, 0).wait();
    }
    if (single.tied) {
      tied.push_back({parameter, single.pack ? single.pack->own() : parameter});
    }
  }
  const Ties ties(tied, mesh.pipeline());
  ties.take_first();
  for (Bucket& single : singles) {
    single.repeat = single.tied && !ties.is_first(single.slots[0].parameter);
  }
}

// A frozen weight of a sharded block joins the block's bucket, and any other has one of its own.
void add_frozen(Bucket single, const dist::Mesh& mesh, std::vector<Bucket>& buckets) {
  const auto& parameter = single.slots[0].parameter;
  if (single.pack) {
    if (const auto block = std::ranges::find(buckets, single.pack, &Bucket::pack);
        block != buckets.end()) {
      block->frozen.push_back(single.slots[0]);
      return;
    }
    const dist::StateGroups& groups = mesh.holders(single.of_experts).sharded;
    single.copies = single.shared ? groups.shared_copies : groups.copies;
    single.packing = single.pack->packing();
  } else {
    parameter.set_data(parameter.detach().contiguous());
    single.copies = dist::replicas_of(parameter, mesh);
    single.packing = dist::Packing({parameter}, {});
  }
  std::swap(single.slots, single.frozen);
  buckets.push_back(std::move(single));
}

// A stage's blocks are taken to run in the order of their parameters.
void link_blocks(const std::vector<Bucket>& singles) {
  std::map<int, std::shared_ptr<dist::ShardedWeights>> latest;
  for (const Bucket& single : singles) {
    if (single.pack) {
      const auto block = dist::detail::sharded_weights_of(single.slots[0].parameter);
      if (const auto earlier = std::exchange(latest[single.stage], block);
          earlier && earlier != block) {
        dist::ShardedWeights::link(earlier, block);
      }
    }
  }
}

// One rank of a pipeline may have only frozen layers, or no sharded one.
bool holds_on_any_stage(bool holds_here, const dist::Mesh& mesh) {
  const auto stages = at::tensor(int64_t{holds_here});
  mesh.pipeline().all_reduce(stages).wait();
  return stages.item<int64_t>() > 0;
}

void check_zero_stage(const std::vector<Bucket>& singles, const dist::Mesh& mesh, int zero_stage) {
  const bool any_sharded = holds_on_any_stage(
      std::ranges::any_of(singles, [](const Bucket& single) { return single.pack != nullptr; }),
      mesh);
  require(!any_sharded || zero_stage == 3,
          "the model has sharded weights, which only an Optimizer with zero_stage 3 can train");
  require(any_sharded || zero_stage < 3,
          "zero_stage 3 needs sharded weights; set `shard_weights` in the model's Scope, and make "
          "your own blocks as nn::Sharded");
}

}  // namespace

std::vector<Bucket> lay_out(const NamedParameters& parameters, const dist::Mesh& mesh,
                            int64_t bucket_elements, int zero_stage, bool overlap_weight_gather) {
  auto singles = checked_parameters(parameters, mesh);
  check_zero_stage(singles, mesh, zero_stage);
  require_equal_replicas(singles, mesh);
  take_first_values(singles, mesh);
  link_blocks(singles);
  const auto is_frozen = [](const Bucket& single) {
    return !single.slots[0].parameter.requires_grad();
  };
  std::vector<Bucket> frozen;
  std::ranges::copy_if(singles, std::back_inserter(frozen), is_frozen);
  std::erase_if(singles, is_frozen);
  std::ranges::reverse(singles);
  std::ranges::stable_sort(
      singles, {}, [](const Bucket& single) { return std::pair(single.tied, single.shared); });

  struct Open {
    size_t index = 0;
    int64_t elements = 0;
  };
  std::vector<Bucket> buckets;
  std::map<std::tuple<const dist::Pack*, at::ScalarType, int, bool, bool, bool>, Open> open;
  const bool overlaps = overlap_weight_gather && zero_stage > 0;
  for (Bucket& single : singles) {
    const Slot& slot = single.slots[0];
    single.gathers_late =
        overlaps && !single.pack && dist::detail::sharded_weights_of(slot.parameter) != nullptr;
    const auto [found, is_new] = open.try_emplace({single.pack.get(), slot.parameter.scalar_type(),
                                                   single.pack ? 0 : single.stage, single.shared,
                                                   single.of_experts, single.gathers_late});
    Open& last = found->second;
    // A bucket that waited for parameters on both sides of a block, or of a layer's experts, would
    // hold up their bucket.
    const bool between_blocks = zero_stage == 3 || (overlaps && !single.gathers_late) ||
                                (mesh.experts().size() > 1 && !single.of_experts);
    const bool is_full =
        last.elements >= bucket_elements || (between_blocks && last.index + 1 < buckets.size());
    if (is_new || single.tied || (!single.pack && is_full)) {
      last = {buckets.size()};
      buckets.push_back(single);
    } else {
      auto& slots = buckets[last.index].slots;
      slots.push_back({slot.name, slot.parameter, single.pack ? slot.place : slots.size()});
    }
    last.elements += slot.parameter.numel();
  }

  for (Bucket& bucket : buckets) {
    const dist::StateGroups& groups = mesh.holders(bucket.of_experts).state_groups(zero_stage > 0);
    bucket.shards = groups.shards;
    bucket.copies = bucket.shared ? groups.shared_copies : groups.copies;
    bucket.packing =
        bucket.pack ? bucket.pack->packing() : dist::Packing(bucket.parameters(), bucket.shards);
  }
  for (const Bucket& single : frozen) {
    add_frozen(single, mesh, buckets);
  }
  return buckets;
}

void require_trainable(const std::vector<Bucket>& trained, const dist::Mesh& mesh) {
  require(holds_on_any_stage(!trained.empty(), mesh), "there is no parameter to train");
}

}  // namespace vitpar::optim
