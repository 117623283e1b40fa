#pragma once

// Defines a custom autograd operation from two lambdas, without a torch::autograd::Function.

#include <c10/util/FunctionRef.h>

#include <functional>
#include <vector>

#include "vitpar/dist/tensor.h"

namespace vitpar::dist {

// The arguments of a custom operation's backward.
struct BackwardCall {
  Tensors saved;
  Tensors grads;             // one per output
  std::vector<bool> needed;  // one per input
};

// What a custom operation's forward returns to autograd. `backward` returns a gradient, or an
// undefined tensor, for each input. It may run on another thread, so it must capture by value. Put
// activations into `saved`, not into the capture: saved tensors are freed as soon as backward has
// used them.
struct Taped {
  Tensors outputs;
  Tensors saved;
  std::function<Tensors(const BackwardCall&)> backward;
};

// Runs `forward`, without recording it, as one autograd operation of `inputs`, which may be
// undefined. Autocast is off in both directions, so that backward sees the types that forward used.
Tensors differentiable(const Tensors& inputs, c10::function_ref<Taped()> forward);

}  // namespace vitpar::dist
