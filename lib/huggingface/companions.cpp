// Chooses which companion files to keep, within size limits, and writes JSON as Python does.

#include "companions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <span>

#include "io/json_fields.h"

namespace vitpar::huggingface {
namespace {

constexpr uintmax_t kLargestJsonObject = 32 << 20;

// Every checkpoint of a fine-tuned run holds the companions again.
constexpr uintmax_t kLargestReadCompanion = 64 << 20;
constexpr uintmax_t kLargestOtherCompanion = 1 << 20;
constexpr uintmax_t kMostCompanionBytes = 128 << 20;

// The JSON library would write null for NaN and Infinity. Each is written as a string between two
// of these markers, and the markers and quotes are then removed.
constexpr std::string_view kBareWordMark = "\uFDD1\uFDEE";

void mark_numbers_not_finite(nlohmann::json& value) {
  if (value.is_structured()) {
    std::ranges::for_each(value, mark_numbers_not_finite);
  } else if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const char* word = value > 0 ? "Infinity" : value < 0 ? "-Infinity" : "NaN";
    value = fmt::format("{}{}{}", kBareWordMark, word, kBareWordMark);
  }
}

std::string dump_as_python(nlohmann::json value) {
  mark_numbers_not_finite(value);
  const std::string marked = io::dump_json(value, 2);
  std::string text;
  size_t from = 0;
  for (size_t at = 0; (at = marked.find(kBareWordMark, from)) != std::string::npos;) {
    const bool opens = marked[at - 1] == '"' && at > from;
    text.append(marked, from, at - from - (opens ? 1 : 0));
    from = at + kBareWordMark.size() + (opens ? 0 : 1);
  }
  return text.append(marked, from);
}

bool starts_with_any_of(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

bool ends_with_any_of(std::string_view name, std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(ends, [&](auto end) { return name.ends_with(end); });
}

// Weights, code and the logs of the source model's training are not companions.
bool is_companion_name(const std::string& name) {
  if (starts_with_any_of(name, {"config.", "adapter_", "trainer_state."}) ||
      ends_with_any_of(name, {".index.json", "_results.json"})) {
    return false;
  }
  return ends_with_any_of(name, {".json", ".txt", ".model", ".tiktoken", ".jinja", ".md"}) ||
         starts_with_any_of(name, {"LICENSE", "LICENCE", "NOTICE", "COPYING", "README"}) ||
         name == "additional_chat_templates";
}

bool is_read_by_transformers(const std::filesystem::path& path) {
  const std::string name = path.filename();
  return starts_with_any_of(name, {"tokenizer", "vocab.", "merges.", "added_tokens.",
                                   "special_tokens_map.", "chat_template."}) ||
         ends_with_any_of(name, {"_config.json", ".model"});
}

}  // namespace

nlohmann::json read_json_object(const std::filesystem::path& path) {
  std::error_code unreadable;  // ignored, since reading the file reports the cause
  const uintmax_t size = file_size(path, unreadable);
  require(unreadable || size <= kLargestJsonObject, path.string(), " has ", size,
          " bytes, and such a file may have ", kLargestJsonObject);
  auto json = io::parse_json(path, io::read_file(path));
  require(json.is_object(), path.string(), " must hold a JSON object");
  return json;
}

std::string json_text(const nlohmann::json& json) { return dump_as_python(json) + "\n"; }

std::string first_few_names(const std::vector<std::string>& names) {
  const size_t listed = std::min<size_t>(names.size(), 3);
  std::vector<std::string> few;
  for (const std::string& name : std::span(names).first(listed)) {
    few.push_back(data::printable(name.substr(0, 120)));
  }
  return fmt::format(
      "{}{}", fmt::join(few, ", "),
      listed < names.size() ? fmt::format(" and {} more", names.size() - listed) : "");
}

std::string import_companions(const std::filesystem::path& folder, Companions& files) {
  auto paths = io::list_folder(folder);
  std::erase_if(paths, [](const auto& path) { return !is_companion_name(path.filename()); });
  std::ranges::stable_partition(paths, is_read_by_transformers);
  std::vector<std::string> left;
  uintmax_t room = kMostCompanionBytes;
  for (const auto& path : paths) {
    const std::string name = path.filename();
    std::error_code not_a_file;
    const uintmax_t size = file_size(path, not_a_file);
    const uintmax_t largest =
        is_read_by_transformers(path) ? kLargestReadCompanion : kLargestOtherCompanion;
    // The manifest holds the name as UTF-8.
    if (not_a_file || size > std::min(largest, room) || data::printable(name) != name) {
      left.push_back(name);
    } else {
      files[name] = io::read_file(path);
      room -= size;
    }
  }
  return left.empty()
             ? ""
             : fmt::format("; an export will lack {}, since only small, plain files are kept",
                           first_few_names(left));
}

}  // namespace vitpar::huggingface
