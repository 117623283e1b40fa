#pragma once

// ZeRO 3 for a module of your own.

#include <memory>
#include <utility>

#include "vitpar/nn/scope.h"

namespace vitpar::nn {

// Any module whose `forward` returns a tensor or `Tensors`, as one block of ZeRO 3. It is built
// whole, moved to the scope's device and type and, if the scope has `shard_weights`, sharded. A
// `Base` whose constructor starts with a `Scope` is given this one.
//
//   auto block = std::make_shared<nn::Sharded<MyBlock>>(scope, /* MyBlock's arguments */);
template <typename Base>
class Sharded : public Base {
 public:
  template <typename... Arguments>
    requires std::is_constructible_v<Base, const Scope&, Arguments...>
  explicit Sharded(const Scope& scope, Arguments&&... arguments)
      : Base(scope, std::forward<Arguments>(arguments)...),
        weights_(scope.shard(this->parameters())) {}

  template <typename... Arguments>
  explicit Sharded(const Scope& scope, Arguments&&... arguments)
      : Base(std::forward<Arguments>(arguments)...) {
    detail::convert(*this, scope.mesh.device(), scope.dtype);
    for (const auto& parameter : this->parameters()) {
      dist::set_stage(parameter, scope.stage.value_or(0));
    }
    weights_ = scope.shard(this->parameters());
  }

  template <typename... Arguments>
  auto forward(Arguments&&... arguments) {
    return dist::with_weights(weights_,
                              [&] { return Base::forward(std::forward<Arguments>(arguments)...); });
  }

 private:
  std::shared_ptr<dist::ShardedWeights> weights_;
};

}  // namespace vitpar::nn
