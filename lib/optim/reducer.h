#pragma once

// Sums a step's gradients over the ranks that share each bucket.

#include <memory>
#include <optional>
#include <vector>

#include "placement_check.h"
#include "vitpar/dist/mesh.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/optim/bucket.h"

namespace vitpar::optim {

// Takes a step's contributions into the buckets' `gradient`. A schedule may interleave a tied
// weight's two uses in any way, so each use adds up apart.
class Reducer : public std::enable_shared_from_this<Reducer> {
 public:
  struct Place {
    size_t bucket = 0;
    size_t slot = 0;
  };
  using Delivery = std::function<void(const dist::Contribution&)>;

  // ZeRO 0 and 1: whole gradients, which are reduced once in a step.
  static std::shared_ptr<Reducer> whole(std::vector<Bucket> buckets, const dist::Mesh& mesh);
  // ZeRO 2 and 3: each backward's are reduced, added to this rank's shard and freed.
  static std::shared_ptr<Reducer> sharded(std::vector<Bucket> buckets, const dist::Mesh& mesh);

  Reducer(std::vector<Bucket> all, const dist::Mesh& mesh);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  virtual ~Reducer() = default;

  virtual void clear(int64_t backward_passes) = 0;
  // As a `dist::detail::GradientSink`.
  virtual Delivery announce(Place place, dist::Use use) = 0;
  // A backward has announced all its contributions to this parameter, or left them in `.grad()`.
  virtual void after_backward(Place place) = 0;
  // All have been delivered.
  virtual void finish() = 0;

  std::vector<Bucket> buckets;
  PlacementCheck placement_check;

 protected:
  const Slot& slot_at(Place place) const { return buckets[place.bucket].slots[place.slot]; }
  static at::Tensor zeros_for(const Bucket& bucket, at::IntArrayRef shape);
  static int64_t whole_bytes(const Bucket& bucket);
  // What a reduce-scatter of the bucket allocates for itself while it runs.
  static int64_t scratch_bytes(const Bucket& bucket);
  // `sum`, for the first use that this bucket sees, and a tensor like it for the other.
  at::Tensor sum_for(size_t bucket, dist::Use use, const at::Tensor& sum);
  void clear_apart();
  void add_apart(size_t bucket, const at::Tensor& sum) const;

  // Starts to sum this rank's shard over the ranks that have the same.
  dist::Work sum_copies(const Bucket& bucket);
  // Does that for every bucket, or only for those with several shards, and waits.
  void sum_all_copies(bool only_sharded);

 private:
  struct Apart {
    std::optional<dist::Use> first_use;
    at::Tensor sum;
  };

  dist::Mesh mesh_;
  std::vector<Apart> apart_;
};

}  // namespace vitpar::optim
