// Suggests options for an unknown name. A wrong guess misleads more than no guess, so names are
// compared word by word: --window-size is only four edits from --hidden-size.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "io/files.h"
#include "sources.h"

namespace vitpar::config {
namespace {

constexpr size_t kMostSuggestions = 3;

using NameWords = std::vector<std::string>;

NameWords words_of_name(std::string_view name) {
  NameWords words(1);
  for (const char letter : io::lower_case(std::string(name))) {
    if (std::string_view("-_. ").find(letter) != std::string_view::npos) {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  std::erase(words, "");
  return words;
}

// The edit distance, counting insertions, deletions, replacements and swaps of adjacent letters.
size_t slips_between(std::string_view a, std::string_view b) {
  std::vector table(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      table[i][j] = i == 0 || j == 0
                        ? i + j
                        : std::min({table[i - 1][j] + 1, table[i][j - 1] + 1,
                                    table[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        table[i][j] = std::min(table[i][j], table[i - 2][j - 2] + 1);
      }
    }
  }
  return table.back().back();
}

// Names with different digits, such as fp32 and fp16, are never misspellings of each other.
bool is_misspelling(const std::string& typed, const std::string& word, size_t most_slips) {
  const auto digits = [](std::string text) {
    std::erase_if(text, [](unsigned char letter) { return std::isdigit(letter) == 0; });
    return text;
  };
  return digits(typed) == digits(word) && slips_between(typed, word) <= most_slips;
}

// Scores 2 for each word of `name` that `typed` leaves out, and 1 for each word that it shortens or
// misspells. Returns nullopt if the names are unrelated.
std::optional<size_t> distance_to_name(const NameWords& typed, const NameWords& name) {
  const std::string whole = fmt::format("{}", fmt::join(name, ""));
  if (const std::string joined = fmt::format("{}", fmt::join(typed, ""));
      is_misspelling(joined, whole, whole.size() >= 5 ? 1 : 0)) {
    return joined == whole ? 0 : 1;
  }
  size_t distance = 0;
  auto next = typed.begin();
  for (const std::string& word : name) {
    // With three or more words, the other words confirm the match, so more typos are allowed.
    const size_t long_word = typed.size() >= 3 ? 5 : 8;
    const size_t most_slips = (word.size() >= 4 ? 1 : 0) + (word.size() >= long_word ? 1 : 0);
    if (next != typed.end() && ((next->size() >= 3 && word.starts_with(*next)) ||
                                is_misspelling(*next, word, most_slips))) {
      distance += *next++ == word ? 0 : 1;
    } else if (word == "no" || word == "disable" || (typed.size() == 1 && next != typed.end())) {
      return std::nullopt;  // it means the opposite, or shares only a word such as "size"
    } else {
      distance += 2;
    }
  }
  return next == typed.end() && !typed.empty() ? std::optional(distance) : std::nullopt;
}

}  // namespace

std::vector<std::string> nearest_names(std::string_view typed,
                                       const std::vector<std::string>& names) {
  const NameWords words = words_of_name(typed.substr(0, 100));
  std::map<size_t, std::vector<std::string>> by_distance;
  for (const std::string& name : names) {
    if (const auto distance = distance_to_name(words, words_of_name(name))) {
      by_distance[*distance].push_back(name);
    }
  }
  const bool is_telling =
      !by_distance.empty() && by_distance.begin()->second.size() <= kMostSuggestions;
  return is_telling ? by_distance.begin()->second : std::vector<std::string>();
}

}  // namespace vitpar::config
