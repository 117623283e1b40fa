// The one torch::autograd::Function behind `differentiable`, which keeps the backward as a closure.

#include "vitpar/dist/differentiable.h"

#include <torch/csrc/autograd/custom_function.h>

#include "vitpar/core/error.h"

namespace vitpar::dist {
namespace {

using torch::autograd::AutogradContext;

struct Closure : torch::CustomClassHolder {
  std::function<Tensors(const BackwardCall&)> backward;
  std::vector<bool> defined;  // by input; autograd sees only the defined ones
};

struct ClosureFunction : torch::autograd::Function<ClosureFunction> {
  static Tensors forward(AutogradContext* context, at::TensorList /*defined_inputs*/,
                         const std::function<Taped(AutogradContext*)>* run) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    Taped taped = (*run)(context);
    context->save_for_backward(std::move(taped.saved));
    return std::move(taped.outputs);
  }

  static Tensors backward(AutogradContext* context, Tensors grads) {
    require(!at::GradMode::is_enabled(), "vitpar's operations have no second derivative");
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const auto closure =
        c10::static_intrusive_pointer_cast<Closure>(context->saved_data["closure"].toCapsule());
    BackwardCall call{.saved = context->get_saved_variables(), .grads = std::move(grads)};
    size_t edge = 0;
    for (const bool defined : closure->defined) {
      call.needed.push_back(defined && context->needs_input_grad(edge++));
    }
    const Tensors all = closure->backward(call);
    Tensors result;
    for (size_t i = 0; i < closure->defined.size(); ++i) {
      if (closure->defined[i]) {
        result.push_back(all.at(i));
      }
    }
    result.emplace_back();  // for `run`
    return result;
  }
};

}  // namespace

Tensors differentiable(const Tensors& inputs, c10::function_ref<Taped()> forward) {
  auto closure = c10::make_intrusive<Closure>();
  Tensors defined;
  for (const auto& input : inputs) {
    closure->defined.push_back(input.defined());
    if (input.defined()) {
      defined.push_back(input);
    }
  }
  const std::function<Taped(AutogradContext*)> run = [&](AutogradContext* context) {
    Taped taped = forward();
    closure->backward = std::move(taped.backward);
    context->saved_data["closure"] = at::IValue::make_capsule(closure);
    return taped;
  };
  return ClosureFunction::apply(at::TensorList(defined), &run);
}

}  // namespace vitpar::dist
