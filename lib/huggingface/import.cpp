// Imports a Hugging Face folder as a checkpoint, by the rules of transformers' own loader.

#include <fmt/format.h>

#include <cstdio>

#include "checkpoint/manifest.h"
#include "companions.h"
#include "families.h"
#include "imported_weights.h"
#include "new_folder.h"
#include "vitpar/huggingface/convert.h"
#include "weight_files.h"

namespace vitpar::huggingface {
namespace {

// vitpar chooses among `configuration_files` as this version of transformers does.
constexpr std::array kTransformersVersion{5, 27, 1};

// config.json may redirect to one of several versioned files, such as config.4.0.0.json.
std::filesystem::path chosen_config_file(const std::filesystem::path& folder) {
  auto chosen = folder / "config.json";
  auto names = read_json_object(chosen).value("configuration_files", nlohmann::json::array());
  require(names.is_array() && std::ranges::all_of(names, &nlohmann::json::is_string),
          "configuration_files is ", io::json_excerpt(names), ", and must be a list of names");
  std::sort(names.begin(), names.end());
  for (const auto& entry : names) {
    const auto& name = entry.get_ref<const std::string&>();
    std::array<int, 3> version{};
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): six digits cannot overflow
    if (std::sscanf(name.c_str(), "config.%6d.%6d.%6d", &version[0], &version[1], &version[2]) <
        1) {
      continue;
    }
    if (version > kTransformersVersion) {
      break;
    }
    chosen = folder / std::filesystem::path(name).filename();
  }
  return chosen;
}

// Notes on keys that vitpar ignores. They change no logit, but a user may rely on them.
std::string notes_on_config(const Family& family, const nlohmann::json& config) {
  const auto value = [&](const char* key) { return config.value(key, nlohmann::json()); };
  std::string notes;
  if (family.model_type == "opt" && value("layerdrop") > 0) {
    notes += fmt::format("; layerdrop is {}, but vitpar trains every layer at every step",
                         io::json_excerpt(value("layerdrop")));
  }
  if (family.model_type == "dinov2" && value("drop_path_rate") > 0) {
    notes += fmt::format(
        "; drop_path_rate is {} in every block, but a run has only its own --drop-path-rate",
        io::json_excerpt(value("drop_path_rate")));
  }
  if (!family.decoder.empty() && value("mask_ratio") == 0) {
    notes += "; mask_ratio is 0, but --task mae must hide some patches, and takes its default";
  }
  if (!family.experts.empty() && value("router_jitter_noise") > 0) {
    notes += fmt::format("; router_jitter_noise is {}, but vitpar trains without that noise",
                         io::json_excerpt(value("router_jitter_noise")));
  }
  if (!value("auto_map").empty()) {
    notes += "; the code that auto_map names is passed over, as without trust_remote_code";
  }
  return notes;
}

// With PEFT installed, transformers applies an adapter that it finds, and so has another model.
void refuse_peft_adapter(const std::filesystem::path& folder) {
  for (const char* name :
       {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}) {
    require(!exists(folder / name), "it has a PEFT adapter (", name,
            "), which vitpar cannot apply. Save the result of PEFT's merge_and_unload() and import "
            "that, or move the adapter's files away to import the model without it");
  }
}

}  // namespace

std::string import_model(const std::filesystem::path& input, const std::filesystem::path& output) {
  config::Settings settings;
  Info info;
  std::vector<checkpoint::LazyPiece> pieces;
  std::string report;
  const std::string failure = fmt::format("cannot import {}: ", input.string());
  try {
    require(is_directory(input),
            "it is not a folder; give the one that holds config.json, after "
            "`hf download` if the model is on the hub");
    refuse_peft_adapter(input);
    const auto config_file = chosen_config_file(input);
    const auto config = read_json_object(config_file);
    const Family& family = family_of(config);
    settings = settings_from(family, config);
    const ImportedWeights weights(
        family, config, settings,
        with_experts_apart(list_folder_weights(input, config), settings.num_experts));
    pieces = weights.pieces();
    report = fmt::format("imported {} into {}{}{}", family.name, output.string(), weights.notes(),
                         notes_on_config(family, config));
    report += import_companions(input, info.companions);
    info.companions["config.json"] = io::read_file(config_file);
    report += (family.program == config::Program::gpt ? import_tokenizer : import_image_settings)(
        input, config, settings, info);
  } catch (const nlohmann::json::exception& cause) {
    const std::string_view message = cause.what();
    throw InputError(fmt::format("{}its tokenizer's or processor's files have a wrong value:{}",
                                 failure, message.substr(message.find(']') + 1)));
  } catch (const std::exception& cause) {
    throw InputError(failure + cause.what());
  }
  info.program = config::stored_name(settings);
  info.settings = config::values_of(settings);
  write_new_folder(output, [&](const std::filesystem::path& draft) {
    const auto folder = draft / checkpoint::folder_name(0);
    create_directory(folder);
    checkpoint::write_manifest(
        folder, info, std::vector<nlohmann::json>(1, checkpoint::write_pieces(folder, 0, pieces)));
  });
  return report;
}

}  // namespace vitpar::huggingface
