#pragma once

// What a checkpoint holds. docs/checkpoint-format.md describes the files.

#include <torch/nn/module.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"

namespace vitpar::checkpoint {

inline constexpr int kFormat = 2;

// Small files, as their bytes by their names.
using Companions = std::map<std::string, std::string>;

// A box of a global tensor, with its values.
struct Slice {
  std::string name;
  std::vector<int64_t> shape;   // of the whole tensor
  std::vector<int64_t> offset;  // of the box
  at::Tensor values;            // in the box's shape
};

// Returns views of an optimizer's master weights, and of the state of these names, if any.
std::vector<Slice> slices_of(const std::vector<optim::Part>& parts,
                             const std::vector<std::string>& state_names = {});
// Returns views of parameters or buffers, named by their records and without padding.
std::vector<Slice> slices_of(const optim::NamedParameters& tensors);

// Returns the name under which a checkpoint holds one kind of a parameter's optimizer state.
inline std::string state_name(std::string_view state, std::string_view parameter) {
  return concat("optimizer/", state, "/", parameter);
}
inline bool is_state_name(std::string_view name) { return name.starts_with("optimizer/"); }

// A tokenizer as a checkpoint keeps it. `data::reopen_tokenizer` opens it.
struct StoredTokenizer {
  std::string type;
  std::string file;  // the whole of a tokenizer.json or a SentencePiece model; empty for bytes
  std::string path;  // where it was read from, for messages
};

// All of a checkpoint but its tensors. A trainer of your own fills in what it needs.
struct Info {
  std::string run;  // a name that the jobs of one run share, and that its rows of metrics bear
  int64_t iteration = 0;
  int64_t consumed_samples = 0;
  int64_t updated_samples = 0;               // those of the updates that were not skipped
  int64_t planned_samples = 0;               // the run's length when it began
  std::optional<optim::Progress> optimizer;  // absent where there are only weights
  optim::LrSchedule schedule;
  std::string program = "gpt";                               // "gpt", "vit" or a recipe's name
  std::map<std::string, std::vector<std::string>> settings;  // each option's words, by its name
  std::string data_fingerprint;
  std::optional<StoredTokenizer> tokenizer;
  std::vector<std::string> class_names;
  std::string special_tokens;  // what format 1 kept in place of the companions, as JSON
  Companions companions;       // an imported model's other files, or a record of fields
  bool raw_values = false;     // whether a ViT reads an array's own values, and not 0 to 1
  // The samples that have been left out because they could not be read, by `Dataset::item_of`.
  std::set<int64_t> bad_samples;
  int64_t data_changed_after = 0;  // the iterations up to this one read other train data
  bool by_clock = false;           // whether the next timed checkpoint replaces this one
  std::string working_folder;      // from which the settings' relative paths start
  // For each earlier size of the global batch: the last iteration that had it, and the size.
  std::vector<std::pair<int64_t, int64_t>> earlier_batches;
  int format = kFormat;  // in which it was stored; saving always writes the latest
};

}  // namespace vitpar::checkpoint
