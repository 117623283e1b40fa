#include <ATen/ATen.h>

#include <set>

#include "companions.h"
#include "families.h"
#include "manifest.h"
#include "new_folder.h"
#include "vitpar/checkpoint/convert.h"

namespace vitpar::checkpoint {
namespace {

std::map<std::string, LazyTensor> list_their_tensors(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files{"model.safetensors"};
  if (const auto index = folder / "model.safetensors.index.json"; exists(index)) {
    files.clear();
    const auto map = read_json(index).at("weight_map");
    for (const auto& file : map) {
      files.insert(std::filesystem::path(file.get<std::string>()).filename());
    }
  } else {
    require(
        exists(folder / "model.safetensors"),
        "it has no model.safetensors; transformers' save_pretrained writes one from older formats");
  }
  std::map<std::string, LazyTensor> tensors;
  for (const auto& file : files) {
    for (LazyTensor& tensor : list_safetensors(folder / file)) {
      tensors[tensor.name] = tensor;
    }
  }
  return tensors;
}

// Buffers that follow from the configuration, and heads for other tasks.
bool is_dispensable(const std::string& name, const Family& family) {
  return name.ends_with("attn.bias") || name.ends_with("attention.bias") ||
         name.ends_with("masked_bias") || name.ends_with("inv_freq") ||
         name.find("pooler.") != std::string::npos || name == family.head + ".weight";
}

std::vector<LazyPiece> our_pieces(const Family& family, const config::Settings& settings,
                                  std::map<std::string, LazyTensor> theirs) {
  std::vector<LazyPiece> pieces;
  for (const Mapping& mapping : mappings_of(family, settings)) {
    auto found = theirs.extract(mapping.theirs);
    if (!found && mapping.theirs.starts_with(family.prefix)) {
      found = theirs.extract(mapping.theirs.substr(family.prefix.size()));
    }
    require(!found.empty(), "it has no tensor ", mapping.theirs);
    const LazyTensor& source = found.mapped();
    require(source.shape == mapping.their_shape && c10::isFloatingType(source.type), source.name,
            " is ", source.type, at::IntArrayRef(source.shape),
            ", where config.json means floats of shape ", at::IntArrayRef(mapping.their_shape));
    for (size_t i = 0; i < mapping.ours.size(); ++i) {
      const auto& shape = mapping.our_shapes[i];
      const auto make = [=, &settings] { return our_views(mapping, source.make(), settings)[i]; };
      pieces.push_back(
          {{mapping.ours[i], shape, source.type, make}, shape, std::vector<int64_t>(shape.size())});
    }
  }
  for (const auto& [name, tensor] : theirs) {
    require(is_dispensable(name, family), "its tensor ", name, " has no place in vitpar's ",
            family.name);
  }
  return pieces;
}

}  // namespace

std::string import_model(const std::filesystem::path& input, const std::filesystem::path& output) {
  const auto config = read_json(input / "config.json");
  config::Settings settings;
  Info info;
  std::vector<LazyPiece> pieces;
  std::string report;
  try {
    const std::string type = config.value("model_type", "unnamed");
    const auto family = std::ranges::find(all_families(), type, &Family::model_type);
    require(family != all_families().end(), "its model_type is ", type,
            ", and those supported are gpt2, opt, gpt_neox, llama and vit");
    settings = settings_from(*family, config);
    const auto theirs = list_their_tensors(input);
    report = concat("imported ", family->name, " into ", output.string());
    if (family->program == config::Program::gpt) {
      report += import_tokenizer(input, config, settings, info);
    } else {
      if (const auto head = theirs.find(family->head + ".bias"); head != theirs.end()) {
        settings.num_classes = head->second.shape.at(0);
      }
      report += import_image_settings(input, config, settings, info);
    }
    pieces = our_pieces(*family, settings, theirs);
  } catch (const std::exception& cause) {
    throw InputError(concat("cannot import ", input.string(), ": ", cause.what()));
  }
  info.program = settings.program;
  info.settings = config::values_of(settings);
  write_new_folder(output, [&](const std::filesystem::path& draft) {
    const auto folder = draft / folder_name(0);
    create_directory(folder);
    write_manifest(folder, info, std::vector<nlohmann::json>(1, write_pieces(folder, 0, pieces)));
  });
  return report;
}

}  // namespace vitpar::checkpoint
