#pragma once

// The test cases of the start-up kernel check: a few small calls of each operation.

#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/kernels/switches.h"

namespace vitpar::fused {

// Makes a case's inputs. They are the same for every device and type, and exact in each.
class Inputs {
 public:
  Inputs(at::Device on, at::ScalarType in);

  // Returns fresh random values from -2 to 2.
  at::Tensor next(at::IntArrayRef shape) { return next(shape, type); }
  at::Tensor next(at::IntArrayRef shape, at::ScalarType own_type);
  at::Tensor leaf(at::IntArrayRef shape) { return next(shape).requires_grad_(); }

  dist::Mesh mesh;  // of this rank alone
  at::ScalarType type;

 private:
  uint64_t count_ = 0;
};

struct Case {
  ops::Kernel kernel;
  // Returns outputs and gradients, through the public operation.
  Tensors (*run)(Inputs& inputs);
  bool is_fp32 = false;  // whether no result is rounded to 16 bits
};

// Returns one case for each kernel.
const std::vector<Case>& cases();

// The outputs and gradients of `attention::attend`, in each kind of call that a model makes.
Tensors run_attend(Inputs& in);

}  // namespace vitpar::fused
