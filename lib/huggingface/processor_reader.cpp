// Reads an image processor's file as AutoImageProcessor does. The keys that are ignored here change
// no pixel in transformers either.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/fit_sizes.h"
#include "processor.h"
#include "processor_kinds.h"

namespace vitpar::huggingface {
namespace {

using data::Fit;

// Null if `object` is not an object, or lacks the key.
const nlohmann::json& processor_member(const nlohmann::json& object, const char* key) {
  static const nlohmann::json kNull;
  return object.contains(key) ? object.at(key) : kNull;
}

// The keys of a processor's file, with that processor's defaults for the missing ones.
class ProcessorKeys {
 public:
  ProcessorKeys(const char* file, const nlohmann::json& given, const ProcessorKind& kind)
      : file_(file),
        given_(given),
        kind_(kind),
        defaults_(nlohmann::json::parse(kProcessorKinds[0].defaults)) {
    defaults_.update(nlohmann::json::parse(kind.defaults));
    defaults_.emplace("rescale_factor", kUsualRescale);
  }

  bool is(std::string_view name) const { return kind_.name == name; }
  bool is_given_null(const char* key) const {
    return given_.contains(key) && given_.at(key).is_null();
  }
  const nlohmann::json& at(const char* key) const {
    const auto& value = processor_member(given_, key);
    return value.is_null() ? processor_member(defaults_, key) : value;
  }

  void check(bool holds, const char* key, std::string_view needed) const {
    require(holds, file_, ": ", key, " must be ", needed);
  }

  // Unlike other keys, a switch that is null does not take its default: it is off.
  bool is_on(const char* key) const {
    const auto& value = at(key);
    if (is_given_null(key) || value.is_null() || kind_.ignored.find(key) != std::string::npos) {
      return false;
    }
    check(value.is_boolean() || value.is_number(), key, "true or false");
    return value.is_boolean() ? value.get<bool>() : value.get<double>() != 0;
  }

  double factor(const char* key) const {
    check(is_positive(at(key)), key, "a number from 1e-12 to 1e12");
    return at(key).get<double>();
  }

  // One number, or a list of them.
  std::vector<double> numbers(const char* key, bool positive) const {
    std::vector<double> values;
    const auto needed =
        fmt::format("a number from {} to 1e12, or a list", positive ? "1e-12" : "-1e12");
    check(!at(key).empty() && !at(key).is_object(), key, needed);
    for (const auto& value : at(key)) {
      check(positive ? is_positive(value) : is_moderate(value), key, needed);
      values.push_back(value.get<double>());
    }
    return values;
  }

  // Checks a side length, `value`, that is part of the key's value or is derived from it.
  int64_t side(const char* key, const nlohmann::json& value) const {
    const double pixels = value.is_number() ? value.get<double>() : 0;
    check(pixels >= 1 && pixels <= Fit::kLargestSide && pixels == std::floor(pixels), key,
          fmt::format("a size of 1 to {} pixels, such as 224, {}", Fit::kLargestSide,
                      R"({"height": 224, "width": 224} or, to resize, {"shortest_edge": 224})"));
    return static_cast<int64_t>(pixels);
  }

  std::vector<int64_t> height_and_width(const char* key) const {
    const auto& value = at(key);
    if (value.is_array() && value.size() >= 2) {
      return {side(key, value[0]), side(key, value[1])};
    }
    return {side(key, value.is_object() ? processor_member(value, "height") : value),
            side(key, value.is_object() ? processor_member(value, "width") : value)};
  }

 private:
  static bool is_moderate(const nlohmann::json& value) {
    return value.is_number() && std::abs(value.get<double>()) <= 1e12;
  }
  static bool is_positive(const nlohmann::json& value) {
    return is_moderate(value) && value.get<double>() >= 1e-12;
  }

  const char* file_;
  const nlohmann::json& given_;
  const ProcessorKind& kind_;
  nlohmann::json defaults_;
};

const ProcessorKind& find_processor_kind(const char* file, const nlohmann::json& given,
                                         const nlohmann::json& config, std::string& notes) {
  const auto& own_code = processor_member(given, "auto_map");
  if (own_code.contains("AutoImageProcessor") || own_code.contains("AutoFeatureExtractor")) {
    notes += "; the code that its image processor names under auto_map is not run";
  }
  const auto name_in = [](const char* where, const nlohmann::json& object, const char* key) {
    const auto& value = processor_member(object, key);
    require(value.is_null() || value.is_string(), where, ": ", key, " must be the name of a class");
    return value.is_null() ? "" : value.get<std::string>();
  };
  std::string type = name_in(file, given, "image_processor_type");
  if (type.empty() && !own_code.contains("AutoImageProcessor")) {
    type = name_in(file, given, "feature_extractor_type");
  }
  type = type.empty() ? name_in("config.json", config, "image_processor_type") : type;
  type = type.empty() && processor_member(config, "model_type") == "dinov2" ? "Bit" : type;
  const std::string name =
      type.substr(0, std::min(type.find("ImageProcessor"), type.find("FeatureExtractor")));
  const auto kind = std::ranges::find(kProcessorKinds, name, &ProcessorKind::name);
  if (kind == kProcessorKinds.end() && !type.empty()) {
    notes += fmt::format(
        "; its image processor {} is unknown, so its keys were read as ViTImageProcessor's",
        data::printable(type.substr(0, 80)));
  }
  return kind == kProcessorKinds.end() ? kProcessorKinds[0] : *kind;
}

Fit::Filter read_processor_filter(const ProcessorKeys& keys) {
  const auto& value = keys.at("resample");
  size_t number = 0;
  while (number < Fit::kFilterNames.size() && value != number &&
         value != std::string(Fit::kFilterNames[number])) {
    ++number;
  }
  keys.check(number < Fit::kFilterNames.size(), "resample", "one of Pillow's filters, 0 to 7");
  return static_cast<Fit::Filter>(number);
}

Fit read_processor_size(const ProcessorKeys& keys) {
  const auto& size = keys.at("size");
  const auto has = [&](const char* part) { return !processor_member(size, part).is_null(); };
  const auto side = [&](const char* part) {
    return keys.side("size", processor_member(size, part));
  };
  if (keys.is("CLIP") && keys.is_on("use_square_size")) {
    return {.mode = Fit::squash, .size = {224, 224}};  // its default, whatever `size` says
  }
  if (size.is_number() && !keys.is_on("default_to_square")) {
    return {.mode = Fit::shortest_edge, .size = {keys.side("size", size)}};
  }
  if (has("shortest_edge")) {
    Fit fit{.mode = Fit::shortest_edge, .size = {side("shortest_edge")}};
    if (has("longest_edge")) {
      fit.size.push_back(side("longest_edge"));
    }
    return fit;
  }
  if (has("longest_edge")) {
    return {.mode = Fit::within, .size = {side("longest_edge"), side("longest_edge")}};
  }
  if (has("max_height")) {
    return {.mode = Fit::within, .size = {side("max_height"), side("max_width")}};
  }
  return {.mode = Fit::squash, .size = keys.height_and_width("size")};
}

// Three processors resize to more than their `size`, so as to crop to it.
void enlarge_for_crop(const ProcessorKeys& keys, Fit& fit) {
  const int64_t edge = fit.size[0];
  const auto enlarged = [&](int64_t side) {
    return keys.side("size / crop_pct",
                     std::floor(static_cast<double>(side) / keys.factor("crop_pct")));
  };
  const bool by_edge = fit.mode == Fit::shortest_edge;
  if (keys.is("ConvNext") && by_edge) {
    const bool squashes = edge >= kConvNextSquashes;
    fit.mode = squashes ? Fit::squash : Fit::shortest_edge;
    fit.size = squashes ? std::vector{edge, edge} : std::vector{enlarged(edge)};
    fit.crop_size = {edge, edge};
  } else if (keys.is("Levit") && by_edge) {
    fit.size = {keys.side("size", std::floor(256.0 / 224 * static_cast<double>(edge)))};
  } else if (keys.is("PoolFormer") && !keys.is_given_null("crop_pct")) {
    const bool is_one_edge = by_edge || edge == fit.size[1];
    fit.mode = is_one_edge ? Fit::shortest_edge : fit.mode;
    fit.size.resize(is_one_edge ? 1 : 2);
    std::ranges::transform(fit.size, fit.size.begin(), enlarged);
  }
}

Fit read_processor_geometry(const ProcessorKeys& keys, ModelInput& model, std::string& notes) {
  Fit fit{.mode = Fit::none};
  if (keys.is_on("do_resize")) {
    fit = read_processor_size(keys);
    enlarge_for_crop(keys, fit);
    fit.filter = read_processor_filter(keys);
  }
  const std::vector needed{model.height, model.width};
  auto made = fit.mode == Fit::squash ? fit.size : fit.crop_size;  // output size, if fixed
  if (keys.is_on("do_center_crop")) {
    made = keys.height_and_width("crop_size");
    fit.crop_size = fit.crop_size.empty() ? made : fit.crop_size;
  }
  // Without a size, images are padded to the largest of their batch.
  const bool has_pad_size = !keys.at("pad_size").is_null();
  fit.pads = keys.is_on("do_pad") && (has_pad_size || made.empty());
  if (fit.pads) {
    made = has_pad_size ? keys.height_and_width("pad_size") : needed;
  }
  if (made.empty() && fit.mode == Fit::shortest_edge && fit.size[0] != std::ranges::min(needed)) {
    made = {fit.size[0], fit.size[0]};
  }
  if (!made.empty() && !model.patch.empty()) {
    model.height = std::max<int64_t>(made[0] / model.patch.front(), 1) * model.patch.front();
    model.width = std::max<int64_t>(made[1] / model.patch.back(), 1) * model.patch.back();
  }
  // A processor whose output has another size cannot feed this model, in transformers either. Its
  // proportions still show how the model saw its images, so its sizes are scaled to the model's.
  if (!made.empty() && made != std::vector{model.height, model.width}) {
    notes += fmt::format(
        "; its image processor makes images of {} x {}, so its sizes were scaled to the model's {} "
        "x {}",
        made[0], made[1], model.height, model.width);
    data::scale_fit(fit, {made[0], made[1]}, {model.height, model.width});
  }
  return fit;
}

std::vector<double> read_processor_statistic(const ProcessorKeys& keys, const char* key,
                                             bool positive, int64_t channels, std::string& notes) {
  std::vector<double> values = keys.numbers(key, positive);
  if (std::ssize(values) == channels) {
    return values;
  }
  if (std::ranges::min(values) == std::ranges::max(values)) {
    return {values[0]};
  }
  notes += fmt::format("; {} has {} values where num_channels is {}, so their average was taken",
                       key, values.size(), channels);
  return {std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size())};
}

void read_processor_values(const ProcessorKeys& keys, int64_t channels, Preprocessing& steps,
                           std::string& notes) {
  steps.over_white = channels == 3 && keys.is_on("do_convert_rgb");
  const bool rescales = keys.is_on("do_rescale");
  steps.fit.rescale = rescales ? keys.factor("rescale_factor") : 1;
  steps.fit.reverses_channels = keys.is("MobileViT") && keys.is_on("do_flip_channel_order");
  // EfficientNet's processor may subtract 1 after rescaling, and divide by the deviation twice.
  const bool offsets = keys.is("EfficientNet") && rescales && keys.is_on("rescale_offset");
  const bool normalises = keys.is_on("do_normalize");
  const int divisions = int{normalises} + int{keys.is("EfficientNet") && keys.is_on("include_top")};
  steps.mean = normalises ? read_processor_statistic(keys, "image_mean", false, channels, notes)
                          : std::vector{0.0};
  steps.stddev = divisions > 0 ? read_processor_statistic(keys, "image_std", true, channels, notes)
                               : std::vector{1.0};
  for (double& mean : steps.mean) {
    mean += offsets ? 1 : 0;
  }
  for (double& stddev : steps.stddev) {
    stddev *= divisions == 2 ? stddev : 1;
  }
}

}  // namespace

std::optional<Preprocessing> read_processor(const Companions& files, const nlohmann::json& config,
                                            ModelInput& model, std::string& notes) {
  for (const char* file : {kWholeProcessorFile, kImageProcessorFile}) {
    if (!files.contains(file)) {
      continue;
    }
    const nlohmann::json whole = io::parse_json(file, files.at(file));
    const bool is_nested = std::string_view(file) == kWholeProcessorFile;
    const auto& given = is_nested ? processor_member(whole, "image_processor") : whole;
    if (is_nested && given.is_null()) {
      continue;
    }
    require(given.is_object(), file, is_nested ? ": image_processor" : "", " must be an object");
    const ProcessorKeys keys(file, given, find_processor_kind(file, given, config, notes));
    if (keys.is("DINOv3ViT")) {
      notes += "; unlike its image processor, vitpar rounds a resized image to bytes";
    }
    Preprocessing steps{.fit = read_processor_geometry(keys, model, notes)};
    read_processor_values(keys, model.channels, steps, notes);
    return in_plain_form(std::move(steps), model);
  }
  return std::nullopt;
}

}  // namespace vitpar::huggingface
