#pragma once

#include <memory>
#include <utility>

#include "vitpar/nn/scope.h"

namespace vitpar::nn {

// Any module whose `forward` returns a tensor, as one block of ZeRO 3. It is built whole, moved to
// the scope's device and type and, if the scope has `shard_weights`, sharded.
//
//   auto block = std::make_shared<nn::Sharded<MyBlock>>(scope, /* MyBlock's arguments */);
template <typename Base>
class Sharded : public Base {
 public:
  template <typename... Arguments>
  explicit Sharded(const Scope& scope, Arguments&&... arguments)
      : Base(std::forward<Arguments>(arguments)...) {
    this->to(scope.mesh.device());
    // Module::to would convert integer buffers too.
    for (const auto& tensors : {this->parameters(), this->buffers()}) {
      for (const auto& tensor : tensors) {
        if (tensor.is_floating_point()) {
          tensor.set_data(tensor.detach().to(scope.dtype));
        }
      }
    }
    for (const auto& parameter : this->parameters()) {
      dist::set_stage(parameter, scope.stage);
    }
    weights_ = scope.shard(this->parameters());
  }

  template <typename... Arguments>
  at::Tensor forward(Arguments&&... arguments) {
    const dist::Gathered weights(weights_);
    return weights.again_in_backward(Base::forward(std::forward<Arguments>(arguments)...));
  }

 private:
  std::shared_ptr<dist::ShardedWeights> weights_;
};

}  // namespace vitpar::nn
