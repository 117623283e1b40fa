#pragma once

// What vitpar knows about a parameter: its global name and shape, where its elements live, and
// where its gradient goes.

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/tensor.h"

namespace vitpar::dist {

// A parameter's initial values: normal draws, or the constant `mean` if `std` is 0.
struct Init {
  double mean = 0;
  double std = 0;
};

// How the tensor-parallel ranks hold a parameter, which decides how its gradient is summed.
enum class Placement : uint8_t {
  // Whole on each rank, and applied to the residual stream, as a block's norm is. Under sequence
  // parallelism each rank sees other tokens, so the ranks' gradients are added.
  residual,
  // Whole on each rank, and each rank computes the whole gradient under every layout.
  replicated,
  // Whole on each rank, and each rank computes a part of the gradient, so the parts are always
  // added. A norm of the queries or keys is one: each rank applies it to its own heads.
  partial,
  // Each rank holds its own box of the parameter.
  sharded,
  // Sharded, and a part of an expert, which only one rank of `Mesh::experts` holds.
  expert,
};

inline bool is_cut(Placement placement) {
  return placement == Placement::sharded || placement == Placement::expert;
}

// One logical parameter. Only the box depends on the layout.
struct Record {
  std::string name;            // global, the same under every layout
  std::vector<int64_t> shape;  // global, with no padding
  Init init;
  Placement placement = Placement::residual;
  std::vector<Span> box;  // the indices that this rank holds, by dimension; empty for all of them
};

// A record, and the rows of a parameter tensor that hold its box.
struct Piece {
  Record record;
  Span rows;

  // Returns those rows of the parameter, or of any tensor of its shape.
  at::Tensor of(const at::Tensor& tensor) const {
    return tensor.dim() == 0 ? tensor : narrow(tensor, 0, rows);
  }
};

// Returns a trainable tensor that stacks the records' boxes by rows, so that one matmul can serve
// several records. Zeros pad it to a multiple of `row_multiple` rows. Each value is a function of
// the seed, the record's name and the element's global index. The records travel with the tensor.
at::Tensor make_parameter(const std::vector<Record>& records, uint64_t seed,
                          const at::TensorOptions& options, int64_t row_multiple = 1);

// Attaches a record to a parameter that you made yourself, and whose shape is the record's box. On
// a mesh with several tensor ranks, an optimizer refuses a parameter that has no record.
void declare(const at::Tensor& parameter, Record record);
bool is_declared(const at::Tensor& parameter);

// Returns the records in a tensor. A tensor without any is one whole record called `name`.
std::vector<Piece> pieces(const std::string& name, const at::Tensor& parameter);

inline Placement placement_of(const at::Tensor& parameter) {
  return pieces("", parameter).front().record.placement;
}

// Marks a weight that several pipeline stages use. The stages may share one tensor or each have
// their own: all tensors that are tied under `name` start from the first one's values, and get the
// sum of their gradients. Call it before making the optimizer.
void tie(const at::Tensor& parameter, const std::string& name);
// Returns the name under which the weight is tied, or an empty string.
std::string tie_of(const at::Tensor& parameter);

// Says which stage's backward pass reaches the parameter, where a rank holds several stages. ZeRO 2
// and 3 then reduce only that stage's gradients after the pass. The default is stage 0.
void set_stage(const at::Tensor& parameter, int stage);
int stage_of(const at::Tensor& parameter);

// The two ways in which a tied table is used.
enum class Use : uint8_t { matmul, lookup };

// Adds a term to the gradient that it is given, which may be of a wider type than the parameter.
using Contribution = std::function<void(const at::Tensor&)>;

// A queue of weight gradients that a backward pass has left for the schedule's W pass.
class DeferredWork {
 public:
  void push(std::function<void()> work) { queue_.push_back(std::move(work)); }
  bool empty() const { return queue_.empty(); }
  // Runs the queue, oldest first, and frees each item's activations as it goes.
  void run();

 private:
  std::deque<std::function<void()>> queue_;
};

// For the backward of an operation: adds to the parameter's gradient, at once or through `queue`.
// Returns what that backward must give autograd for the parameter.
at::Tensor contribute(const at::Tensor& parameter, Contribution add, DeferredWork* queue = nullptr,
                      Use use = Use::matmul);
// Does the same with a term that is at hand. An undefined term adds nothing.
at::Tensor contribute(const at::Tensor& parameter, const at::Tensor& term);

class ShardedWeights;

namespace detail {

// Takes a parameter's gradient in place of `.grad()`, for as long as its owner keeps the sink.
// Backward calls it to announce a contribution, and hands that to the result, at once or later.
using GradientSink = std::function<std::function<void(const Contribution&)>(Use)>;
void set_gradient_sink(const at::Tensor& parameter, const std::shared_ptr<GradientSink>& sink);
bool has_gradient_sink(const at::Tensor& parameter);

// The block of ZeRO that the parameter belongs to, or null.
void set_sharded_weights(const at::Tensor& parameter,
                         const std::shared_ptr<ShardedWeights>& holder);
std::shared_ptr<ShardedWeights> sharded_weights_of(const at::Tensor& parameter);

// While this lives, an `autograd::grad` on its thread counts as a part of the backward pass that is
// running, and so adds to gradients if that pass does.
class NestedBackward {
 public:
  NestedBackward();
  ~NestedBackward();
  NestedBackward(const NestedBackward&) = delete;
  NestedBackward& operator=(const NestedBackward&) = delete;

 private:
  bool outer_;
};

// The first function says that the running backward pass covers only one of this rank's pipeline
// stages, so that it does not count as a whole microbatch. The second asks.
void mark_partial_backward();
bool is_partial_backward();

}  // namespace detail
}  // namespace vitpar::dist
