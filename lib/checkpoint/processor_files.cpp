// The image processor and the class names of a Hugging Face folder.

#include "companions.h"

namespace vitpar::checkpoint {

std::string import_image_settings(const std::filesystem::path& folder, const nlohmann::json& config,
                                  config::Settings& settings, Info& info) {
  if (const auto path = folder / "preprocessor_config.json"; exists(path)) {
    const auto processor = read_json(path);
    const bool normalises = processor.value("do_normalize", true);
    const auto values = [&](const char* key, double neutral) {
      const auto given = processor.value(key, nlohmann::json(0.5));
      return normalises ? std::vector<double>(given.begin(), given.end()) : std::vector{neutral};
    };
    settings.data_mean = values("image_mean", 0);
    settings.data_std = values("image_std", 1);
  }
  const auto labels = config.value("id2label", nlohmann::json::object());
  for (int64_t i = 0; i < settings.num_classes.value_or(0) && labels.contains(std::to_string(i));
       ++i) {
    info.class_names.push_back(labels.at(std::to_string(i)));
  }
  return "";
}

void export_image_settings(const Info& info, const config::Settings& settings,
                           nlohmann::json& config, Companions& files) {
  for (int64_t i = 0; i < settings.num_classes.value_or(0); ++i) {
    const std::string name =
        i < std::ssize(info.class_names) ? info.class_names[i] : concat("LABEL_", i);
    config["id2label"][std::to_string(i)] = name;
    config["label2id"][name] = i;
  }
  if (!settings.data_mean.empty()) {
    const auto per_channel = [&](std::vector<double> values) {
      values.resize(settings.num_channels.value_or(1), values[0]);
      return values;
    };
    const nlohmann::json size{{"height", settings.img_h.value_or(0)},
                              {"width", settings.img_w.value_or(0)}};
    nlohmann::json processor{{"image_processor_type", "ViTImageProcessor"},
                             {"size", size},
                             {"image_mean", per_channel(settings.data_mean)},
                             {"image_std", per_channel(settings.data_std)}};
    // ViT's own processor squashes an image. BiT's crops it as training did, but only to a square.
    if (settings.img_h == settings.img_w) {
      processor.update({{"image_processor_type", "BitImageProcessor"},
                        {"size", {{"shortest_edge", size["height"]}}},
                        {"crop_size", size},
                        {"resample", 2},  // bilinear
                        {"do_convert_rgb", settings.num_channels == 3}});
    }
    files["preprocessor_config.json"] = json_text(processor);
  }
}

}  // namespace vitpar::checkpoint
