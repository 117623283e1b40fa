#pragma once

// Weights that several pipeline stages share.

#include <vector>

#include "vitpar/dist/group.h"

namespace vitpar::optim {

// Tensors that stand for tied parameters, and the pipeline ranks that have others for the same.
class Ties {
 public:
  struct Copy {
    at::Tensor parameter;  // see `dist::tie`
    at::Tensor value;      // what this rank keeps of the parameter, or of its gradient
  };

  Ties() = default;
  // Every pipeline rank calls this and the two below, even one that has no copy.
  Ties(const std::vector<Copy>& copies, const dist::Group& pipeline);

  // Gives every copy the value of the first.
  void take_first() const { combine(/*add=*/false); }
  // Gives every copy the sum of all, to the same bits.
  void add_up() const { combine(/*add=*/true); }

  // Whether this one of the parameters has the first copy in the pipeline.
  bool is_first(const at::Tensor& parameter) const;

 private:
  struct Tie {
    std::vector<Copy> own;
    std::vector<int> holders;  // ascending
  };

  void combine(bool add) const;

  dist::Group pipeline_;
  std::vector<Tie> ties_;  // in one order on all ranks
};

}  // namespace vitpar::optim
