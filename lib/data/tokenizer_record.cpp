// PREFIX.tokenizer records which tokenizer wrote PREFIX.idx and PREFIX.bin. It holds a line of
// JSON, and then the tokenizer's own file.

#include <fmt/format.h>

#include <fstream>

#include "io/files.h"
#include "io/json_fields.h"
#include "tokenizers.h"

namespace vitpar::data {
namespace {

// The size and a checksum of the whole of a small file, or of blocks spread over a large one.
// Another tokenizer would change nearly every block. Timestamps would not survive a copy.
nlohmann::json token_file_signature(const std::string& path) {
  constexpr int64_t kBlocks = 64;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const int64_t size = file.tellg();
  std::string block(size_t{1} << 16, '\0');
  const int64_t stride = std::max(std::ssize(block), size / kBlocks);
  uint32_t sum = 0;
  for (int64_t at = 0; at < size && file; at += stride) {
    file.seekg(at).read(block.data(), std::ssize(block));
    sum = io::checksum(std::string_view(block).substr(0, file.gcount()), sum);
  }
  return {{"bytes", size}, {"crc32", sum}};
}

struct TokenizerRecord {
  std::string path, type, file;
  std::optional<int64_t> eod;
};

std::optional<TokenizerRecord> read_tokenizer_record(const std::string& prefix) {
  const std::string path = prefix + ".tokenizer";
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    return std::nullopt;
  }
  const std::string bytes = io::read_file(path);
  const size_t end = std::min(bytes.find('\n'), bytes.size());
  try {
    const auto head = io::parse_json("its first line", std::string_view(bytes).substr(0, end));
    if (io::json_field<nlohmann::json>(head, "idx") != token_file_signature(prefix + ".idx") ||
        io::json_field<nlohmann::json>(head, "bin") != token_file_signature(prefix + ".bin")) {
      return std::nullopt;
    }
    TokenizerRecord record{path, io::json_field<std::string>(head, "type"),
                           bytes.substr(std::min(end + 1, bytes.size()))};
    require(io::json_member(head, "crc32") == io::checksum(record.file),
            "it does not match its checksum");
    if (const auto eod = io::json_field<int64_t>(head, "eod", -1); eod >= 0) {
      record.eod = eod;
    }
    return record;
  } catch (const InputError& cause) {
    throw InputError(
        fmt::format("{} is damaged: {}; delete it, and give --tokenizer-type", path, cause.what()));
  }
}

// The record's JSON line, or null. It may describe token files that have been replaced since.
nlohmann::json unchecked_head(const std::string& prefix) {
  std::string line;
  std::getline(std::ifstream(prefix + ".tokenizer"), line);
  auto head = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
  return head.is_object() ? std::move(head) : nlohmann::json();
}

}  // namespace

void record_tokenizer(const std::string& prefix, const Tokenizer& tokenizer,
                      std::optional<int64_t> eod) {
  nlohmann::json head{{"type", tokenizer.info().type},
                      {"crc32", io::checksum(tokenizer.info().file)},
                      {"idx", token_file_signature(prefix + ".idx")},
                      {"bin", token_file_signature(prefix + ".bin")}};
  if (eod) {
    head["eod"] = *eod;
  }
  io::write_file(prefix + ".tokenizer", head.dump() + "\n" + tokenizer.info().file);
}

std::shared_ptr<const Tokenizer> recorded_tokenizer(
    const std::string& prefix, const std::shared_ptr<const Tokenizer>& expected) {
  if (const auto head = unchecked_head(prefix);
      expected && io::json_member(head, "type") == expected->info().type &&
      io::json_member(head, "crc32") == io::checksum(expected->info().file)) {
    return expected;
  }
  auto record = read_tokenizer_record(prefix);
  return record ? reopen_tokenizer(record->type, record->path, std::move(record->file)) : nullptr;
}

std::set<int64_t> recorded_eods(const std::vector<std::string>& prefixes) {
  std::set<int64_t> ids;
  for (const std::string& prefix : prefixes) {
    const auto head = unchecked_head(prefix);
    const auto& id = io::json_member(head, "eod");
    if (id.is_number_integer() && !ids.contains(id.get<int64_t>())) {
      if (const auto record = read_tokenizer_record(prefix); record && record->eod) {
        ids.insert(*record->eod);
      }
    }
  }
  return ids;
}

}  // namespace vitpar::data
