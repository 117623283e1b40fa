#pragma once

// How Hugging Face's models spell vitpar's settings and weights. Import and export both read this.

#include <nlohmann/json.hpp>

#include "vitpar/config/settings.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::checkpoint {

// How one of their tensors holds ours.
enum class Form : uint8_t {
  plain,
  transposed,      // GPT-2's Conv1D; with several of ours, side by side
  by_head,         // GPT-NeoX's query, key and value, which alternate head by head
  after_two_rows,  // OPT's positions
  batched,         // with axes of one in front, to make three
  convolution,     // [out, channels, height, width] for [out, height x width x channels]
};

struct Naming {
  std::string theirs;
  std::vector<std::string> ours;
  Form form = Form::plain;
};

struct Family {
  struct Key {
    std::string theirs;
    std::string ours;       // an option; empty if vitpar has only the value `absent`
    nlohmann::json absent;  // what they assume without it; null for nothing
    bool negated = false;
  };

  std::string name;
  std::string model_type, architecture;
  config::Program program = config::Program::gpt;
  // The options on which all its models agree, with the values that export accepts; import takes
  // the first.
  std::map<std::string, std::vector<std::string>> fixed;
  std::vector<Key> keys;
  std::string activation_key;
  std::string prefix;  // of the body's tensors; a folder may lack it
  // Modules, with # for a layer's number. Each has a weight, and a bias if the model has one.
  std::vector<Naming> modules;
  std::string head;
};

const std::vector<Family>& all_families();

// Throw an InputError for what vitpar cannot express, or no family can.
config::Settings settings_from(const Family& family, nlohmann::json config);
const Family& family_for(const config::Settings& settings);
nlohmann::json config_from(const Family& family, const config::Settings& settings);

// One of their tensors, and the shapes of ours in it.
struct Mapping : Naming {
  std::vector<std::vector<int64_t>> our_shapes;
  std::vector<int64_t> their_shape;
};

// Every tensor of their model, with the biases that theirs cannot do without.
std::vector<Mapping> mappings_of(const Family& family, const config::Settings& settings);

// A view of their tensor for each of ours, with its elements in our order.
Tensors our_views(const Mapping& mapping, const at::Tensor& theirs,
                  const config::Settings& settings);

}  // namespace vitpar::checkpoint
