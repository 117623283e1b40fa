#include "manifest.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include "../data/files.h"

namespace vitpar::optim {

NLOHMANN_JSON_SERIALIZE_ENUM(Decay, {{Decay::constant, "constant"},
                                     {Decay::linear, "linear"},
                                     {Decay::cosine, "cosine"},
                                     {Decay::inverse_square_root, "inverse-square-root"},
                                     {Decay::exponential, "exponential"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LrSchedule, lr, min_lr, decay, warmup, decay_end,
                                                initial_lr, neox_iteration)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, value, patience, clean_steps)

}  // namespace vitpar::optim

namespace vitpar::checkpoint {
namespace {

// The manifest's last member is the checksum of all the bytes before this.
constexpr std::string_view kChecksumKey = ",\n\"crc32\": ";

constexpr std::string_view kCompanionFolder = "source";

std::string with_checksum(std::string_view body) {
  return concat(body, kChecksumKey, checksum(body), "}\n");
}

nlohmann::json describe_info(const Info& info) {
  nlohmann::json json{{"format", kFormat},
                      {"program", info.program == config::Program::gpt ? "gpt" : "vit"},
                      {"run", info.run},
                      {"iteration", info.iteration},
                      {"consumed_samples", info.consumed_samples},
                      {"updated_samples", info.updated_samples},
                      {"planned_samples", info.planned_samples},
                      {"schedule", info.schedule},
                      {"settings", info.settings},
                      {"data_fingerprint", info.data_fingerprint},
                      {"class_names", info.class_names},
                      {"raw_values", info.raw_values},
                      {"bad_samples", info.bad_samples},
                      {"by_clock", info.by_clock},
                      {"working_folder", info.working_folder},
                      {"earlier_batches", info.earlier_batches}};
  if (!info.special_tokens.empty()) {
    json["special_tokens"] = info.special_tokens;
  }
  if (info.optimizer) {
    json["optimizer"]["steps"] = info.optimizer->steps;
    if (info.optimizer->loss_scale) {
      json["optimizer"]["loss_scale"] = *info.optimizer->loss_scale;
    }
  }
  return json;
}

std::string read_checked(const std::filesystem::path& path, const nlohmann::json& expected) {
  std::string bytes = data::read_file(path);
  require(expected == checksum(bytes), path.string(),
          " is damaged: it does not match its checksum");
  return bytes;
}

// A checkpoint that could not be loaded must not displace one that can.
void require_whole(const nlohmann::json& tensors) {
  for (const auto& [name, tensor] : tensors.items()) {
    int64_t elements = 0;
    for (const auto& piece : tensor.at("pieces")) {
      elements += c10::multiply_integers(piece.at("shape").get<std::vector<int64_t>>());
    }
    const int64_t expected = c10::multiply_integers(tensor.at("shape").get<std::vector<int64_t>>());
    require(elements == expected, "the ranks saved ", elements, " elements of ", name,
            ", which has ", expected, "; exactly one rank must save each");
  }
}

}  // namespace

uint32_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string folder_name(int64_t iteration) { return fmt::format("iter_{:07}", iteration); }

nlohmann::json write_pieces(const std::filesystem::path& folder, int rank,
                            const std::vector<LazyPiece>& pieces) {
  nlohmann::json part{{"files", nlohmann::json::object()}, {"tensors", nlohmann::json::object()}};
  if (pieces.empty()) {
    return part;
  }
  const std::string file = fmt::format("rank_{:05}.safetensors", rank);
  std::vector<LazyTensor> boxes;
  for (const auto& [box, shape, offset] : pieces) {
    boxes.push_back(box);
    boxes.back().name += box.shape == shape ? "" : fmt::format("@{}", fmt::join(offset, ","));
  }
  const auto header =
      write_safetensors(folder / file, boxes, [&](size_t i, int64_t start, std::string_view bytes) {
        std::vector<uint32_t> sums;
        for (size_t at = 0; at < bytes.size(); at += kBlockBytes) {
          sums.push_back(checksum(bytes.substr(at, kBlockBytes)));
        }
        auto& tensor = part["tensors"][pieces[i].box.name];
        tensor["shape"] = pieces[i].shape;
        tensor["dtype"] = type_name(boxes[i].type);
        tensor["pieces"].push_back({{"file", file},
                                    {"key", boxes[i].name},
                                    {"start", start},
                                    {"offset", pieces[i].offset},
                                    {"shape", boxes[i].shape},
                                    {"crc32", sums}});
      });
  part["files"][file] = {{"bytes", std::filesystem::file_size(folder / file)},
                         {"header_bytes", header.size()},
                         {"crc32", checksum(header)}};
  return part;
}

void write_manifest(const std::filesystem::path& folder, const Info& info,
                    const std::vector<nlohmann::json>& parts) {
  nlohmann::json manifest = describe_info(info);
  auto& files = manifest["files"] = nlohmann::json::object();
  auto& tensors = manifest["tensors"] = nlohmann::json::object();
  for (const auto& part : parts) {
    files.update(part.at("files"));
    for (const auto& [name, tensor] : part.at("tensors").items()) {
      if (auto& known = tensors[name]; known.is_null()) {
        known = tensor;
      } else {
        require(known["shape"] == tensor["shape"] && known["dtype"] == tensor["dtype"],
                "the ranks disagree on the shape or the type of ", name);
        known["pieces"].insert(known["pieces"].end(), tensor["pieces"].begin(),
                               tensor["pieces"].end());
      }
    }
  }
  require_whole(tensors);
  if (info.tokenizer) {
    const auto& tokenizer = info.tokenizer->info();
    manifest["tokenizer"]["type"] = tokenizer.type;
    if (!tokenizer.file.empty()) {
      const char* name = tokenizer.type == "HFTokenizer" ? "tokenizer.json" : "tokenizer.model";
      data::write_file(folder / name, tokenizer.file);
      manifest["tokenizer"].update({{"file", name}, {"crc32", checksum(tokenizer.file)}});
    }
  }
  for (const auto& [name, bytes] : info.companions) {
    create_directory(folder / kCompanionFolder);
    data::write_file(folder / kCompanionFolder / name, bytes);
    manifest["companions"][name] = checksum(bytes);
  }
  std::string body = manifest.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  body.pop_back();
  data::write_file(folder / kManifestName, with_checksum(body));
  data::sync_folder(folder);
}

nlohmann::json read_manifest(const std::filesystem::path& folder) {
  const std::string path = folder / kManifestName;
  const std::string text = data::read_file(path);
  require(text == with_checksum(std::string_view(text).substr(0, text.rfind(kChecksumKey))), path,
          " is damaged: it does not match its checksum");
  auto manifest = data::parse_json(path, text);
  const int format = manifest.value("format", 0);
  require(format >= 1 && format <= kFormat, path, " has format ", format,
          ", and this vitpar reads formats up to ", kFormat, "; use a later version");
  return manifest;
}

Info read_info(const std::filesystem::path& folder, const nlohmann::json& manifest) {
  Info info{
      .run = manifest.value("run", ""),
      .iteration = manifest.at("iteration"),
      .consumed_samples = manifest.at("consumed_samples"),
      .updated_samples = manifest.at("updated_samples"),
      .planned_samples = manifest.at("planned_samples"),
      .schedule = manifest.at("schedule"),
      .program = manifest.at("program") == "gpt" ? config::Program::gpt : config::Program::vit,
      .settings = manifest.at("settings"),
      .data_fingerprint = manifest.at("data_fingerprint"),
      .class_names = manifest.at("class_names"),
      .special_tokens = manifest.value("special_tokens", ""),
      .raw_values = manifest.value("raw_values", false),
      .bad_samples = manifest.value("bad_samples", int64_t{0}),
      .by_clock = manifest.value("by_clock", false),
      .working_folder = manifest.value("working_folder", ""),
      .earlier_batches = manifest.value("earlier_batches", decltype(Info::earlier_batches)()),
      .format = manifest.at("format")};
  const auto companions = manifest.value("companions", nlohmann::json::object());
  for (const auto& [key, sum] : companions.items()) {
    const auto name = std::filesystem::path(key).filename();
    info.companions[name] = read_checked(folder / kCompanionFolder / name, sum);
  }
  if (const auto optimizer = manifest.find("optimizer"); optimizer != manifest.end()) {
    info.optimizer = {.steps = optimizer->at("steps")};
    if (optimizer->contains("loss_scale")) {
      info.optimizer->loss_scale = optimizer->at("loss_scale").get<optim::LossScaleState>();
    }
  }
  if (const auto tokenizer = manifest.find("tokenizer"); tokenizer != manifest.end()) {
    data::TokenizerOptions options{.type = tokenizer->at("type")};
    if (tokenizer->contains("file")) {
      options.model =
          folder / std::filesystem::path(tokenizer->at("file").get<std::string>()).filename();
      read_checked(options.model, tokenizer->at("crc32"));
    }
    info.tokenizer = data::Tokenizer::open(options);
    info.settings["tokenizer-type"] = {options.type};
    info.settings["tokenizer-model"] = {options.model};
  }
  return info;
}

}  // namespace vitpar::checkpoint
