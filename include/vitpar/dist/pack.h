#pragma once

// Flat buffers of parameters, of which each rank of a group owns one shard.

#include <cstdint>
#include <vector>

#include "vitpar/dist/group.h"

namespace vitpar::dist {

// Where parameters lie when they are laid end to end in one buffer, of which each rank of a group
// owns an equal shard. A shard may begin and end anywhere in a parameter, and so the
// collectives need no copy.
struct Packing {
  // Parameters and shards start at multiples of this, and zeros fill the gaps.
  static constexpr int64_t kRow = 128;

  Packing() = default;
  Packing(const Tensors& parameters, const Group& owners) {
    for (const auto& parameter : parameters) {
      places.push_back({size, size + parameter.numel()});
      size = round_up(places.back().end, kRow);
    }
    size = round_up(size, kRow * owners.size());
    own = split(size, owners.size(), owners.rank());
  }

  // Parameter i's elements in this rank's shard, counted from the start of that.
  Span own_part(size_t i) const {
    const Span part = intersect(places[i], own);
    return part.empty() ? Span{} : part.shifted(-own.begin);
  }

  std::vector<Span> places;
  int64_t size = 0;
  Span own;
};

// Parameters of one type, moved into such a buffer. They keep their identity.
class Pack {
 public:
  // With `keep_whole` off, only this rank's shard stays between `gather` and `release`. The
  // parameters then keep their shape but cannot be read.
  Pack(Tensors parameters, Group owners, bool keep_whole);
  ~Pack();
  Pack(const Pack&) = delete;
  Pack& operator=(const Pack&) = delete;

  const Tensors& parameters() const { return parameters_; }
  const Packing& packing() const { return packing_; }
  const at::Tensor& own() const { return own_; }

  // Starts to fill the buffer from every rank's shard, unless it is a temporary buffer
  // that is filled already.
  void gather();
  void wait();
  // Frees the buffer, unless `keep_whole` is on.
  void release();

  // Of a gathered pack: until `release`, each parameter has memory of its own, which may be kept.
  void lend();

  // Returns whether the parameter has been written or replaced since the last call. Its values are
  // then in `own`.
  bool take_change(size_t i);

 private:
  struct Member {
    at::Tensor view;      // in the buffer
    at::Tensor given;     // what the parameter was last set to
    int64_t version = 0;  // at that time
    bool changed = false;
  };

  void give(size_t i, const at::Tensor& data);
  void notice_change(size_t i);

  Tensors parameters_;
  Group owners_;
  Packing packing_;
  at::Tensor whole_, own_;
  at::Tensor nothing_;  // what the parameters point to while the buffer is freed
  std::vector<Member> members_;
  bool gathered_ = true;
  Work work_;
};

}  // namespace vitpar::dist
