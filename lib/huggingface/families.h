#pragma once

// How each Hugging Face model family names vitpar's settings and weights, for import and export.

#include <nlohmann/json.hpp>

#include "vitpar/config/settings.h"
#include "vitpar/config/tasks.h"
#include "vitpar/dist/tensor.h"

namespace vitpar::huggingface {

// How a Hugging Face tensor ("theirs") lays out the vitpar tensors ("ours") that it holds.
enum class Form : uint8_t {
  plain,
  transposed,      // GPT-2's Conv1D; with several of ours, side by side
  by_head,         // GPT-NeoX's query, key and value, which alternate head by head
  after_two_rows,  // OPT's position embeddings, which start at row 2
  stacked,         // several of ours, one below the other
  bare,            // a parameter of its own, whose name has no ".weight"
  batched,         // such a parameter, with leading axes of size 1 to make three axes
  convolution,     // [out, channels, height, width] for [out, height x width x channels]
};

struct Naming {
  std::string theirs;
  std::vector<std::string> ours;
  Form form = Form::plain;
  // Its name inside transformers 5, which a file may have too; or a name for each of `ours`.
  std::vector<std::string> newer;
};

// How a family's config says which layers have the sliding window. Where there is a choice of
// layers, `layer_types` takes precedence.
enum class Windows : uint8_t {
  none,
  all_layers,        // Mistral
  all_layers_if_on,  // Qwen3-MoE: with use_sliding_window
  listed_layers,     // Ministral; all layers if there is no list
  last_layers,       // Qwen: with use_sliding_window, those from max_window_layers on
  unrotated_layers,  // SmolLM3: with use_sliding_window, those that no_rope_layers leaves unrotated
};

struct Family {
  struct Key {
    std::string theirs;
    std::string ours;       // an option; empty if vitpar has only the value `absent`
    nlohmann::json absent;  // transformers' default for the key; null if it has none
    bool negated = false;
    std::string alias;  // another name for the key, which takes precedence
  };

  // A key that, if false, leaves out tensors which vitpar's model always has.
  struct Omission {
    std::string key;
    std::vector<std::string> endings;  // of our names
  };

  std::string name;
  std::string model_type, architecture;
  std::string base_architecture;  // of a ViT that has neither a head nor a decoder
  config::Program program = config::Program::gpt;
  // The options that are the same for all the family's models, with the values that export accepts.
  // Import takes the first value.
  std::map<std::string, std::vector<std::string>> fixed;
  std::vector<Key> keys;
  Omission omission;
  std::string activation_key, usual_activation;
  // The config keys for two widths that must follow from the hidden size: an attention head's and
  // the embedding's.
  std::string head_width_key, embedding_width_key;
  Windows windows = Windows::none;
  bool has_window_by_default = true;  // of 4096, if the config has no sliding_window
  bool lists_rotated_layers = false;  // in no_rope_layers
  bool lists_dense_layers = false;    // in mlp_only_layers and decoder_sparse_step
  int64_t usual_patch = 16;
  std::string ratio_key;        // gives the MLP's width as a multiple of the hidden size
  bool takes_any_size = false;  // whether transformers interpolates the positions for each image
  std::string prefix;           // of every tensor name but the head's; a folder may omit it
  // Modules, with # for a layer's number. Each has a weight, and a bias if the model has one. A
  // GPT's embedding comes first.
  std::vector<Naming> modules;
  std::vector<Naming> gated_mlp;  // takes the place of the modules' MLP under --swiglu
  // Takes its place in a layer with experts. % stands for an expert's number.
  std::vector<Naming> experts;
  std::vector<Naming> decoder;  // a masked autoencoder's modules, which have no prefix
  std::string head, newer_head;

  bool windows_all_layers() const {
    return windows == Windows::all_layers || windows == Windows::all_layers_if_on;
  }
  const Key* key_for(std::string_view option) const;  // null if the family has no key for it
};

const std::vector<Family>& all_families();

// Returns whether a ViT has neither a head nor a decoder, as an imported base model.
inline bool is_bare_encoder(const config::Settings& settings) {
  return settings.task == "classify" && !settings.num_classes;
}

// Returns whether only a masked autoencoder has a use for the option.
inline bool is_of_decoder(std::string_view option) {
  return option.starts_with("decoder-") || option == "mask-ratio" || option == "norm-pix-loss";
}

// These two read a config.json, and throw an InputError that names the key which vitpar cannot
// follow.
const Family& family_of(const nlohmann::json& config);
config::Settings settings_from(const Family& family, nlohmann::json config);

// The family that can express every architecture option, preferring `source` and never `unwanted`.
// Throws an InputError that names the options if there is none. `settings` must come from
// `config::pinned`.
const Family& family_for(const config::Settings& settings, const Family* source = nullptr,
                         const Family* unwanted = nullptr);

// The same model, with the options for biases as the family's config must have them. A bias that
// the model lacks and the family cannot leave out is exported as zeros.
config::Settings with_biases_of(const Family& family, config::Settings settings);

// `config` is the imported model's, if any. Its keys are kept unless the settings replace them.
nlohmann::json config_from(const Family& family, const config::Settings& settings,
                           nlohmann::json config = nlohmann::json::object());

// The training options, such as dropout, that stay with a model but whose values the family's
// config cannot hold. Each is spelled as a flag with its value.
std::vector<std::string> recipe_left_out(const Family& family, const config::Settings& settings);

// A Hugging Face tensor, and the shapes of the vitpar tensors in it.
struct Mapping : Naming {
  std::vector<std::vector<int64_t>> our_shapes;
  std::vector<int64_t> their_shape;
};

// Lists every tensor of the Hugging Face model, including the biases and layer scales that it
// cannot turn off.
std::vector<Mapping> mappings_of(const Family& family, const config::Settings& settings);

// Returns a view into `theirs` for each vitpar tensor, with the elements in vitpar's order.
Tensors our_views(const Mapping& mapping, const at::Tensor& theirs,
                  const config::Settings& settings);

}  // namespace vitpar::huggingface
