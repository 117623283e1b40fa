// Imports and exports the image processor and the class names of a Hugging Face folder.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "families.h"
#include "processor.h"
#include "translate/fit.h"

namespace vitpar::huggingface {
namespace {

ModelInput model_input_of(const config::Settings& settings) {
  return {settings.img_h.value_or(1), settings.img_w.value_or(1),
          settings.num_channels.value_or(1)};
}

std::string unnamed_class(int64_t number) { return fmt::format("LABEL_{}", number); }

// A whole number, or its text as Python's `int` reads it.
int64_t class_number_of(const nlohmann::json& value, const char* key) {
  if (value.is_number_integer()) {
    return value.get<int64_t>();
  }
  std::string text = value.is_string() ? value.get<std::string>() : "";
  text.erase(0, text.find_first_not_of(" +"));
  text.erase(text.find_last_not_of(' ') + 1);
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  require(error == std::errc() && end == text.data() + text.size(), "config.json: ", key,
          " must number its classes with whole numbers");
  return number;
}

// Reads up to `classes` names. As in transformers, id2label decides, and label2id is the fallback.
std::vector<std::string> class_names_in(const nlohmann::json& config, int64_t classes) {
  const auto has = [&](const char* key) { return config.contains(key) && !config[key].empty(); };
  const bool by_number = has("id2label");
  const char* key = by_number ? "id2label" : "label2id";
  if (!has(key)) {
    return {};
  }
  const auto& labels = config[key];
  require(labels.is_object() || (by_number && labels.is_array()), "config.json: ", key,
          " must be an object");
  std::vector<std::string> names;
  while (std::ssize(names) < std::min<int64_t>(classes, std::ssize(labels))) {
    names.push_back(unnamed_class(std::ssize(names)));
  }
  for (const auto& entry : labels.items()) {
    const auto& value = entry.value();
    require(value.is_string() || value.is_number() || value.is_boolean(), "config.json: ", key,
            " must have a name or a number for each class");
    const int64_t number =
        by_number ? class_number_of(entry.key(), key) : class_number_of(value, key);
    if (number >= 0 && number < std::ssize(names)) {
      names[number] = !by_number          ? entry.key()
                      : value.is_string() ? value.get<std::string>()
                                          : value.dump();
    }
  }
  return names;
}

// Without a problem_type, transformers chooses its loss by the labels' type and their number.
void export_problem_type(const Info& info, const config::Settings& settings,
                         nlohmann::json& config) {
  if (settings.task == "multilabel" || settings.task == "regress") {
    config["problem_type"] =
        settings.task == "regress" ? "regression" : "multi_label_classification";
  } else if (info.iteration > 0 && config.contains("problem_type") &&
             (settings.num_classes == 1 ||
              config["problem_type"] != "single_label_classification")) {
    config.erase("problem_type");
  }
}

void export_class_names(const Info& info, int64_t classes, nlohmann::json& config) {
  const bool is_current = config.contains("id2label") && config["id2label"].is_object() &&
                          std::ssize(config["id2label"]) == classes &&
                          class_names_in(config, classes) == info.class_names;
  if (classes == 0 || is_current) {
    return;
  }
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) {
    config.erase(key);
  }
  for (int64_t i = 0; i < classes; ++i) {
    const auto name = i < std::ssize(info.class_names) ? info.class_names[i] : unnamed_class(i);
    config["id2label"][std::to_string(i)] = name;
    config["label2id"][name] = i;
  }
}

// Format 1 does not record this, but only raw data could have a mean or deviation beyond 0 to 1.
bool reads_raw_values(const Info& info, const config::Settings& settings, std::string& notes) {
  if (info.format > 1 || info.iteration == 0 || settings.shapes_data) {
    return info.raw_values;
  }
  const auto is_beyond = [](double value) { return value < 0 || value > 1; };
  if (settings.mock_data || std::ranges::any_of(settings.data_mean, is_beyond) ||
      std::ranges::any_of(settings.data_std, is_beyond)) {
    return true;
  }
  notes +=
      "; a checkpoint of format 1 does not say what its data were, and bytes were assumed (for "
      "arrays of another type, set do_rescale and do_resize to false in preprocessor_config.json)";
  return false;
}

// Returns nullopt if the imported processor still applies, and JSON null for no processor at all.
std::optional<nlohmann::json> replacement_processor(const Info& info,
                                                    const config::Settings& settings,
                                                    const nlohmann::json& config,
                                                    std::string& notes) {
  if (settings.data_mean.empty() || settings.data_std.empty()) {
    return std::nullopt;
  }
  ModelInput model = model_input_of(settings);
  const bool raw_values = reads_raw_values(info, settings, notes);
  Preprocessing steps{train::fit_of(settings), settings.data_mean, settings.data_std,
                      settings.img_alpha == "white"};
  steps.fit.rescale = steps.fit.rescale.value_or(raw_values ? 1 : kUsualRescale);
  steps = in_plain_form(std::move(steps), model);
  std::string said_at_import;
  const auto source = read_processor(info.companions, config, model, said_at_import);
  // In reading, its sizes were scaled to the model's, but a trained model needs them written so.
  ModelInput made = model;
  made.patch = {1};
  read_processor(info.companions, config, made, said_at_import);
  const bool has_the_size =
      !info.optimizer || (made.height == model.height && made.width == model.width);
  // The imported processor may have the same steps, yet convert raw values to bytes to resize them.
  if (source == steps && has_the_size && (!raw_values || steps.fit.mode == data::Fit::none)) {
    return std::nullopt;
  }
  return std::make_optional<nlohmann::json>(write_processor(steps, model, raw_values, notes));
}

}  // namespace

std::string import_image_settings(const std::filesystem::path& folder, const nlohmann::json& config,
                                  config::Settings& settings, Info& info) {
  info.class_names = class_names_in(config, head_outputs(settings));
  for (const char* file : {kImageProcessorFile, kWholeProcessorFile}) {
    if (!info.companions.contains(file) && is_regular_file(folder / file)) {
      info.companions[file] = io::read_file(folder / file);
    }
  }
  std::string notes;
  ModelInput model = model_input_of(settings);
  if (family_of(config).takes_any_size) {
    model.patch = settings.patch_dim;
  }
  auto steps = read_processor(info.companions, config, model, notes);
  if (!steps) {
    return "; it has no image processor, so the mean and the deviation will come from the data";
  }
  if (model.height != settings.img_h || model.width != settings.img_w) {
    notes += fmt::format(
        "; it takes its image processor's {} x {} pixels, and keeps its positions for {} x {}, "
        "which a run interpolates",
        model.height, model.width, *settings.img_h, *settings.img_w);
    settings.img_h = model.height;
    settings.img_w = model.width;
  }
  // The usual factor, 1/255, is left unset, so that arrays of other dtypes keep their own values.
  if (steps->fit.rescale == kUsualRescale) {
    steps->fit.rescale.reset();
  }
  train::set_fit(settings, steps->fit);
  settings.img_alpha = steps->over_white ? "white" : "drop";
  settings.data_mean = steps->mean;
  settings.data_std = steps->stddev;
  return notes;
}

std::string export_image_settings(const Info& info, const config::Settings& settings,
                                  nlohmann::json& config, Companions& files) {
  export_problem_type(info, settings, config);
  export_class_names(info, head_outputs(settings), config);
  std::string notes;
  if (const auto processor = replacement_processor(info, settings, config, notes)) {
    files.erase(kWholeProcessorFile);
    files.erase(kImageProcessorFile);
    if (!processor->is_null()) {
      files[kImageProcessorFile] = json_text(*processor);
    }
  }
  if (settings.img_orientation != "exif") {
    notes += "; the run passed over EXIF orientation, which transformers' load_image applies";
  }
  return notes;
}

}  // namespace vitpar::huggingface
