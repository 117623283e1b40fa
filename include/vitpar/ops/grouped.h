#pragma once

// A linear layer in which each group of rows has a weight of its own.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "vitpar/ops/linear.h"

namespace vitpar::ops {

// How the matmuls of all groups are computed. Each way gives the same result but for rounding.
enum class Grouping : uint8_t {
  each,     // a matmul for each group; a CPU gives whole groups to its threads if they are small
  padded,   // one batched matmul of the small groups, padded alike, and one for each other
  grouped,  // LibTorch's grouped matmul, which is one kernel for bf16 on Hopper and Blackwell
};

// Consecutive groups of rows, of which any may be empty. Copies share what they have fetched.
class Groups {
 public:
  // sizes: int64 [groups], on the host or on the rows' device. By default each matmul chooses its
  // way.
  explicit Groups(at::Tensor sizes, std::optional<Grouping> way = {});

  int64_t count() const { return sizes_.size(0); }
  std::optional<Grouping> way() const { return way_; }
  // Returns each group's rows. If the sizes are on a GPU, the first call waits for it.
  const std::vector<Span>& spans() const;
  // Returns the end of each group, as int32 [groups] on the device.
  const at::Tensor& ends(at::Device device) const;

 private:
  struct Fetched {
    std::vector<Span> spans;
    at::Tensor ends;
  };

  at::Tensor sizes_;
  std::optional<Grouping> way_;
  std::shared_ptr<Fetched> fetched_ = std::make_shared<Fetched>();
};

// Returns [rows, out]: each group's rows of x: [rows, in], times its weight transposed, plus its
// bias. weights: [groups x out, in], one below the other. bias: [groups x out], or undefined. As in
// `linear`, their gradients go straight into their sinks, at once or through `deferred`. The weight
// of a group with no rows gets a gradient of zero.
at::Tensor grouped_linear(const LinearInput& x, const at::Tensor& weights, const at::Tensor& bias,
                          const Groups& groups,
                          const std::shared_ptr<dist::DeferredWork>& deferred = nullptr);

}  // namespace vitpar::ops
