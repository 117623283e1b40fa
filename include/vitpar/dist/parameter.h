#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "vitpar/dist/tensor.h"

namespace vitpar::dist {

// Initial values: normal draws, or the constant `mean` if `std` is 0.
struct Init {
  double mean = 0;
  double std = 0;
};

// What a parameter is to the tensor ranks, which decides where its gradient goes.
enum class Role : uint8_t {
  // Whole on each, in the residual stream. Under sequence parallelism each sees other tokens, and
  // their gradients add up.
  residual,
  replicated,  // whole on each, and each finds the whole gradient
  cut,         // each holds its own box
};

// One logical parameter. Nothing in it but the box depends on the layout.
struct Record {
  std::string name;            // global
  std::vector<int64_t> shape;  // global, with no padding
  Init init;
  Role role = Role::residual;
  std::vector<Span> box;  // what this rank holds, by dimension; left empty: all of it
};

// A record and the rows of a parameter tensor that hold its box.
struct Piece {
  Record record;
  Span rows;

  // That part of the parameter, or of any tensor of its shape.
  at::Tensor of(const at::Tensor& tensor) const {
    return tensor.dim() == 0 ? tensor : narrow(tensor, 0, rows);
  }
};

// A trainable tensor that stacks the records' boxes by rows, so that one matrix product can serve
// several. Zeros pad it to a multiple of `row_multiple` rows. Each value is a function of the seed,
// the record's name and the element's global index. The records travel with the tensor.
at::Tensor make_parameter(const std::vector<Record>& records, uint64_t seed,
                          const at::TensorOptions& options, int64_t row_multiple = 1);

// What a parameter holds. One without records of its own is replicated, whole and called `name`.
std::vector<Piece> pieces(const std::string& name, const at::Tensor& parameter);

// Whether each tensor rank holds its own box of the parameter.
inline bool is_cut(const at::Tensor& parameter) {
  return pieces("", parameter).front().record.role == Role::cut;
}

// Marks a weight that several stages of a pipeline use. They may share one tensor or each have
// their own: all that carry `name` start from the first's values and get the sum of their
// gradients. Call it before making the optimizer.
void tie(const at::Tensor& parameter, const std::string& name);

// The name under which it is tied, or an empty one.
std::string tie_of(const at::Tensor& parameter);

// Says which stage's backward reaches the parameter, where a rank holds several. ZeRO 2 and 3 then
// reduce only that stage's gradients after it, instead of all. The default is 0.
void set_stage(const at::Tensor& parameter, int stage);
int stage_of(const at::Tensor& parameter);

// The two ways in which a tied table is used.
enum class Use : uint8_t { product, lookup };

// Adds a contribution to the gradient that it is given, which may be of a wider type than the
// parameter.
using Contribution = std::function<void(const at::Tensor&)>;

// Takes a parameter's gradient in place of `.grad()`, for as long as its owner keeps this. Backward
// calls it to announce a contribution, and hands that to the result, at once or later.
using GradientSink = std::function<std::function<void(const Contribution&)>(Use)>;

void set_gradient_sink(const at::Tensor& parameter, const std::shared_ptr<GradientSink>& sink);

class ShardedWeights;

// What holds the parameter's values, if they are sharded.
void set_sharded_weights(const at::Tensor& parameter,
                         const std::shared_ptr<ShardedWeights>& holder);
std::shared_ptr<ShardedWeights> sharded_weights_of(const at::Tensor& parameter);

// Weight-gradient work that backward has put off.
class DeferredWork {
 public:
  void push(std::function<void()> work) { queue_.push_back(std::move(work)); }
  bool empty() const { return queue_.empty(); }
  // Runs it all, oldest first, and frees each item's activations as it goes.
  void run();

 private:
  std::deque<std::function<void()>> queue_;
};

// For use in a backward: adds to the parameter's gradient, now, or later if there is a queue.
// Returns what that backward must give autograd for the parameter.
at::Tensor contribute(const at::Tensor& parameter, Contribution add, DeferredWork* queue = nullptr,
                      Use use = Use::product);
// The same for a term that is at hand. An undefined one adds nothing.
at::Tensor contribute(const at::Tensor& parameter, const at::Tensor& term);

}  // namespace vitpar::dist
