#pragma once

// What a checkpoint holds. docs/checkpoint-format.md has the files.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "vitpar/config/values.h"
#include "vitpar/data/tokenizer.h"
#include "vitpar/optim/adamw.h"
#include "vitpar/optim/lr_schedule.h"

namespace vitpar::checkpoint {

inline constexpr int kFormat = 2;

// Small files, as their bytes by their names.
using Companions = std::map<std::string, std::string>;

// A box of a global tensor.
struct Slice {
  std::string name;
  std::vector<int64_t> shape;   // of the whole
  std::vector<int64_t> offset;  // of the box
  at::Tensor values;            // in the box's shape
};

// Views of an optimizer's master weights and, if wanted, its moments.
std::vector<Slice> slices_of(const std::vector<optim::Part>& parts, bool with_moments = true);
// Views of parameters or buffers, by their records, without padding.
std::vector<Slice> slices_of(const optim::NamedParameters& tensors);

// The names of a weight's two moments start with these.
inline constexpr std::array<std::string_view, 2> kMomentPrefixes{"optimizer/first_moment/",
                                                                 "optimizer/second_moment/"};

// All but the tensors. A trainer of your own fills in what it needs.
struct Info {
  std::string run;  // a name that the jobs of one run share, and its rows of metrics bear
  int64_t iteration = 0;
  int64_t consumed_samples = 0;
  int64_t updated_samples = 0;               // those of the updates that were not skipped
  int64_t planned_samples = 0;               // as in `data::TokenOptions`
  std::optional<optim::Progress> optimizer;  // absent where there are only weights
  optim::LrSchedule schedule;

  config::Program program = config::Program::gpt;
  config::Values settings;
  std::string data_fingerprint;
  std::shared_ptr<const data::Tokenizer> tokenizer;
  std::vector<std::string> class_names;
  std::string special_tokens;  // what format 1 kept in place of the companions, as JSON
  Companions companions;       // the files that stood beside an imported model's weights
  bool raw_values = false;     // whether a ViT reads an array's own values, and not 0 to 1
  // Those left out so far because they could not be read: an image by its number in the set.
  std::set<int64_t> bad_samples;
  int64_t data_changed_after = 0;  // the iterations up to this one read other train data
  bool by_clock = false;       // whether the next checkpoint that the clock asks for replaces it
  std::string working_folder;  // from which the settings' relative paths start
  // For each global batch before the settings' own: its last iteration and its size.
  std::vector<std::pair<int64_t, int64_t>> earlier_batches;
  int format = kFormat;  // in which it was stored; saving always writes the latest
};

}  // namespace vitpar::checkpoint
