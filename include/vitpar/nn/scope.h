#pragma once

// The place where a module is built. It gives the module's parameters their names, their initial
// values and their ranks.

#include <c10/util/ScopeExit.h>
#include <torch/nn/module.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "vitpar/core/random.h"
#include "vitpar/dist/generator.h"
#include "vitpar/dist/mesh.h"
#include "vitpar/dist/parameter.h"
#include "vitpar/dist/sharded_weights.h"
#include "vitpar/nn/inventory.h"
#include "vitpar/nn/stages.h"

namespace vitpar::nn {

// What backward computes again, to save memory. Attention probabilities are never kept in any case.
enum class Recompute : uint8_t {
  none,
  selective,  // the outputs of the norms and of the MLP's activation, which needs no matmul
  full,       // each block, from its input
};

namespace detail {

// Ranks may be threads, which share LibTorch's generator.
inline std::recursive_mutex generator_mutex;

// Moves a module to the device, and its floating-point tensors to the type. `Module::to` would
// convert integer buffers too, and those whose record says that vitpar has chosen their type.
inline void convert(torch::nn::Module& module, at::Device device, at::ScalarType dtype) {
  if (device.is_meta()) {
    return;  // it will only be counted
  }
  module.to(device);
  for (const auto& tensors : {module.parameters(), module.buffers()}) {
    for (const auto& tensor : tensors) {
      if (tensor.is_floating_point() && tensor.scalar_type() != dtype &&
          !dist::is_declared(tensor)) {
        tensor.set_data(tensor.detach().to(dtype));
      }
    }
  }
}

}  // namespace detail

// Where a module is built. The path gives its parameters their global names, and with those their
// initial values. The path also tells its dropout from the others, so two modules need two paths.
struct Scope {
  dist::Mesh mesh;
  uint64_t seed = 1234;  // of the initial weights
  at::ScalarType dtype = at::kFloat;
  std::string path;
  bool shard_weights = false;  // ZeRO 3: each block is sharded as soon as it is built
  std::optional<int> stage;    // the pipeline stage that the module belongs to
  Stages stages;
  Recompute recompute = Recompute::none;
  // How the tensor ranks hold those of the module's parameters that they do not cut.
  dist::Placement placement = dist::Placement::residual;
  Place place;  // tells a block its layer's number
  // Turn it off if a checkpoint will replace every weight, since the draws take longer than the
  // load.
  bool draws_weights = true;

  // The rest serves only the estimates of FLOPs and memory.
  std::shared_ptr<Inventory> inventory;  // null unless `inventory_of` builds the model
  std::optional<int64_t> tokens;         // that the module sees of a sample, if not the model's

  // Returns the scope of a child.
  Scope operator/(const std::string& child) const {
    return with(&Scope::path, path.empty() ? child : path + "." + child);
  }

  // These return the scope for what runs before the blocks, after them, and in a given stage.
  Scope first_stage() const { return in_stage(0).with(&Scope::place, {Place::first_stage}); }
  Scope last_stage() const {
    return in_stage(stages.last()).with(&Scope::place, {Place::last_stage});
  }
  Scope in_stage(int index) const { return with(&Scope::stage, index); }

  Scope with_stages(const Stages& cut) const { return with(&Scope::stages, cut); }
  Scope with_placement(dist::Placement how) const { return with(&Scope::placement, how); }
  Scope with_tokens(int64_t count) const { return with(&Scope::tokens, count); }

  // Returns whether this rank holds the scope's stage. A stage outside the pipeline, such as -1,
  // stands for all pipeline ranks.
  bool is_here() const {
    return !stage || stages.count() == 1 || *stage < 0 || *stage > stages.last() ||
           stages.is_on(*stage, mesh);
  }

  at::TensorOptions options() const { return at::TensorOptions(dtype).device(mesh.device()); }

  // Builds a `Child` in the scope `name` and registers it with `parent` under that name. Returns
  // null on a rank that does not hold the scope's stage.
  //
  // A child whose constructor starts with a `Scope` is given one. Any other child, such as
  // `torch::nn::Conv2dImpl`, is built with LibTorch's generator seeded from its path, so that it
  // starts the same under every layout. Its parameters are whole on each tensor rank.
  template <typename Child, typename... Arguments>
  std::shared_ptr<Child> add(torch::nn::Module& parent, const std::string& name,
                             Arguments&&... arguments) const {
    if (!is_here()) {
      return nullptr;
    }
    const Scope own = *this / name;
    if constexpr (std::is_constructible_v<Child, const Scope&, Arguments...>) {
      return parent.register_module(
          name, std::make_shared<Child>(own, std::forward<Arguments>(arguments)...));
    } else {
      const auto child = own.seeded(
          [&] { return std::make_shared<Child>(std::forward<Arguments>(arguments)...); });
      own.adopt(*child);
      return parent.register_module(name, child);
    }
  }

  // Makes a whole vector or matrix and registers it with `parent` as `name`. Returns an undefined
  // tensor on a rank that does not hold the scope's stage.
  at::Tensor add_parameter(torch::nn::Module& parent, const std::string& name,
                           const std::vector<int64_t>& shape, const dist::Init& init = {}) const {
    return is_here() ? parent.register_parameter(name, parameter({{name, shape, init, placement}}))
                     : at::Tensor();
  }

  // Does what `dist::make_parameter` does. The records' names are relative to this scope, or to its
  // parent if they start with "../".
  at::Tensor parameter(std::vector<dist::Record> records, int64_t row_multiple = 1) const {
    for (auto& record : records) {
      const size_t parent_size = path.rfind('.') + 1;
      record.name = record.name.starts_with("../")
                        ? path.substr(0, parent_size) + record.name.substr(3)
                        : (*this / record.name).path;
      record.init.std = draws_weights ? record.init.std : 0;
    }
    auto made = dist::make_parameter(records, seed, options(), row_multiple);
    enrol(made);
    return made;
  }

  // Returns the record with the box that this tensor rank holds when the ranks cut dimension `dim`.
  dist::Record cut(dist::Record record, size_t dim) const {
    record.placement = dist::Placement::sharded;
    record.box.clear();
    for (const int64_t size : record.shape) {
      const auto& ranks = mesh.tensor();
      record.box.push_back(record.box.size() == dim ? split(size, ranks.size(), ranks.rank())
                                                    : Span{0, size});
    }
    return record;
  }

  // Makes the parameters one block of ZeRO, for `dist::with_weights`. The block stays whole unless
  // this scope shards weights.
  std::shared_ptr<dist::ShardedWeights> shard(const Tensors& parameters) const {
    return shard_weights ? dist::ShardedWeights::make(parameters, mesh)
                         : dist::ShardedWeights::make_whole(parameters, mesh);
  }

  // Tells the estimates what the module of this scope costs. `Linear`, `Norm` and the other
  // modules declare themselves, so a module of your own adds only what it does besides.
  void declare(const Cost& cost) const {
    if (inventory) {
      entry().cost = cost;
    }
  }

  // Returns the module's entry in the inventory, which must not be null.
  Inventory::Module& entry() const { return inventory->entry(path, place, tokens); }

 private:
  template <typename Value>
  Scope with(Value Scope::* member, std::type_identity_t<Value> value) const {
    Scope scope = *this;
    scope.*member = std::move(value);
    return scope;
  }

  template <typename Build>
  auto seeded(const Build& build) const {
    const std::scoped_lock lock(detail::generator_mutex);
    const auto back = c10::make_scope_exit([before = dist::GeneratorState()] { before.restore(); });
    at::Generator(at::globalContext().defaultGenerator(at::kCPU))
        .set_current_seed(Random(seed, path).bits(0, 0));
    return build();
  }

  // Gives records to the parameters of a plain module. Each of its matrices is taken for a matmul.
  void adopt(torch::nn::Module& module) const {
    detail::convert(module, mesh.device(), dtype);
    Cost cost;
    for (const auto& item : module.named_parameters()) {
      if (const at::Tensor& weight = item.value(); !dist::is_declared(weight)) {
        dist::declare(weight, {(*this / item.key()).path, weight.sizes().vec(), {}, placement});
        enrol(weight);
        cost.matmul += weight.dim() > 1 ? static_cast<double>(weight.numel()) : 0;
      }
    }
    declare(cost);
  }

  void enrol(const at::Tensor& weight) const {
    const auto pieces = dist::pieces("", weight);
    require(
        stage || stages.count() == 1, "the parameter ", pieces.front().record.name,
        " belongs to no pipeline stage; build it in `scope.first_stage()` or `scope.last_stage()`");
    dist::set_stage(weight, stage.value_or(0));
    for (size_t i = 0; inventory && i < pieces.size(); ++i) {
      const dist::Record& record = pieces[i].record;
      const auto elements = static_cast<double>(pieces[i].of(weight).numel());
      auto& module = inventory->entry(path.empty() ? record.name : path, place, tokens);
      module.weights.push_back(record.name);
      module.parameters += elements;
      module.sharded_parameters += dist::is_cut(record.placement) ? elements : 0;
      inventory->shapes[record.name] = record.shape;
      inventory->has_stages = inventory->has_stages && stage;
    }
  }
};

// Calls `build(scope)` with a scope of one rank on the meta device, and returns what the modules
// have declared. `build` returns the model's `dist::SequenceLayout`. The model cannot run.
template <typename Build>
Inventory inventory_of(const Build& build, Recompute recompute = Recompute::none) {
  const Scope scope{.mesh = dist::Mesh::meta(),
                    .recompute = recompute,
                    .inventory = std::make_shared<Inventory>()};
  const auto layout = build(scope);
  scope.inventory->tokens = layout.tokens();
  scope.inventory->causal = layout.causal();
  return std::move(*scope.inventory);
}

}  // namespace vitpar::nn
