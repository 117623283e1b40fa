#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/pack.h"

namespace vitpar::optim {

// A trainable parameter in a bucket.
struct Slot {
  std::string name;
  at::Tensor parameter;
  size_t place = 0;  // in the bucket's packing
};

// Parameters of one type and stage whose gradients are reduced together.
struct Bucket {
  std::vector<Slot> slots;
  dist::Packing packing;
  std::shared_ptr<dist::Pack> pack;  // of weights that are sharded; it may hold frozen ones too
  dist::Group shards, copies;        // as in `dist::StateGroups`
  int stage = 0;
  bool shared = false;  // whether every tensor rank has it whole
  bool tied = false;    // one parameter; see `dist::tie`
  bool repeat = false;  // of a tied one: an earlier copy counts in the norm, and this one does not
  bool gathers_late = false;  // whether its parameters' blocks wait for the gather after an update
  at::Tensor gradient;        // of this rank's stretch, in fp32 or better

  Tensors parameters() const {
    Tensors all;
    for (const Slot& slot : slots) {
      all.push_back(slot.parameter);
    }
    return all;
  }

  // The slot's part of a tensor that is laid out as `gradient` is.
  at::Tensor own_part(const Slot& slot, const at::Tensor& stretch) const {
    return narrow(stretch, 0, packing.own_part(slot.place));
  }
  // The slot in a tensor that has all the stretches, in its shape.
  at::Tensor whole_part(const Slot& slot, const at::Tensor& whole) const {
    return narrow(whole, 0, packing.places[slot.place]).view(slot.parameter.sizes());
  }
};

}  // namespace vitpar::optim
