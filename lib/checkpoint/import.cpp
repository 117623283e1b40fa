#include <ATen/ATen.h>

#include <set>

#include "families.h"
#include "manifest.h"
#include "new_folder.h"
#include "vitpar/checkpoint/convert.h"

namespace vitpar::checkpoint {
namespace {

nlohmann::json read_json(const std::filesystem::path& path) {
  return data::parse_json(path, data::read_file(path));
}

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

// Returns what the user should know.
std::string import_tokenizer(const std::filesystem::path& folder, Info& info) {
  const std::vector<std::pair<data::TokenizerOptions, std::string>> candidates{
      {{"GPTSentencePieceTokenizer"}, "tokenizer.model"},
      {{"GPTSentencePieceTokenizer"}, "spiece.model"},
      {{"HFTokenizer"}, "tokenizer.json"},
      {{"GPT2BPETokenizer", folder / "vocab.json", folder / "merges.txt"}, "merges.txt"}};
  std::string problem = "it has no tokenizer";
  for (auto [options, name] : candidates) {
    try {
      if (options.model = folder / name; exists(folder / name)) {
        info.tokenizer = data::Tokenizer::open(options);
        return "";
      }
    } catch (const InputError& error) {
      problem = error.what();
    }
  }
  return concat("; ", problem, ", so train it on token files");
}

// Training has no use for these, but the model would stop in the wrong place without them.
nlohmann::json special_tokens_of(const std::filesystem::path& folder, const nlohmann::json& config,
                                 int64_t vocabulary) {
  auto kept = nlohmann::json::object();
  const auto is_token = [&](const auto& id) { return id.is_number_unsigned() && id < vocabulary; };
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    // One id, or a list.
    if (const auto ids = config.value(key, nlohmann::json());
        !ids.empty() && std::ranges::all_of(ids, is_token)) {
      kept["config"][key] = ids;
    }
  }
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const auto file = exists(folder / name) ? read_json(folder / name) : nlohmann::json();
    for (const char* key : {"bos_token", "eos_token", "pad_token", "unk_token", "chat_template"}) {
      if (file.contains(key) && !file[key].is_null()) {
        kept["tokenizer"][key] = file[key].contains("content") ? file[key]["content"] : file[key];
      }
    }
  }
  if (const auto path = folder / "generation_config.json"; exists(path)) {
    kept["generation"] = read_json(path);
  }
  if (const auto path = folder / "chat_template.jinja"; exists(path)) {
    kept["tokenizer"]["chat_template"] = data::read_file(path);
  }
  return kept;
}

void import_image_settings(const std::filesystem::path& folder, const nlohmann::json& config,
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
      report += import_tokenizer(input, info);
      info.special_tokens =
          special_tokens_of(input, config, settings.vocab_size.value_or(0)).dump();
    } else {
      if (const auto head = theirs.find(family->head + ".bias"); head != theirs.end()) {
        settings.num_classes = head->second.shape.at(0);
      }
      import_image_settings(input, config, settings, info);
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
