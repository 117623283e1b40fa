#pragma once

// transformers' image processors, in vitpar's terms.

#include <optional>

#include "companions.h"
#include "vitpar/data/fit.h"

namespace vitpar::checkpoint {

inline constexpr const char* kImageProcessorFile = "preprocessor_config.json";
// Its key "image_processor", if it has one, is read in place of the other file.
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
};

// One spelling for those that mean the same: a mean and a deviation for each channel, and no size
// that follows from the model's.
Preprocessing in_plain_form(Preprocessing steps, const ModelInput& model);

// What AutoImageProcessor makes of a folder, in plain form; nothing if the folder has no processor.
// What the user should know is added to `notes`, as clauses that each start with "; ".
std::optional<Preprocessing> read_processor(const Companions& files, const nlohmann::json& config,
                                            const ModelInput& model, std::string& notes);

// The content of a file that does the same as `steps` in plain form, or comes nearest to it. Null
// if none comes near. `raw_values` says that the model reads arrays of another type than bytes.
nlohmann::json write_processor(const Preprocessing& steps, const ModelInput& model, bool raw_values,
                               std::string& notes);

}  // namespace vitpar::checkpoint
