#pragma once

// The arithmetic of an optimizer. `Optimizer` does the rest: master weights, ZeRO and checkpoints.

#include <string>
#include <vector>

#include "vitpar/dist/parameter.h"

namespace vitpar::optim {

// The elements of one logical parameter that this rank updates. The tensors are flat, of equal
// size, and in fp32 or better.
struct Part {
  dist::Record record;
  Span elements;        // of the record's box, in row-major order
  at::Tensor weights;   // the master weights
  at::Tensor gradient;  // summed over the global batch, and clipped; undefined if frozen
  Tensors state;        // one for each of the rule's `state_names`; they start as zeros
  // An int64 on the host: the steps in which no backward pass reached the parameter.
  at::Tensor missed_steps;
  at::Tensor average;  // of the weights, if the optimizer keeps one; not for the rule to change
};

// The numbers of one update, with the parameter's group applied.
struct Step {
  double lr = 0;
  double weight_decay = 0;
  int64_t number = 0;  // counts the parameter's updates from 1
};

// This rank's shard of one bucket, for a rule that updates many parameters in one kernel.
struct FlatUpdate {
  // What happens to each row of `dist::Packing::kRow` elements.
  enum Row : uint8_t { leave, update, update_and_decay };

  Step step;
  at::Tensor rows;             // a `Row` for each, as bytes on the device
  double gradient_factor = 1;  // unscales and clips `gradient`, which must stay as it is
  at::Tensor weights, gradient;
  Tensors state;
  at::Tensor rounded;  // the model's weights, which are `weights` itself unless they have 16 bits
};

// Derive from this for an optimizer of your own. A rule that treats each element by itself gives
// the same run under every layout, since ZeRO and tensor parallelism may cut a parameter anywhere.
// A rule that needs whole matrices derives from `MatrixRule`.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  // Returns the name by which checkpoints know the rule.
  virtual std::string name() const = 0;
  // Returns the names of the tensors that the rule keeps beside each parameter.
  virtual std::vector<std::string> state_names() const = 0;

  // Returns the rule that updates this parameter and keeps its state. The choice may depend on the
  // record's name and shape.
  virtual const UpdateRule& rule_for(const dist::Record& /*record*/) const { return *this; }

  // Changes the part's weights and state in place.
  virtual void update(const Part& part, const Step& step) const = 0;

  // Updates several parts that share their numbers. Override it to launch fewer kernels.
  virtual void update_all(const std::vector<Part>& parts, const Step& step) const {
    for (const Part& part : parts) {
      update(part, step);
    }
  }

  // Does all of an update in one pass, rounding included, or returns false and does nothing.
  virtual bool update_flat(const FlatUpdate& /*flat*/) const { return false; }
};

}  // namespace vitpar::optim
