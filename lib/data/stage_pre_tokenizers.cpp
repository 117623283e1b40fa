// The pre-tokenizers of a tokenizer.json, which cut a text into words.

#include <fmt/format.h>

#include <map>

#include "stages.h"

namespace vitpar::data::stages {
namespace {

constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr const char* kPunctuation = R"(!-/:-@\[-`{-~\p{P})";
// `tokenizers` takes Digits' numbers from Unicode 17, but its patterns' classes from Unicode 16.
constexpr const char* kDigits = R"(\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6})";

// What becomes of a pattern's matches.
enum class Matches : uint8_t { removed, isolated, with_previous, with_next, contiguous };

Matches behaviour_of(const Json& step) {
  const std::map<std::string, Matches> all{{"Removed", Matches::removed},
                                           {"Isolated", Matches::isolated},
                                           {"MergedWithPrevious", Matches::with_previous},
                                           {"MergedWithNext", Matches::with_next},
                                           {"Contiguous", Matches::contiguous}};
  const auto found = all.find(io::json_field<std::string>(step, "behavior", "Isolated"));
  require(found != all.end(), "its behavior cannot be ",
          io::json_excerpt(io::json_member(step, "behavior")));
  return found->second;
}

bool are_joined(Matches matches, bool left_matches, bool right_matches) {
  if (matches == Matches::contiguous) {
    return left_matches == right_matches;
  }
  return left_matches != right_matches && right_matches == (matches == Matches::with_previous);
}

// With `inverts`, the text between the matches counts as the matches.
PreTokenizer splitting(const std::string& expression, Matches matches, bool inverts = false) {
  const Pattern pattern(expression);
  if (matches == Matches::isolated || matches == Matches::removed) {
    return [=](Piece piece, NextStage next) {
      pattern.split(piece.text, [&](std::string_view part, bool is_match) {
        if (matches == Matches::isolated || is_match == inverts) {
          next(piece.part(part));
        }
      });
    };
  }
  return [=](Piece piece, NextStage next) {
    std::string_view open = piece.text.substr(0, 0);
    bool last_matches = false;
    pattern.split(piece.text, [&](std::string_view part, bool is_match) {
      if (are_joined(matches, last_matches, is_match != inverts)) {
        open = {open.data(), open.size() + part.size()};
      } else {
        next(piece.part(std::exchange(open, part)));
      }
      last_matches = is_match != inverts;
    });
    next(piece.part(open));
  };
}

PreTokenizer byte_level(const Json& step, bool leaves_bytes) {
  const bool adds_space = io::json_field(step, "add_prefix_space", true);
  const auto pattern =
      io::json_field(step, "use_regex", true) ? std::optional(Pattern(kGpt2Pattern)) : std::nullopt;
  return [=](Piece piece, NextStage next) {
    const std::string spaced =
        adds_space && !piece.text.starts_with(' ') ? " " + std::string(piece.text) : "";
    piece.text = spaced.empty() ? piece.text : spaced;
    const auto pass = [&](std::string_view word, bool /*is_match*/) {
      const Piece part = piece.part(word);
      leaves_bytes ? next(part) : next({to_byte_letters(word), part.is_first});
    };
    pattern ? pattern->split(piece.text, pass) : pass(piece.text, true);
  };
}

PreTokenizer metaspace(const Json& step) {
  const auto mark = io::json_field<std::string>(step, "replacement");
  const std::string scheme = prepend_scheme_of(step);
  const PreTokenizer split = io::json_field(step, "split", true)
                                 ? splitting(escaped_for_pattern(mark), Matches::with_next)
                                 : nullptr;
  return [=](Piece piece, NextStage next) {
    std::string text = replace_every(piece.text, " ", mark);
    if (!text.starts_with(mark) && (scheme == "always" || (scheme == "first" && piece.is_first))) {
      text.insert(0, mark);
    }
    piece.text = text;
    split ? split(piece, next) : next(piece);
  };
}

// Runs of one script, with the spaces that follow. Japanese counts as one script, and so do all
// those that are not named here.
std::string script_runs() {
  const std::string japanese = R"(\p{sc:Han}\p{sc:Hiragana}\p{sc:Katakana}\x{30FC})";
  std::string runs = "[" + japanese + R"( ]+|(?:(?!\x{30FC})\p{sc:Common})+)";
  std::string named = japanese + R"(\p{sc:Common})";
  for (const char* script :
       {"Latin",  "Inherited", "Greek",     "Cyrillic", "Armenian",  "Hebrew",   "Arabic",
        "Syriac", "Thaana",    "Nko",       "Bengali",  "Gurmukhi",  "Gujarati", "Devanagari",
        "Oriya",  "Tamil",     "Telugu",    "Kannada",  "Malayalam", "Sinhala",  "Thai",
        "Lao",    "Tibetan",   "Myanmar",   "Georgian", "Hangul",    "Ethiopic", "Cherokee",
        "Khmer",  "Bopomofo",  "Mongolian", "Yi",       "Tifinagh",  "Coptic",   "Braille"}) {
    runs += fmt::format("|[\\p{{sc:{}}} ]+", script);
    named += fmt::format("\\p{{sc:{}}}", script);
  }
  return fmt::format("(?! )(?:{}|(?:[^{}]| )+)", runs, named);
}

PreTokenizer fixed_length(int32_t length) {
  require(length > 0, "its FixedLength has the length ", length);
  return [=](Piece piece, NextStage next) {
    for (std::string_view rest = piece.text; !rest.empty();) {
      size_t size = 0;
      for (int32_t letters = 0; letters < length && size < rest.size(); ++letters) {
        size += first_letter(rest.substr(size)).size;
      }
      next(piece.part(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
  };
}

}  // namespace

PreTokenizer make_pre_tokenizer(const Json& step, bool leaves_bytes) {
  const auto keeping = [](const std::string& expression) {
    return splitting(expression, Matches::removed, /*inverts=*/true);
  };
  const std::string type = type_of(step);
  if (type == "ByteLevel") {
    return byte_level(step, leaves_bytes);
  }
  if (type == "Metaspace") {
    return metaspace(step);
  }
  if (type == "Split") {
    return splitting(expression_of(step), behaviour_of(step),
                     io::json_field(step, "invert", false));
  }
  if (type == "Digits") {
    return splitting(
        fmt::format("[{}]{}", kDigits, io::json_field(step, "individual_digits", false) ? "" : "+"),
        Matches::isolated);
  }
  if (type == "Punctuation") {
    return splitting(fmt::format("[{}]", kPunctuation), behaviour_of(step));
  }
  if (type == "CharDelimiterSplit") {
    return splitting(escaped_for_pattern(io::json_field<std::string>(step, "delimiter")),
                     Matches::removed);
  }
  if (type == "Whitespace") {
    return keeping(fmt::format("[{}]+|[^\\s{}]+", kWordLetters, kWordLetters));
  }
  if (type == "WhitespaceSplit") {
    return keeping("\\S+");
  }
  if (type == "BertPreTokenizer") {
    return keeping(fmt::format("[{}]|[^\\s{}]+", kPunctuation, kPunctuation));
  }
  if (type == "UnicodeScripts") {
    return keeping(script_runs());
  }
  if (type == "FixedLength") {
    return fixed_length(io::json_field<int32_t>(step, "length", 5));
  }
  refuse_step("pre_tokenizer", step);
}

}  // namespace vitpar::data::stages
