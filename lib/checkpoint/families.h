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
  std::string newer;  // its name inside transformers 5, which a file may have too
};

struct Family {
  struct Key {
    std::string theirs;
    std::string ours;       // an option; empty if vitpar has only the value `absent`
    nlohmann::json absent;  // what they assume without it; null for nothing
    bool negated = false;
    std::string alias;  // another spelling, which wins
  };

  // A key that, if false, leaves out tensors which vitpar's model always has.
  struct Omission {
    std::string key;
    std::vector<std::string> endings;  // of our names
  };

  std::string name;
  std::string model_type, architecture;
  config::Program program = config::Program::gpt;
  // The options on which all its models agree, with the values that export accepts; import takes
  // the first.
  std::map<std::string, std::vector<std::string>> fixed;
  std::vector<Key> keys;
  Omission omission;
  std::string activation_key, usual_activation;
  // A key for a width that vitpar derives: that of a head, and that of the embedding.
  std::string head_width_key, embedding_width_key;
  std::string prefix;  // of the body's tensors; a folder may lack it
  // Modules, with # for a layer's number. Each has a weight, and a bias if the model has one. A
  // GPT's embedding comes first.
  std::vector<Naming> modules;
  std::string head, newer_head;

  const Key* key_for(std::string_view option) const;  // null if it has none
};

const std::vector<Family>& all_families();

// These two read a config.json, and throw an InputError that names the key which vitpar cannot
// follow.
const Family& family_of(const nlohmann::json& config);
config::Settings settings_from(const Family& family, nlohmann::json config);

// The family that can express each option of the architecture; `source` if that can.
// Throws an InputError that names the options if there is none. The settings are pinned.
const Family& family_for(const config::Settings& settings, const Family* source = nullptr);

// `config` is the source's, if there was one. Its keys stay unless the settings replace them.
nlohmann::json config_from(const Family& family, const config::Settings& settings,
                           nlohmann::json config = nlohmann::json::object());

// The options that stay with a model without changing what it computes, such as dropout, whose
// values that config cannot hold. Each is spelled as a flag with its value.
std::vector<std::string> recipe_left_out(const Family& family, const config::Settings& settings);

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
