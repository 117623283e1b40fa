#pragma once

// A model's sizes and work, which its modules declare while they are built. `nn::inventory_of`
// collects them without allocating a weight, and the numbers hold for every layout.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

namespace vitpar::nn {

// Numbers per token, by how the tensor ranks share them.
struct Channels {
  double residual = 0;  // in the residual stream, whose tokens sequence parallelism cuts
  double sharded = 0;   // inside a tensor-parallel layer, whose channels the tensor ranks cut
  double whole = 0;     // held whole by every tensor rank

  bool operator==(const Channels&) const = default;
};

// What a module costs, without the modules inside it.
struct Cost {
  // Multiply-adds per token of the forward pass's matmuls with weights. Each of the two gradients
  // costs as much again.
  double matmul = 0;
  // The width of attention's queries. Its FLOPs grow with the square of the sequence.
  double attention = 0;
  std::optional<int64_t> window;  // the most keys that a query of causal attention sees
  // What forward keeps for backward. A negative number takes off what a module inside has
  // declared, where that is recomputed or shared.
  Channels saved;
  Channels saved_for_weights;  // what a deferred weight gradient keeps from pass B to pass W
  Channels working;            // the temporaries at the peak of backward

  // For a layer of experts, how many there are and how many each token goes through. `matmul` is
  // that of the chosen ones.
  int64_t experts = 0, chosen = 0;

  // The rest serves only the prediction of a step's time.

  // What operations other than matmuls and attention read and write, forward and backward together.
  Channels moved;
  double inputs = 0;  // the width of the matmul's input; 0 stands for a square weight
  enum Cut : uint8_t { whole, column, row } cut = whole;  // of the weight, by the tensor ranks
  int64_t heads = 0, key_heads = 0;  // of attention; 0 if any tensor degree suits it
  bool has_dropout = false;          // of attention's probabilities

  // Returns the pairs of a query and a key that one head scores in a sequence.
  double scores(double tokens, bool causal) const {
    const double reach = std::min(tokens, static_cast<double>(window.value_or(INT64_MAX)));
    return causal ? (tokens - reach / 2) * reach : tokens * tokens;
  }
  // Returns whether the module calls a kernel of its own.
  bool does_work() const {
    return matmul + attention + moved.residual + moved.sharded + moved.whole > 0;
  }
  bool operator==(const Cost&) const = default;
};

// Where a module stands in a model.
struct Place {
  enum Kind : uint8_t { first_stage, layer, last_stage };
  Kind kind = first_stage;
  size_t stack = 0;   // for a layer: which of `Inventory::stacks` it is in,
  int64_t index = 0;  // and its number there
};

// For transformers that run one after the other, as an encoder and its decoder do: the blocks of
// the others that come before and after this one's. A pipeline cuts them all as one stack.
struct Chain {
  int64_t before = 0;
  int64_t after = 0;
};

struct Inventory {
  // An embedding or an output head, with a row for each token of a vocabulary.
  struct Table {
    int64_t rows = 0, width = 0, row_multiple = 1;
    bool is_head = false;
  };

  struct Module {
    std::string name;
    Place place;
    std::optional<int64_t> tokens;     // of a sequence, if they are not the model's
    std::vector<std::string> weights;  // the global names of its parameters
    double parameters = 0;
    double sharded_parameters = 0;  // those of them that the tensor ranks cut
    Cost cost;
    bool input_needs_gradient = true;
    std::optional<Table> table;  // a tied head has one, but no parameters
  };

  // The blocks of one `Transformer`.
  struct Stack {
    int64_t layers = 0;
    int64_t hidden = 0;
    bool recomputes = false;        // whether backward repeats each block's forward
    std::optional<int64_t> tokens;  // of a sequence, if they are not the model's
    Chain chain;
  };

  int64_t tokens = 0;     // of a sequence
  int64_t sequences = 1;  // of a sample
  bool causal = false;
  bool has_stages = true;      // whether each parameter has a stage, as a pipeline requires
  std::deque<Module> modules;  // in the order of their construction
  std::vector<Stack> stacks;
  std::map<std::string, std::vector<int64_t>> shapes;  // of the parameters, by their global names

  double parameters() const {
    double total = 0;
    for (const Module& module : modules) {
      total += module.parameters;
    }
    return total;
  }

  // Returns the length of the shortest sequence that a stack of blocks sees.
  int64_t fewest_tokens() const {
    int64_t fewest = tokens;
    for (const Stack& stack : stacks) {
      fewest = std::min(fewest, stack.tokens.value_or(tokens));
    }
    return fewest;
  }

  // Returns the parameters that one token uses, which leaves out the experts that it does not
  // choose.
  double active_parameters() const {
    double total = 0;
    for (const Module& module : modules) {
      const Cost& cost = module.cost;
      total += cost.experts > 0 ? module.parameters / static_cast<double>(cost.experts) *
                                      static_cast<double>(cost.chosen)
                                : module.parameters;
    }
    return total;
  }

  // Returns the greatest number that divides each layer's number of experts, or 0 if there are
  // none.
  int64_t common_experts() const {
    int64_t common = 0;
    for (const Module& module : modules) {
      common = std::gcd(common, module.cost.experts);
    }
    return common;
  }

  // Returns the module of this name, which is added if it is new.
  Module& entry(const std::string& name, const Place& place, std::optional<int64_t> own_tokens) {
    const auto [found, is_new] = index_.emplace(name, modules.size());
    return is_new ? modules.emplace_back(Module{name, place, own_tokens}) : modules[found->second];
  }

 private:
  std::map<std::string, size_t> index_;
};

}  // namespace vitpar::nn
