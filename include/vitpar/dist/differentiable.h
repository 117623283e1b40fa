#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>
#include <vector>

#include "vitpar/dist/tensor.h"

namespace vitpar::dist {

struct BackwardCall {
  Tensors saved;
  Tensors grads;             // one per output
  std::vector<bool> needed;  // one per input
};

// What a forward hands to autograd. `backward` returns a gradient, or an undefined tensor, for each
// input. It may run on another thread, so it captures by value. Activations go into `saved`, not
// into the capture: those are freed as soon as backward has used them.
struct Taped {
  Tensors outputs;
  Tensors saved;
  std::function<Tensors(const BackwardCall&)> backward;
};

// Runs `forward`, unrecorded, as one autograd operation of `inputs`, which may be undefined.
// Autocast is off in both directions, so that backward meets the types that forward used.
Tensors differentiable(const Tensors& inputs, c10::function_ref<Taped()> forward);

}  // namespace vitpar::dist
