#include <ATen/ATen.h>
#include <fmt/format.h>

#include "companions.h"
#include "families.h"
#include "new_folder.h"
#include "safetensors.h"
#include "vitpar/checkpoint/checkpoint.h"
#include "vitpar/checkpoint/convert.h"
#include "vitpar/ops/positions.h"

namespace vitpar::checkpoint {
namespace {

constexpr int64_t kShardBytes = 5'000'000'000;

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
    data::write_file(folder / "model.safetensors.index.json", json_text(index));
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
    Companions files = info.companions;
    (family.program == config::Program::gpt ? export_tokenizer : export_image_settings)(
        info, settings, config, files);
    files["config.json"] = json_text(config);
    for (const auto& [name, bytes] : files) {
      data::write_file(draft / name, bytes);
    }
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
