// Exports a checkpoint as a Hugging Face folder or as plain safetensors, one tensor at a time.

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "checkpoint/safetensors.h"
#include "companions.h"
#include "families.h"
#include "new_folder.h"
#include "translate/positions.h"
#include "translate/stored.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/config/resolve.h"
#include "vitpar/huggingface/convert.h"

namespace vitpar::huggingface {
namespace {

constexpr int64_t kShardBytes = 5'000'000'000;

void write_shards(const std::filesystem::path& folder,
                  const std::vector<checkpoint::LazyTensor>& tensors) {
  std::vector<std::vector<checkpoint::LazyTensor>> shards(1);
  int64_t total = 0;
  for (int64_t bytes = 0; const checkpoint::LazyTensor& tensor : tensors) {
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
    checkpoint::write_safetensors(folder / name, shards[i]);
    for (const checkpoint::LazyTensor& tensor : shards[i]) {
      index["weight_map"][tensor.name] = name;
    }
  }
  if (shards.size() > 1) {
    io::write_file(folder / "model.safetensors.index.json", json_text(index));
  }
}

bool is_fixed_table(const std::string& name, const config::Settings& settings) {
  return name.ends_with("positions.weight") && train::has_fixed_positions(settings);
}

bool is_absent_scale(const std::string& name, const config::Settings& settings) {
  return name.ends_with("_scale.weight") && !settings.layer_scale;
}

// Returns the settings with the image size for which the checkpoint has positions.
config::Settings with_size_of_table(const checkpoint::Checkpoint& checkpoint,
                                    config::Settings settings) {
  const auto sides = train::stored_grid(checkpoint, settings).sides;
  settings.img_h = sides.front() * settings.patch_dim.front();
  settings.img_w = sides.back() * settings.patch_dim.back();
  return settings;
}

// transformers has no place for a regression's standardisation, so the head's weight and bias are
// changed to predict in the data's units.
at::Tensor in_data_units(const std::string& name, const at::Tensor& weight,
                         const config::Settings& settings) {
  if (settings.task != "regress" || !name.starts_with("head.")) {
    return weight;
  }
  const auto per_row = [&](const std::vector<double>& values, double absent) {
    require(values.size() <= 1 || std::ssize(values) == weight.size(0), "the checkpoint has ",
            values.size(), " means or deviations for ", weight.size(0), " targets");
    return at::tensor(values.empty() ? std::vector{absent} : values, at::kDouble);
  };
  const auto deviations = per_row(settings.target_std, 1);
  return name == "head.bias" ? weight * deviations + per_row(settings.target_mean, 0)
                             : weight * deviations.unsqueeze(1);
}

// Biases and layer scales may be absent, and fixed positions are not stored.
void require_stored(const checkpoint::Checkpoint& checkpoint, const Mapping& mapping,
                    const config::Settings& settings) {
  for (size_t i = 0; i < mapping.ours.size(); ++i) {
    const std::string& name = mapping.ours[i];
    const auto found = checkpoint.tensors().find(name);
    const bool is_made = name.ends_with(".bias") || is_fixed_table(name, settings) ||
                         is_absent_scale(name, settings);
    require(found == checkpoint.tensors().end() ? is_made
                                                : found->second.shape == mapping.our_shapes[i],
            "the settings of ", checkpoint.path().string(), " mean a ", name, " of shape ",
            at::IntArrayRef(mapping.our_shapes[i]), ", which it does not have");
  }
}

at::Tensor their_tensor(const checkpoint::Checkpoint& checkpoint, const Mapping& mapping,
                        const config::Settings& settings, at::ScalarType type) {
  auto theirs = at::zeros(mapping.their_shape, type);
  const Tensors views = our_views(mapping, theirs, settings);
  for (size_t i = 0; i < views.size(); ++i) {
    const std::string& name = mapping.ours[i];
    const auto& shape = mapping.our_shapes[i];
    if (is_fixed_table(name, settings)) {
      views[i].copy_(train::fixed_positions(settings, shape[0], shape[1], type));
    } else if (is_absent_scale(name, settings)) {
      views[i].fill_(1);
    } else if (!name.ends_with(".bias") || checkpoint.tensors().contains(name)) {  // else zeros
      views[i].copy_(in_data_units(name, checkpoint.read(name), settings).view(views[i].sizes()));
    }
  }
  return theirs;
}

// The narrowest type that holds all of these weights, but never fp64.
at::ScalarType exported_type(const checkpoint::Checkpoint& checkpoint,
                             const std::vector<std::string>& names, at::ScalarType otherwise) {
  std::optional<at::ScalarType> widest;
  for (const std::string& name : names) {
    if (const auto found = checkpoint.tensors().find(name); found != checkpoint.tensors().end()) {
      widest = c10::promoteTypes(widest.value_or(found->second.type), found->second.type);
    }
  }
  return widest == at::kDouble ? at::kFloat : widest.value_or(otherwise);
}

// transformers computes in the dtype that the config names. The imported model's dtype is kept
// until a run has trained the weights.
void name_exported_type(const Info& info, at::ScalarType type, nlohmann::json& config) {
  auto& named = config["dtype"];
  named = named.is_null() ? config.value("torch_dtype", nlohmann::json()) : named;
  if (named.is_null() || info.optimizer) {
    named = type == at::kHalf ? "float16" : type == at::kBFloat16 ? "bfloat16" : "float32";
  }
  config.erase("torch_dtype");
}

nlohmann::json source_config_of(const Info& info) {
  const auto found = info.companions.find("config.json");
  auto config = found == info.companions.end()
                    ? nlohmann::json::object()
                    : io::parse_json("the source's config.json", found->second);
  require(config.is_object(), "the source's config.json is not a JSON object");
  return config;
}

// All of an export but its weights.
struct ExportedFiles {
  ExportedFiles(const Info& info, const config::Settings& settings, const Family& chosen)
      : family(&chosen),
        config(config_from(chosen, settings, source_config_of(info))),
        files(info.companions) {
    notes = (chosen.program == config::Program::gpt ? export_tokenizer : export_image_settings)(
        info, settings, config, files);
  }

  const Family* family;
  nlohmann::json config;
  Companions files;
  std::string notes;
};

ExportedFiles files_in_best_family(const Info& info, const config::Settings& settings) {
  const auto config = source_config_of(info);
  const Family* source = config.empty() ? nullptr : &family_of(config);
  ExportedFiles best(info, settings, family_for(settings, source));
  // In a folder of this type, transformers puts Qwen's stages around any vocabulary.
  if (best.family->model_type == "qwen2" && !reads_back_tokenizer(info, best.config, best.files)) {
    best = ExportedFiles(info, settings, family_for(settings, source, best.family));
    best.notes += "; as Qwen 2, transformers would tokenize by Qwen's rules and not the model's";
  }
  return best;
}

}  // namespace

std::string export_model(const std::filesystem::path& input, const std::filesystem::path& output) {
  const checkpoint::Checkpoint checkpoint(input);
  const Info& info = checkpoint.info();
  require(info.settings.contains("num-layers"), checkpoint.path().string(),
          " does not describe its model; --to safetensors takes any");
  const auto stored = train::built_in_settings(info);
  auto settings = config::pinned(stored, config::derive(stored, 1));
  ExportedFiles exported = files_in_best_family(info, settings);
  const Family& family = *exported.family;
  if (family.takes_any_size) {
    settings = with_size_of_table(checkpoint, settings);
    exported.config = config_from(family, settings, exported.config);
  }

  const auto mappings = mappings_of(family, settings);
  std::vector<std::string> weights;
  for (const Mapping& mapping : mappings) {
    require_stored(checkpoint, mapping, settings);
    weights.insert(weights.end(), mapping.ours.begin(), mapping.ours.end());
  }
  const auto widest = exported_type(checkpoint, weights, at::kFloat);
  name_exported_type(info, widest, exported.config);
  std::vector<checkpoint::LazyTensor> tensors;
  for (const Mapping& mapping : mappings) {
    const auto type = exported_type(checkpoint, mapping.ours, widest);
    tensors.push_back({mapping.theirs, mapping.their_shape, type,
                       [&, type] { return their_tensor(checkpoint, mapping, settings, type); }});
  }

  exported.files["config.json"] = json_text(exported.config);
  write_new_folder(output, [&](const std::filesystem::path& draft) {
    for (const auto& [name, bytes] : exported.files) {
      io::write_file(draft / name, bytes);
    }
    write_shards(draft, tensors);
  });
  std::string report = fmt::format("exported {} as {} to {}{}", checkpoint.path().string(),
                                   family.name, output.string(), exported.notes);
  if (const auto lost = recipe_left_out(family, settings); !lost.empty()) {
    report += fmt::format("; its config has no place for {}, which matters only to more training",
                          fmt::join(lost, " and "));
  }
  return report;
}

std::string export_weights(const std::filesystem::path& input,
                           const std::filesystem::path& output) {
  const checkpoint::Checkpoint checkpoint(input);
  std::vector<checkpoint::LazyTensor> tensors;
  for (const auto& [name, entry] : checkpoint.tensors()) {
    if (!checkpoint::is_state_name(name)) {
      tensors.push_back(
          {name, entry.shape, entry.type, [&, key = name] { return checkpoint.read(key); }});
    }
  }
  write_new_folder(output, [&](const std::filesystem::path& draft) {
    checkpoint::write_safetensors(draft / "weights.safetensors", tensors);
  });
  return fmt::format("wrote {}", (output / "weights.safetensors").string());
}

}  // namespace vitpar::huggingface
