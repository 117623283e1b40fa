#pragma once

// Buckets: parameters whose gradients lie in one flat buffer, and are reduced in one collective.

#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/pack.h"

namespace vitpar::optim {

// A parameter in a bucket.
struct Slot {
  std::string name;
  at::Tensor parameter;
  size_t place = 0;     // its number in the bucket's packing
  bool reached = true;  // whether any rank's backward reached it in the last step
};

// Parameters of one type and one pipeline stage.
struct Bucket {
  std::vector<Slot> slots;   // the trainable parameters
  std::vector<Slot> frozen;  // the others
  dist::Packing packing;
  std::shared_ptr<dist::Pack> pack;  // the weights, if ZeRO 3 has sharded them
  dist::Group shards, copies;        // as in `dist::StateGroups`
  int stage = 0;
  bool shared = false;      // whether every tensor rank holds the parameters whole
  bool of_experts = false;  // whether they are experts that several ranks share out
  bool tied = false;        // whether it is one parameter that `dist::tie` has marked
  bool repeat = false;  // whether an earlier copy of that tied parameter counts, and this does not
  bool gathers_late = false;  // whether its blocks, and not the step, wait for the new weights
  at::Tensor gradient;        // of this rank's shard, in fp32 or better

  Tensors parameters() const {
    Tensors all;
    for (const Slot& slot : slots) {
      all.push_back(slot.parameter);
    }
    return all;
  }

  // Returns the slot's elements in a tensor that is laid out as `gradient` is.
  at::Tensor own_part(const Slot& slot, const at::Tensor& shard) const {
    return narrow(shard, 0, packing.own_part(slot.place));
  }

  // Returns the slot, in its shape, in a tensor that has every rank's shard.
  at::Tensor whole_part(const Slot& slot, const at::Tensor& whole) const {
    return narrow(whole, 0, packing.places[slot.place]).view(slot.parameter.sizes());
  }
};

}  // namespace vitpar::optim
