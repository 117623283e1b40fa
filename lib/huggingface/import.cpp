// Imports a Hugging Face folder as a checkpoint, by the rules of transformers' own loader.

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <cstdio>

#include "checkpoint/manifest.h"
#include "companions.h"
#include "families.h"
#include "new_folder.h"
#include "vitpar/huggingface/convert.h"
#include "weight_files.h"

namespace vitpar::huggingface {
namespace {

// vitpar chooses among `configuration_files` as this version of transformers does.
constexpr std::array kTransformersVersion{5, 27, 1};

using TensorsByName = std::map<std::string, LazyTensor>;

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
  if (const auto problem = value("problem_type"); family.program == config::Program::vit &&
                                                  !problem.is_null() &&
                                                  problem != "single_label_classification") {
    notes +=
        fmt::format("; problem_type is {}, but vitpar trains and scores one class for each image",
                    io::json_excerpt(problem));
  }
  if (!value("auto_map").empty()) {
    notes += "; the code that auto_map names is passed over, as without trust_remote_code";
  }
  return notes;
}

// Compares in fp32, a part at a time, since an embedding may take gigabytes.
bool have_equal_values(const LazyTensor& one, const LazyTensor& other) {
  constexpr int64_t kPart = 1 << 20;
  return one.shape == other.shape &&
         std::ranges::equal(one.make().flatten().split(kPart), other.make().flatten().split(kPart),
                            [](const at::Tensor& left, const at::Tensor& right) {
                              return left.to(at::kFloat).equal(right.to(at::kFloat));
                            });
}

// A folder's weights, matched to those of the model that its config describes.
class ImportedWeights {
 public:
  // The stored tensors decide whether the head is tied, and how many classes it has.
  ImportedWeights(const Family& family, const nlohmann::json& config, config::Settings& settings,
                  const TensorsByName& stored)
      : family_(family), config_(config), settings_(settings) {
    take_known_names(stored);
    if (family.program == config::Program::gpt) {
      settle_language_head();
    } else {
      settle_classifier();
    }
    for (const Mapping& mapping : mappings_of(family, settings)) {
      add_pieces(mapping, source_of(mapping));
    }
  }

  const std::vector<checkpoint::LazyPiece>& pieces() const { return pieces_; }

  std::string notes() const {
    std::string notes = notes_;
    if (!supplied_.empty()) {
      notes += fmt::format(
          "; it has no {}, so those start as zeros, or ones for a norm's weight, and are trained",
          first_few_names(supplied_));
    }
    auto unused = unused_;
    for (const auto& [name, tensor] : known_) {
      unused.push_back(tensor.name);
    }
    if (!unused.empty()) {
      notes += fmt::format("; {} has no use for {}, so an export will lack that too",
                           family_.architecture, first_few_names(unused));
    }
    return notes;
  }

 private:
  static bool is_buffer(const std::string& name) {
    return name.ends_with(".attn.bias") || name.ends_with(".attention.bias") ||
           name.ends_with("masked_bias") || name.ends_with("inv_freq") ||
           name.ends_with("position_ids") || name.ends_with("decoder.version");
  }

  // A stored name may be the older or the newer one, and may lack the prefix or have it twice.
  void take_known_names(const TensorsByName& stored) {
    config::Settings with_head = settings_;
    with_head.untie_embeddings_and_output_weights = true;
    std::map<std::string, std::string> meanings;
    for (const Mapping& mapping : mappings_of(family_, with_head)) {
      for (const std::string& name : {mapping.theirs, mapping.newer}) {
        if (!name.empty()) {
          meanings[name] = meanings[family_.prefix + name] = mapping.theirs;
        }
        if (name.starts_with(family_.prefix)) {
          meanings[name.substr(family_.prefix.size())] = mapping.theirs;
        }
      }
    }
    for (const auto& [name, tensor] : stored) {
      const auto meaning = meanings.find(name);
      const bool is_new =
          meaning != meanings.end() && known_.emplace(meaning->second, tensor).second;
      if (!is_new && !is_buffer(name)) {
        unused_.push_back(name);
      }
    }
  }

  void settle_language_head() {
    const std::string embedding_name = family_.prefix + family_.modules[0].theirs + ".weight";
    const auto embedding = known_.find(embedding_name);
    const auto head = known_.find(family_.head + ".weight");
    if (settings_.untie_embeddings_and_output_weights || head == known_.end()) {
      return;
    }
    if (embedding == known_.end()) {
      known_[embedding_name] = head->second;
    } else if (!have_equal_values(head->second, embedding->second)) {
      settings_.untie_embeddings_and_output_weights = true;
      notes_ +=
          "; its config ties the head to the embedding, but the stored head differs and is "
          "kept, as in transformers";
      return;
    }
    known_.erase(head);
  }

  void settle_classifier() {
    const auto head = known_.find(family_.head + ".weight");
    if (head == known_.end()) {
      notes_ += "; it has no classifier, so fine-tuning starts a new one";
      return;
    }
    const auto& shape = head->second.shape;
    require(shape.size() == 2 && shape[0] > 0 && shape[0] <= INT32_MAX, head->second.name,
            " has the shape ", at::IntArrayRef(shape), ", and must have a row for each class");
    settings_.num_classes = shape[0];
  }

  bool is_omitted(const Mapping& mapping) const {
    return std::ranges::any_of(family_.omission.endings, [&](const std::string& ending) {
      return mapping.ours[0].ends_with(ending) &&
             config_.value(family_.omission.key, nlohmann::json()) == false;
    });
  }

  // A base model, or a model for another task, never had the head. Otherwise its lack is an error.
  bool was_saved_without_head() const {
    const auto classes = config_.value("architectures", nlohmann::json());
    return classes.is_array() && !classes.empty() &&
           std::ranges::none_of(all_families(), [&](const Family& family) {
             return classes[0] == family.architecture;
           });
  }

  LazyTensor source_of(const Mapping& mapping) {
    const bool omitted = is_omitted(mapping);
    if (!omitted && known_.contains(mapping.theirs)) {
      return known_.extract(mapping.theirs).mapped();
    }
    const auto& shape = mapping.their_shape;
    if (const bool is_bias = mapping.theirs.ends_with(".bias"); is_bias || omitted) {
      supplied_.push_back(mapping.theirs);
      return {mapping.theirs, shape, at::kFloat,
              [=] { return at::full(shape, is_bias ? 0 : 1, at::kFloat); }};
    }
    require(mapping.ours[0] == "head.weight" && was_saved_without_head(), "it has no tensor ",
            mapping.theirs);
    notes_ += fmt::format(
        "; it has no {}, so the head is drawn at random, as in transformers, and must be trained",
        mapping.theirs);
    return {mapping.theirs, shape, at::kFloat, [shape, deviation = settings_.init_method_std] {
              return at::empty(shape).normal_(0, deviation, at::detail::createCPUGenerator());
            }};
  }

  void add_pieces(const Mapping& mapping, const LazyTensor& source) {
    require(source.shape == mapping.their_shape && c10::isFloatingType(source.type), source.name,
            " is ", source.type, at::IntArrayRef(source.shape),
            ", where config.json means floats of shape ", at::IntArrayRef(mapping.their_shape));
    const auto type = c10::isFloat8Type(source.type) ? at::kBFloat16 : source.type;
    for (size_t i = 0; i < mapping.ours.size(); ++i) {
      const auto& shape = mapping.our_shapes[i];
      const auto make = [mapping, source, i, &settings = settings_] {
        return our_views(mapping, source.make(), settings)[i];
      };
      pieces_.push_back(
          {{mapping.ours[i], shape, type, make}, shape, std::vector<int64_t>(shape.size())});
    }
  }

  const Family& family_;
  const nlohmann::json& config_;
  config::Settings& settings_;
  TensorsByName known_;  // by the names of the mappings, until they are used
  std::vector<std::string> unused_, supplied_;
  std::vector<checkpoint::LazyPiece> pieces_;
  std::string notes_;
};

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
    const ImportedWeights weights(family, config, settings, list_folder_weights(input, config));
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
