#pragma once

// This rank's shard of one bucket: its master weights, the rule's state, and their update.

#include <map>
#include <string>

#include "vitpar/optim/matrix_rule.h"
#include "vitpar/optim/optimizer.h"

namespace vitpar::optim::detail {

class Shard {
 public:
  // The bucket and the rule must outlive this. A bucket with no gradient holds only frozen
  // parameters.
  Shard(const Bucket& bucket, const UpdateRule& rule, const OptimizerOptions& options);

  const Bucket& bucket() const { return bucket_; }

  // Starts update number `number`, from the gradient times `factor`. The parts of a `MatrixRule`
  // are for the caller to update, and `matrix_steps` gets their numbers by name.
  void begin_update(double lr, int64_t number, double factor,
                    std::map<std::string, Step>& matrix_steps);
  // Updates the other parts, and starts to give the other ranks the new weights. They get `share`
  // of the average, if there is one.
  void finish_update(double lr, int64_t number, double share);
  // The gradient is about to be cleared, so it need not be scaled any more.
  void forget_factor() { owed_factor_ = 1; }

  // Takes in what has been written to the parameters, which the next update would otherwise undo.
  void adopt_outside_changes();
  void mark_stale() { is_stale_ = true; }

  // These two go around a write to the parts.
  void begin_load();
  void end_load();
  void wait_for_weights();

  // Exchanges the master weights with their average, and starts to give the model the former.
  void swap_average();

  // Appends the parts that lie within `range` of the shard.
  void add_parts(Span range, bool with_frozen, std::vector<Part>& parts);

 private:
  // Parameters that one call of the rule can update.
  struct Batch {
    const UpdateRule* rule = nullptr;
    double lr_factor = 1, weight_decay = 0;
    int64_t missed_steps = 0;
    std::vector<Part> decayed, undecayed;
    at::Tensor rows;  // as in `FlatUpdate`

    bool has_matrices() const { return dynamic_cast<const MatrixRule*>(rule) != nullptr; }
    Step step(double lr, int64_t number) const {
      return {lr * lr_factor, weight_decay, number - missed_steps};
    }
  };

  struct Member {
    const UpdateRule* rule = nullptr;
    double lr_factor = 1, weight_decay = 0;
    bool decays = false;
    at::Tensor missed_steps;
    Tensors state;  // of the slot's elements in this shard
  };

  void make_state();
  // `member` is null for a frozen slot.
  void add_parts_of(const Slot& slot, const Member* member, Span range,
                    std::vector<Part>& parts) const;
  void plan_batches();
  void scale_gradient();
  void publish();

  const Bucket& bucket_;
  std::shared_ptr<dist::Pack> pack_;   // null for a frozen parameter that stays where it is
  at::Tensor own_;                     // the model's weights
  at::Tensor master_;                  // `own_` itself, unless that has 16 bits and is trained
  at::Tensor average_;                 // of `master_`, or undefined
  std::optional<Tensors> flat_state_;  // laid out as `master_`, if all members have one rule
  std::vector<Member> members_;        // by slot
  std::vector<Batch> batches_;
  bool batches_hold_all_ = false;  // whether they were planned with every slot reached
  bool is_stale_ = true;           // whether `master_` is to be taken from the parameters again
  double owed_factor_ = 1;         // that a fused update has not applied to the gradient itself
};

}  // namespace vitpar::optim::detail
