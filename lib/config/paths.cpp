// Refuses paths that are probably mistakes, before saving creates folders with such names.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "io/files.h"
#include "schema.h"
#include "sources.h"

namespace vitpar::config {
namespace {

bool is_url(std::string_view word) {
  const std::string_view scheme = word.substr(0, word.find("://"));
  return !scheme.empty() && scheme.size() < word.size() &&
         std::ranges::all_of(
             scheme,
             [](unsigned char letter) {
               return std::isalnum(letter) != 0 || letter == '+' || letter == '-';
             });
}

// Whether the name has a character left by pasting, a missing quote or a syntax error.
bool has_stray_letter(std::string_view name) {
  constexpr std::array<std::string_view, 11> kAtEitherEnd{
      " ", "\"", "'", "`", "\u00A0", "\u200B", "\uFEFF", "\u2018", "\u2019", "\u201C", "\u201D"};
  return name.ends_with(',') || name.ends_with(';') ||
         std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; }) ||
         std::ranges::any_of(kAtEitherEnd, [&](std::string_view stray) {
           return name.starts_with(stray) || name.ends_with(stray);
         });
}

// Says what looks wrong with a path; empty if nothing does.
std::string doubt_about(const std::string& word) {
  if (is_url(word) && !io::names_data(word)) {
    return "vitpar reads and writes local files only; give a local path, or one where that store "
           "is mounted";
  }
  if ((word == "true" || word == "false") && !io::names_data(word)) {
    return "this takes a path, not true or false; to leave it unset, drop the flag or write null "
           "in the "
           "settings file";
  }
  std::filesystem::path leading;
  for (const std::string part : std::filesystem::path(word)) {
    // No shell sees a file's values, or the ~ of --flag=~/path.
    const bool is_for_shell =
        (leading.empty() && part.starts_with('~')) || part.find('$') != std::string::npos;
    leading /= part;
    if (is_for_shell && !io::names_data(leading)) {
      return fmt::format(
          "there is no {}, and vitpar expands neither ~ nor variables; spell the path out",
          leading.string());
    }
    if (has_stray_letter(part) && !io::names_data(leading)) {
      return fmt::format(
          "<{}> has a stray space, quote, comma or control character; remove that, or if the name "
          "is meant, make it first",
          part);
    }
  }
  return "";
}

}  // namespace

void require_plain_paths(const Settings& settings, std::string_view name) {
  const Option& option = option_named(name, settings);
  for (const std::string& word : option.words(settings)) {
    if (const std::string doubt = doubt_about(word); !doubt.empty()) {
      throw InputError(Entry{.place = option.origin(settings).place}.at_place(
          fmt::format("--{} {}: {}", name, word, doubt)));
    }
  }
}

}  // namespace vitpar::config
