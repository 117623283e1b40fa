#pragma once

// Reads a text or a JSON Lines file in chunks, which other threads can then encode.

#include <nlohmann/json.hpp>

#include <functional>
#include <string>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// A chunk of an input: whole lines of JSON, or a part of one text.
struct InputChunk {
  std::string path;
  int64_t first_line = 1;
  std::string text;
  bool is_json = false;
  bool is_last = false;
};

// Calls `visit(chunk, bytes read so far)`. The file may be gzipped. A text is cut where `tokenizer`
// allows; without one, the file is taken for JSON Lines.
void for_each_chunk(const std::string& path, const Tokenizer* tokenizer,
                    const std::function<void()>& while_waiting,
                    const std::function<void(InputChunk, int64_t)>& visit);

struct JsonLine {
  int64_t number = 0;
  std::string place;  // the file and the line, for messages
  std::string_view text;
  nlohmann::json object;

  // Throws if the value of `key` holds half of a surrogate pair.
  void require_whole_letters(const std::string& key) const;
};

// Skips blank lines, and throws an InputError for a line that is not one JSON object.
void for_each_json_line(const InputChunk& chunk, const std::function<void(const JsonLine&)>& visit);

}  // namespace vitpar::data
