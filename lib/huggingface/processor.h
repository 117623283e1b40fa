#pragma once

// Translates between transformers' image processors and vitpar's image settings.

#include <optional>

#include "companions.h"
#include "vitpar/data/fit.h"

namespace vitpar::huggingface {

inline constexpr const char* kImageProcessorFile = "preprocessor_config.json";
// If this file has the key "image_processor", that is read in place of kImageProcessorFile.
inline constexpr const char* kWholeProcessorFile = "processor_config.json";

// What transformers' processors multiply an image's values by, unless they are told otherwise.
inline constexpr double kUsualRescale = 1.0 / 255;

// All that is done to an image on its way to a model. `fit.rescale` is always set.
struct Preprocessing {
  data::Fit fit;
  std::vector<double> mean;
  std::vector<double> stddev;
  bool over_white = false;  // whether transparency is laid over white, and not dropped

  bool operator==(const Preprocessing&) const = default;
};

struct ModelInput {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<int64_t> patch;  // if it is given, the model takes any size that such patches tile
};

// Returns a canonical form, in which equivalent steps compare equal: a mean and a deviation for
// each channel, and no size that follows from the model's.
Preprocessing in_plain_form(Preprocessing steps, const ModelInput& model);

// The steps that AutoImageProcessor would take, in plain form; nullopt if the folder has no
// processor. Notes for the user are added to `notes`, as clauses that each start with "; ". A model
// that takes any size gets the processor's.
std::optional<Preprocessing> read_processor(const Companions& files, const nlohmann::json& config,
                                            ModelInput& model, std::string& notes);

// The processor config that does `steps`, given in plain form, or comes nearest to them. Null if
// none comes near. `raw_values` says that the model reads arrays of another dtype than uint8.
nlohmann::json write_processor(const Preprocessing& steps, const ModelInput& model, bool raw_values,
                               std::string& notes);

}  // namespace vitpar::huggingface
