#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "vitpar/dist/mesh.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/dist/sharded_weights.h"

namespace vitpar::nn {

// Where a module is built. Its path gives its parameters their global names, and with them their
// initial values, and tells its dropout from the others: two modules need two paths.
struct Scope {
  dist::Mesh mesh;
  uint64_t seed = 1234;
  at::ScalarType dtype = at::kFloat;
  std::string path;
  bool shard_weights = false;  // ZeRO 3: each block is sharded as soon as it is built
  int stage = 0;               // see `dist::set_stage`

  Scope operator/(const std::string& child) const {
    Scope scope = *this;
    scope.path = path.empty() ? child : path + "." + child;
    return scope;
  }

  Scope in_stage(int index) const {
    Scope scope = *this;
    scope.stage = index;
    return scope;
  }

  // The parameters as one block, which stays whole unless this scope shards weights.
  std::shared_ptr<dist::ShardedWeights> shard(const Tensors& parameters) const {
    return shard_weights ? dist::ShardedWeights::make(parameters, mesh)
                         : dist::ShardedWeights::make_whole(parameters, mesh);
  }

  Scope parent() const {
    Scope scope = *this;
    const size_t dot = path.rfind('.');
    scope.path.resize(dot == std::string::npos ? 0 : dot);
    return scope;
  }

  at::TensorOptions options() const { return at::TensorOptions(dtype).device(mesh.device()); }

  // The record with the box that this tensor rank holds when they cut dimension `dim`.
  dist::Record cut(dist::Record record, size_t dim) const {
    record.role = dist::Role::cut;
    record.box.clear();
    for (const int64_t size : record.shape) {
      const auto& ranks = mesh.tensor();
      record.box.push_back(record.box.size() == dim ? split(size, ranks.size(), ranks.rank())
                                                    : Span{0, size});
    }
    return record;
  }

  // As `dist::make_parameter`, with record names that are relative to this scope.
  at::Tensor parameter(std::vector<dist::Record> records, int64_t row_multiple = 1) const {
    for (auto& record : records) {
      record.name = (*this / record.name).path;
    }
    auto made = dist::make_parameter(records, seed, options(), row_multiple);
    dist::set_stage(made, stage);
    return made;
  }

  // Builds a `Child` in the scope `name` and registers it with `parent` under that name.
  template <typename Child, typename... Arguments>
  std::shared_ptr<Child> add(torch::nn::Module& parent, const std::string& name,
                             Arguments&&... arguments) const {
    return parent.register_module(
        name, std::make_shared<Child>(*this / name, std::forward<Arguments>(arguments)...));
  }
};

}  // namespace vitpar::nn
