// The decoders of a tokenizer.json. Bytes that are not UTF-8 stay as they are.

#include <charconv>

#include "stages.h"

namespace vitpar::data::stages {
namespace {

struct TokenPlace {
  bool is_first, is_last;
};

Decoder by_token(std::function<std::string(const std::string&, TokenPlace)> rewrite) {
  return [rewrite = std::move(rewrite)](std::vector<std::string>& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = rewrite(tokens[i], {i == 0, i + 1 == tokens.size()});
    }
  };
}

std::string from_fallback(const std::string& token, TokenPlace /*place*/) {
  uint8_t byte = 0;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
                       std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_byte ? std::string(1, static_cast<char>(byte)) : token;
}

// Removes the spaces before English punctuation and contractions.
std::string tidied(std::string text) {
  for (const std::string_view spaced : {" .", " ?", " !", " ,"}) {
    text = replace_every(text, spaced, spaced.substr(1));
  }
  text = replace_every(replace_every(text, " ' ", "'"), " do not", " don't");
  for (const std::string_view spaced : {" n't", " 'm", " 's", " 've", " 're"}) {
    text = replace_every(text, spaced, spaced.substr(1));
  }
  return text;
}

Decoder replace_decoder(const Json& step) {
  const Normalizer replace = make_normalizer(step);
  return by_token([=](const std::string& token, TokenPlace place) {
    return find_invalid_utf8(token) == std::string::npos ? replace(token, place.is_first) : token;
  });
}

Decoder strip_decoder(const Json& step) {
  const auto letter = io::json_field<std::string>(step, "content");
  const int start = io::json_field<uint16_t>(step, "start", 0);
  const int stop = io::json_field<uint16_t>(step, "stop", 0);
  return by_token([=](std::string_view token, TokenPlace) {
    for (int i = 0; i < start && token.starts_with(letter); ++i) {
      token.remove_prefix(letter.size());
    }
    for (int i = 0; i < stop && token.ends_with(letter); ++i) {
      token.remove_suffix(letter.size());
    }
    return std::string(token);
  });
}

Decoder word_piece_decoder(const Json& step) {
  const auto prefix = io::json_field<std::string>(step, "prefix", "##");
  const bool tidies = io::json_field(step, "cleanup", true);
  return by_token([=](std::string token, TokenPlace place) {
    if (!place.is_first) {
      token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    }
    return tidies ? tidied(token) : token;
  });
}

Decoder ctc_decoder(const Json& step) {
  const auto pad = io::json_field<std::string>(step, "pad_token", "<pad>");
  const auto gap = io::json_field<std::string>(step, "word_delimiter_token", "|");
  const bool tidies = io::json_field(step, "cleanup", true);
  return [=](std::vector<std::string>& tokens) {
    tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
    for (std::string& token : tokens) {
      token = replace_every(token, pad, "");
      token = tidies ? replace_every(tidied(token), gap, " ") : token;
    }
  };
}

void fuse_tokens(std::vector<std::string>& tokens) {
  std::string whole;
  for (const std::string& token : tokens) {
    whole += token;
  }
  tokens = {whole};
}

}  // namespace

Decoder make_decoder(const Json& step) {
  const std::string type = type_of(step);
  if (type == "ByteLevel") {
    return [](std::vector<std::string>& tokens) {
      for (std::string& token : tokens) {
        token = from_byte_letters(token).value_or(token);
      }
      fuse_tokens(tokens);
    };
  }
  if (type == "Metaspace") {
    const auto mark = io::json_field<std::string>(step, "replacement");
    const bool has_prepended = prepend_scheme_of(step) != "never";
    return by_token([=](const std::string& token, TokenPlace place) {
      return replace_every(token, mark, place.is_first && has_prepended ? "" : " ");
    });
  }
  if (type == "BPEDecoder") {
    const auto suffix = io::json_field<std::string>(step, "suffix", "</w>");
    return by_token([=](const std::string& token, TokenPlace place) {
      return replace_every(token, suffix, place.is_last ? "" : " ");
    });
  }
  if (type == "ByteFallback") {
    return by_token(from_fallback);
  }
  if (type == "Fuse") {
    return fuse_tokens;
  }
  if (type == "Replace") {
    return replace_decoder(step);
  }
  if (type == "Strip") {
    return strip_decoder(step);
  }
  if (type == "WordPiece") {
    return word_piece_decoder(step);
  }
  if (type == "CTC") {
    return ctc_decoder(step);
  }
  refuse_step("decoder", step);
}

}  // namespace vitpar::data::stages
