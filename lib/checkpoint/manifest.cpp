// Writes and reads manifest.json, which lists a checkpoint's counters, settings and tensors.

#include "manifest.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "io/files.h"
#include "io/json_fields.h"

namespace vitpar::optim {

NLOHMANN_JSON_SERIALIZE_ENUM(Decay, {{Decay::constant, "constant"},
                                     {Decay::linear, "linear"},
                                     {Decay::cosine, "cosine"},
                                     {Decay::inverse_square_root, "inverse-square-root"},
                                     {Decay::exponential, "exponential"},
                                     {Decay::wsd, "WSD"}})
NLOHMANN_JSON_SERIALIZE_ENUM(WsdDecay, {{WsdDecay::exponential, "exponential"},
                                        {WsdDecay::linear, "linear"},
                                        {WsdDecay::cosine, "cosine"},
                                        {WsdDecay::minus_sqrt, "minus_sqrt"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LrSchedule, lr, min_lr, decay, warmup, decay_end,
                                                initial_lr, neox_iteration, wsd_length, wsd_decay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, value, patience, clean_steps)

}  // namespace vitpar::optim

namespace vitpar::checkpoint {
namespace {

// The manifest's last member is the checksum of all the bytes before this.
constexpr std::string_view kChecksumKey = ",\n\"crc32\": ";

std::string with_checksum(std::string_view body) {
  return fmt::format("{}{}{}}}\n", body, kChecksumKey, io::checksum(body));
}

nlohmann::json describe_info(const Info& info) {
  nlohmann::json json{{"format", kFormat},
                      {"program", info.program},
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
                      {"data_changed_after", info.data_changed_after},
                      {"by_clock", info.by_clock},
                      {"working_folder", info.working_folder},
                      {"earlier_batches", info.earlier_batches}};
  if (!info.special_tokens.empty()) {
    json["special_tokens"] = info.special_tokens;
  }
  if (info.optimizer) {
    json["optimizer"] = {{"steps", info.optimizer->steps}, {"rule", info.optimizer->rule}};
    if (info.optimizer->averaged_steps > 0) {
      json["optimizer"]["averaged_steps"] = info.optimizer->averaged_steps;
    }
    if (info.optimizer->loss_scale) {
      json["optimizer"]["loss_scale"] = *info.optimizer->loss_scale;
    }
  }
  return json;
}

std::string read_checked(const std::filesystem::path& path, const nlohmann::json& expected) {
  std::string bytes = io::read_file(path);
  require(expected == io::checksum(bytes), path.string(),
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

// Export writes a companion under this name, so it must not lead out of a folder.
std::string checked_companion_name(const std::string& name) {
  const std::filesystem::path path(name);
  require(path.is_relative() && path.has_filename() && name.find('\0') == std::string::npos &&
              std::ranges::count(path, std::filesystem::path("..")) == 0,
          "it lists the companion ", io::json_excerpt(name), ", which is not a file's name");
  return name;
}

// Sums and products of counts must not overflow.
int64_t count_field(const nlohmann::json& object, std::string_view key,
                    std::optional<int64_t> otherwise = {}) {
  const auto count =
      otherwise ? io::json_field(object, key, *otherwise) : io::json_field<int64_t>(object, key);
  require(count >= 0 && count < int64_t{1} << 56, "its ", key, " cannot be ", count);
  return count;
}

void read_tokenizer(const std::filesystem::path& folder, const nlohmann::json& entry, Info& info) {
  const auto type = io::json_field<std::string>(entry, "type");
  std::string path = folder / kManifestName;
  std::string file;
  if (type == "HFTokenizer" || type == "GPTSentencePieceTokenizer") {
    path = folder / std::filesystem::path(io::json_field<std::string>(entry, "file")).filename();
    file = read_checked(path, io::json_member(entry, "crc32"));
  }
  info.settings["tokenizer-type"] = {type};
  info.settings["tokenizer-model"] = {file.empty() ? "" : path};
  info.tokenizer = {type, std::move(file), path};
}

Info info_of(const std::filesystem::path& folder, const nlohmann::json& manifest) {
  using io::json_field;
  Info info{.run = json_field<std::string>(manifest, "run", ""),
            .iteration = count_field(manifest, "iteration"),
            .consumed_samples = count_field(manifest, "consumed_samples"),
            .updated_samples = count_field(manifest, "updated_samples"),
            .planned_samples = count_field(manifest, "planned_samples"),
            .schedule = json_field<optim::LrSchedule>(manifest, "schedule"),
            .program = json_field<std::string>(manifest, "program"),
            .settings = json_field<decltype(Info::settings)>(manifest, "settings"),
            .data_fingerprint = json_field<std::string>(manifest, "data_fingerprint"),
            .class_names = json_field<std::vector<std::string>>(manifest, "class_names"),
            .special_tokens = json_field<std::string>(manifest, "special_tokens", ""),
            .raw_values = json_field(manifest, "raw_values", false),
            .bad_samples = json_field<std::set<int64_t>>(manifest, "bad_samples", {}),
            .data_changed_after = count_field(manifest, "data_changed_after", 0),
            .by_clock = json_field(manifest, "by_clock", false),
            .working_folder = json_field<std::string>(manifest, "working_folder", ""),
            .earlier_batches =
                json_field<decltype(Info::earlier_batches)>(manifest, "earlier_batches", {}),
            .format = json_field<int>(manifest, "format")};
  if (!info.special_tokens.empty()) {
    const auto kept = io::parse_json("its special_tokens", info.special_tokens);
    require(kept.is_object(), "its special_tokens is not an object");
    for (const char* key : {"config", "tokenizer", "generation"}) {
      require(!kept.contains(key) || kept[key].is_object(), "its special_tokens has a wrong ", key);
    }
  }
  for (const auto& [name, sum] : io::json_object(manifest, "companions").items()) {
    info.companions[name] =
        read_checked(folder / kCompanionFolder / checked_companion_name(name), sum);
  }
  if (const auto& optimizer = io::json_member(manifest, "optimizer"); !optimizer.is_null()) {
    info.optimizer = {.steps = count_field(optimizer, "steps"),
                      .rule = json_field<std::string>(optimizer, "rule", "adam"),
                      .averaged_steps = json_field(optimizer, "averaged_steps", 0.0)};
    const double averaged = info.optimizer->averaged_steps;
    require(averaged == 0 || (averaged >= 1 && averaged < 0x1p56), "its averaged_steps cannot be ",
            averaged);
    if (optimizer.contains("loss_scale")) {
      info.optimizer->loss_scale = json_field<optim::LossScaleState>(optimizer, "loss_scale");
    }
  }
  if (const auto& tokenizer = io::json_member(manifest, "tokenizer"); !tokenizer.is_null()) {
    read_tokenizer(folder, tokenizer, info);
  }
  return info;
}

}  // namespace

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
          sums.push_back(io::checksum(bytes.substr(at, kBlockBytes)));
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
                         {"crc32", io::checksum(header)}};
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
    const StoredTokenizer& tokenizer = *info.tokenizer;
    manifest["tokenizer"]["type"] = tokenizer.type;
    if (!tokenizer.file.empty()) {
      const char* name = tokenizer.type == "HFTokenizer" ? "tokenizer.json" : "tokenizer.model";
      io::write_file(folder / name, tokenizer.file);
      manifest["tokenizer"].update({{"file", name}, {"crc32", io::checksum(tokenizer.file)}});
    }
  }
  std::set<std::filesystem::path> companion_folders;
  for (const auto& [name, bytes] : info.companions) {
    const auto path = folder / kCompanionFolder / name;
    create_directories(path.parent_path());
    io::write_file(path, bytes);
    companion_folders.insert({path.parent_path(), folder / kCompanionFolder});
    manifest["companions"][name] = io::checksum(bytes);
  }
  std::ranges::for_each(companion_folders, io::sync_folder);
  std::string body = io::dump_json(manifest);
  body.pop_back();
  io::write_file(folder / kManifestName, with_checksum(body));
  io::sync_folder(folder);
}

nlohmann::json read_manifest(const std::filesystem::path& folder) {
  const std::string path = folder / kManifestName;
  const std::string text = io::read_file(path);
  require(text == with_checksum(std::string_view(text).substr(0, text.rfind(kChecksumKey))), path,
          " is damaged: it does not match its checksum");
  auto manifest = io::parse_json(path, text);
  io::reading_file(path, [&] {
    const auto format = io::json_field<int64_t>(manifest, "format");
    require(format >= 1 && format <= kFormat, "it has format ", format,
            ", and this vitpar reads formats up to ", kFormat, "; use a later version");
  });
  return manifest;
}

Info read_info(const std::filesystem::path& folder, const nlohmann::json& manifest) {
  return io::reading_file(folder / kManifestName, [&] { return info_of(folder, manifest); });
}

}  // namespace vitpar::checkpoint
