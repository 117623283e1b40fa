#include <ATen/ATen.h>
#include <fmt/format.h>

#include "families.h"
#include "new_folder.h"
#include "safetensors.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/convert.h"
#include "vitpar/ops/positions.h"

namespace vitpar::checkpoint {
namespace {

constexpr int64_t kShardBytes = 5'000'000'000;

void write_json(const std::filesystem::path& path, const nlohmann::json& json) {
  data::write_file(path, json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

void write_shards(const std::filesystem::path& folder, const std::vector<LazyTensor>& tensors) {
  std::vector<std::vector<LazyTensor>> shards(1);
  int64_t total = 0;
  for (int64_t bytes = 0; const LazyTensor& tensor : tensors) {
    if (bytes > 0 && bytes + tensor.bytes() > kShardBytes) {
      shards.emplace_back();
      bytes = 0;
    }
    shards.back().push_back(tensor);
    bytes += tensor.bytes();
    total += tensor.bytes();
  }
  nlohmann::json index{{"metadata", {{"total_size", total}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        shards.size() == 1 ? "model.safetensors"
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_safetensors(folder / name, shards[i]);
    for (const LazyTensor& tensor : shards[i]) {
      index["weight_map"][tensor.name] = name;
    }
  }
  if (shards.size() > 1) {
    write_json(folder / "model.safetensors.index.json", index);
  }
}

at::Tensor their_tensor(const Checkpoint& checkpoint, const Mapping& mapping,
                        const config::Settings& settings, at::ScalarType type) {
  auto theirs = at::zeros(mapping.their_shape, type);
  const Tensors views = our_views(mapping, theirs, settings);
  for (size_t i = 0; i < views.size(); ++i) {
    const std::string& name = mapping.ours[i];
    const auto& shape = mapping.our_shapes[i];
    if (name == "positions.weight" && settings.position_embedding_type == "sinusoidal") {
      views[i].copy_(ops::sinusoid(at::arange(shape[0]), shape[1], type));
    } else if (!name.ends_with(".bias") || checkpoint.tensors().contains(name)) {  // else zeros
      views[i].copy_(checkpoint.read(name).view(views[i].sizes()));
    }
  }
  return theirs;
}

void export_tokenizer(const std::filesystem::path& folder, const Info& info,
                      const config::Settings& settings, nlohmann::json& config) {
  // Left out, these would be the family's own, which may lie outside this vocabulary.
  config["bos_token_id"] = config["eos_token_id"] = config["pad_token_id"] = nullptr;
  const auto eod =
      settings.eod_id || !info.tokenizer ? settings.eod_id : info.tokenizer->info().eod;
  if (eod) {
    config["bos_token_id"] = config["eos_token_id"] = *eod;
  }
  auto imported = nlohmann::json::parse(info.special_tokens.empty() ? "{}" : info.special_tokens);
  for (auto& file : imported) {
    if (settings.eod_id && file.is_object()) {  // the run taught it another end
      file.erase("eos_token");
      file.erase("eos_token_id");
    }
  }
  config.update(imported.value("config", nlohmann::json::object()));
  if (imported.contains("generation")) {
    imported["generation"].emplace("eos_token_id", config["eos_token_id"]);
    write_json(folder / "generation_config.json", imported["generation"]);
  }
  if (!info.tokenizer) {
    return;
  }
  const std::string text = info.tokenizer->to_json();
  data::write_file(folder / "tokenizer.json", text);
  if (info.tokenizer->info().type == "GPTSentencePieceTokenizer") {
    data::write_file(folder / "tokenizer.model", info.tokenizer->info().file);
  }
  nlohmann::json options{{"tokenizer_class", "PreTrainedTokenizerFast"},
                         {"clean_up_tokenization_spaces", false},
                         {"model_input_names", {"input_ids", "attention_mask"}},
                         {"model_max_length", settings.max_position_embeddings.value_or(0)}};
  const auto file = nlohmann::json::parse(text);
  for (const auto& [key, value] : file["model"]["vocab"].items()) {
    // A unigram model has a list of pieces with their scores.
    if (eod && (value.is_array() ? key == std::to_string(*eod) : value == *eod)) {
      options["eos_token"] = value.is_array() ? value[0] : nlohmann::json(key);
    }
  }
  for (const auto& token : file.value("added_tokens", nlohmann::json::array())) {
    if (eod && token["id"] == *eod) {
      options["eos_token"] = token["content"];
    }
  }
  if (info.tokenizer->info().type == "Byte") {
    options.erase("eos_token");  // its name is an ordinary letter, which must stay one
  }
  options.update(imported.value("tokenizer", nlohmann::json::object()));
  write_json(folder / "tokenizer_config.json", options);
}

void export_image_settings(const std::filesystem::path& folder, const Info& info,
                           const config::Settings& settings, nlohmann::json& config) {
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
    write_json(folder / "preprocessor_config.json", processor);
  }
}

}  // namespace

std::string export_model(const std::filesystem::path& input, const std::filesystem::path& output) {
  const Checkpoint checkpoint(input);
  const Info& info = checkpoint.info();
  require(info.settings.contains("num-layers"), checkpoint.path().string(),
          " does not describe its model; --to safetensors takes any");
  const auto settings = config::settings_from(info.program, info.settings);
  const Family& family = family_for(settings);
  const auto stored = checkpoint.tensors().at("transformer.final_norm.weight").type;
  const auto type = stored == at::kDouble ? at::kFloat : stored;
  std::vector<LazyTensor> tensors;
  for (const Mapping& mapping : mappings_of(family, settings)) {
    tensors.push_back({mapping.theirs, mapping.their_shape, type,
                       [&, mapping] { return their_tensor(checkpoint, mapping, settings, type); }});
  }
  write_new_folder(output, [&](const std::filesystem::path& draft) {
    auto config = config_from(family, settings);
    (family.program == config::Program::gpt ? export_tokenizer : export_image_settings)(
        draft, info, settings, config);
    write_json(draft / "config.json", config);
    write_shards(draft, tensors);
  });
  return concat("exported ", checkpoint.path().string(), " as ", family.name, " to ",
                output.string());
}

std::string export_weights(const std::filesystem::path& input,
                           const std::filesystem::path& output) {
  const Checkpoint checkpoint(input);
  std::vector<LazyTensor> tensors;
  for (const auto& [name, entry] : checkpoint.tensors()) {
    if (!name.starts_with("optimizer/")) {
      tensors.push_back(
          {name, entry.shape, entry.type, [&, key = name] { return checkpoint.read(key); }});
    }
  }
  write_new_folder(output, [&](const std::filesystem::path& draft) {
    write_safetensors(draft / "weights.safetensors", tensors);
  });
  return concat("wrote ", (output / "weights.safetensors").string());
}

}  // namespace vitpar::checkpoint
