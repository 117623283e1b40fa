#pragma once

// Matches a Hugging Face folder's tensors to vitpar's weights, and lets them settle what the config
// leaves open.

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <ranges>

#include "checkpoint/manifest.h"
#include "companions.h"
#include "families.h"
#include "translate/positions.h"
#include "weight_files.h"

namespace vitpar::huggingface {

using TensorsByName = std::map<std::string, LazyTensor>;

// Compares in fp32, a part at a time, since an embedding may take gigabytes.
inline bool have_equal_values(const LazyTensor& one, const LazyTensor& other) {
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
    } else if (family.decoder.empty()) {
      settle_classifier();
    } else {
      settle_decoder();
    }
    for (const Mapping& whole : mappings_of(family, settings)) {
      for (const Mapping& mapping : as_stored(whole)) {
        add_pieces(mapping, source_of(mapping));
      }
    }
    if (!family.decoder.empty()) {
      recognise_sincos();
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

  // In saving a new ViTMAE, transformers 5 gives the decoder's blocks the encoder's older name.
  static std::string with_published_decoder(const std::string& name) {
    constexpr std::string_view kSaved = "decoder.decoder_encoder.layer.";
    return name.starts_with(kSaved) ? "decoder.decoder_layers." + name.substr(kSaved.size()) : name;
  }

  // A stored name may be the older or the newer one, and may lack the prefix or have it twice.
  void take_known_names(const TensorsByName& stored) {
    config::Settings with_head = settings_;
    with_head.untie_embeddings_and_output_weights = true;
    std::map<std::string, std::string> meanings;
    const auto add = [&](const std::string& name, const std::string& meaning) {
      meanings[name] = meanings[family_.prefix + name] = meaning;
      if (name.starts_with(family_.prefix)) {
        meanings[name.substr(family_.prefix.size())] = meaning;
      }
    };
    for (const Mapping& mapping : mappings_of(family_, with_head)) {
      add(mapping.theirs, mapping.theirs);
      for (const std::string& name : mapping.newer) {
        add(name, mapping.newer.size() > 1 ? name : mapping.theirs);
      }
    }
    for (const auto& [name, tensor] : stored) {
      const auto meaning = meanings.find(with_published_decoder(name));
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
    const auto problem = config_.value("problem_type", nlohmann::json());
    if (problem == "regression") {
      settings_.task = "regress";
      settings_.num_targets = shape[0];
      settings_.target_mean = {0};
      settings_.target_std = {1};
    } else {
      settings_.task = problem == "multi_label_classification" ? "multilabel" : "classify";
      settings_.num_classes = shape[0];
    }
  }

  void settle_decoder() {
    if (std::ranges::any_of(std::views::keys(known_),
                            [](const auto& name) { return name.starts_with("decoder."); })) {
      return;
    }
    auto values = config::values_of(settings_);
    std::erase_if(values, [](const auto& value) {
      return value.first == "task" || is_of_decoder(value.first);
    });
    settings_ = config::settings_from(config::blank_like(settings_), values);
    notes_ += "; it has no decoder, so fine-tuning starts a new head, or a new decoder";
  }

  // transformers does not train a ViTMAE's tables of positions. If they hold its usual sines,
  // vitpar computes those instead.
  void recognise_sincos() {
    constexpr double kRounding = 2e-6;  // of tables that were computed in fp32
    config::Settings fixed = settings_;
    fixed.position_embedding_type = "sincos";
    const auto is_table = [](const checkpoint::LazyPiece& piece) {
      return piece.box.name.ends_with("positions.weight");
    };
    const auto has_sines = [&](const checkpoint::LazyPiece& piece) {
      const auto& shape = piece.box.shape;
      return shape[1] % 4 == 0 &&
             piece.box.make()
                 .to(at::kDouble)
                 .allclose(train::fixed_positions(fixed, shape[0], shape[1], at::kDouble), 0,
                           kRounding);
    };
    if (std::ranges::all_of(pieces_ | std::views::filter(is_table), has_sines)) {
      settings_ = fixed;
      std::erase_if(pieces_, is_table);
    } else {
      notes_ += "; its positions are not the usual sines, so they are kept as learned ones";
    }
  }

  // A file of transformers 5 may hold the parts of a stacked tensor apart.
  std::vector<Mapping> as_stored(const Mapping& mapping) const {
    if (mapping.newer.size() < 2 || !known_.contains(mapping.newer[0])) {
      return {mapping};
    }
    std::vector<Mapping> parts;
    for (size_t i = 0; i < mapping.newer.size(); ++i) {
      const auto& shape = mapping.our_shapes[i];
      parts.push_back({{mapping.newer[i], {mapping.ours[i]}}, {shape}, shape});
    }
    return parts;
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

}  // namespace vitpar::huggingface
