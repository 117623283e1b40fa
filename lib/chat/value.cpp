// Builds, compares and prints a template's values.

#include "value.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "data/unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::chat {

struct Value::Contents {
  std::string text;
  Items items;
  Entries entries;
  size_t weight = 1;
  int depth = 0;
  bool is_spent = false;  // of a generator
};

namespace {

using Kind = Value::Kind;

// Printing, comparing and freeing a value take a stack frame for each level.
constexpr int kDeepestValue = 100;

std::string python_float(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

bool python_prints(int32_t letter) {
  const auto category = utf8proc_category(letter);
  return letter == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Appends a text in quotes, as JSON if there is a `style`, and otherwise as Python's repr().
void append_quoted(std::string_view text, const Value::JsonStyle* style, std::string& out) {
  const auto has = [&](char letter) { return text.find(letter) != std::string_view::npos; };
  const char quote = style != nullptr || (has('\'') && !has('"')) ? '"' : '\'';
  const std::string_view named = style != nullptr ? "\\\n\r\t\b\f" : "\\\n\r\t";
  out += quote;
  while (!text.empty()) {
    const auto [code, size] = data::first_letter(text);
    if (const size_t at = named.find(text[0]); at != std::string_view::npos || code == quote) {
      out += {'\\', code == quote ? quote : "\\nrtbf"[at]};
    } else if (style != nullptr ? code >= ' ' && (code < 0x7F || !style->is_ascii)
                                : python_prints(code)) {
      out += text.substr(0, size);
    } else if (code > 0xFFFF) {
      out += style == nullptr ? fmt::format("\\U{:08x}", code)
                              : fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10),
                                            0xDC00 + (code & 0x3FF));
    } else {
      out += style == nullptr && code <= 0xFF ? fmt::format("\\x{:02x}", code)
                                              : fmt::format("\\u{:04x}", code);
    }
    text.remove_prefix(size);
  }
  out += quote;
}

void append_value(const Value& value, const Value::JsonStyle* style, int level, std::string& out);

void append_container(const Value& value, const Value::JsonStyle* style, int level,
                      std::string& out) {
  const bool is_dict = value.is(Kind::dict), is_tuple = value.is(Kind::tuple) && style == nullptr;
  const std::string_view brackets = is_dict ? "{}" : is_tuple ? "()" : "[]";
  auto entries = value.entries();
  if (style != nullptr && style->sorts_keys) {
    std::ranges::sort(entries, {}, &Value::Entries::value_type::first);
  }
  const size_t count = is_dict ? entries.size() : value.items().size();
  const auto break_line = [&](int indents) {
    for (int i = 0; style != nullptr && style->indent && count > 0 && i <= indents; ++i) {
      out += i == 0 ? "\n" : *style->indent;
    }
  };
  out += brackets[0];
  for (size_t i = 0; i < count; ++i) {
    out += i == 0 ? "" : style != nullptr ? style->comma : ", ";
    break_line(level + 1);
    if (is_dict) {
      append_quoted(entries[i].first, style, out);
      out += style != nullptr ? style->colon : ": ";
    }
    append_value(is_dict ? entries[i].second : value.items()[i], style, level + 1, out);
    require(out.size() <= kLargestValue, "it builds a value of over 64 MiB");
  }
  break_line(level);
  out += is_tuple && count == 1 ? "," : "";
  out += brackets[1];
}

void append_value(const Value& value, const Value::JsonStyle* style, int level, std::string& out) {
  const bool is_json = style != nullptr;
  if (value.is(Kind::none)) {
    out += is_json ? "null" : "None";
  } else if (value.is(Kind::boolean)) {
    out += value.is_true() ? (is_json ? "true" : "True") : (is_json ? "false" : "False");
  } else if (value.is(Kind::integer)) {
    out += std::to_string(value.as_integer());
  } else if (value.is(Kind::real) && std::isfinite(value.as_real())) {
    out += python_float(value.as_real());
  } else if (value.is(Kind::text) && (is_json || !value.is_markup())) {
    append_quoted(value.as_text(), style, out);
  } else if (value.is_sequence() || value.is(Kind::dict)) {
    append_container(value, style, level, out);
  } else {
    require(!is_json, "it asks for the JSON of ", value.type_name());
    refuse(fmt::format("the printed form of {}", value.type_name()));
  }
}

}  // namespace

void refuse(std::string_view what) {
  throw InputError(fmt::format("it uses {}, which vitpar cannot reproduce", what));
}

Value Value::holding(Kind kind, Contents contents) {
  const auto add = [&](const Value& item) {
    if (item.is(Kind::space)) {  // it could come to hold itself
      refuse("a namespace inside another value");
    }
    contents.weight += item.weight();
    contents.depth = std::max(contents.depth, item.contents_ ? item.contents_->depth + 1 : 1);
  };
  contents.weight += contents.text.size();
  std::ranges::for_each(contents.items, add);
  for (const auto& [key, item] : contents.entries) {
    contents.weight += key.size();
    add(item);
  }
  require(contents.weight <= kLargestValue, "it builds a value of over 64 MiB");
  require(contents.depth <= kDeepestValue, "a value is nested over ", kDeepestValue, " deep");
  Value value(kind, 0);
  value.contents_ = std::make_shared<Contents>(std::move(contents));
  return value;
}

Value Value::real(double value) {
  Value result(Kind::real, 0);
  result.real_ = value;
  return result;
}

Value Value::text(std::string value, bool is_markup) {
  Value result = holding(Kind::text, {.text = std::move(value)});
  result.whole_ = is_markup ? 1 : 0;
  return result;
}

Value Value::sequence(Items items, Kind kind) { return holding(kind, {.items = std::move(items)}); }

Value Value::mapping(Entries entries, Kind kind) {
  return holding(kind, {.entries = std::move(entries)});
}

Value Value::function(std::string name) {
  return holding(Kind::function, {.text = std::move(name)});
}

Value Value::from_json(const nlohmann::ordered_json& json) {
  if (json.is_object()) {
    Entries entries;
    for (const auto& [key, item] : json.items()) {
      entries.emplace_back(key, from_json(item));
    }
    return mapping(std::move(entries));
  }
  if (json.is_array()) {
    Items items;
    std::ranges::transform(json, std::back_inserter(items), from_json);
    return sequence(std::move(items));
  }
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    refuse("a whole number of over 63 bits");
  }
  return json.is_string()         ? text(json.get<std::string>())
         : json.is_boolean()      ? boolean(json.get<bool>())
         : json.is_number_float() ? real(json.get<double>())
         : json.is_number()       ? integer(json.get<int64_t>())
                                  : none();
}

bool Value::is_true() const {
  if (kind_ <= Kind::real) {
    return whole_ != 0 || real_ != 0;
  }
  return is(Kind::generator) || kind_ >= Kind::space || !contents_->text.empty() ||
         !items().empty() || !entries().empty();
}

std::string_view Value::type_name() const {
  constexpr std::array<std::string_view, 13> kNames{"an undefined value",
                                                    "none",
                                                    "a boolean",
                                                    "an integer",
                                                    "a float",
                                                    "a string",
                                                    "a list",
                                                    "a tuple",
                                                    "a view",
                                                    "a generator",
                                                    "a dict",
                                                    "a namespace",
                                                    "a function"};
  return kNames[static_cast<size_t>(kind_)];
}

int64_t Value::as_integer() const {
  require(is_whole(), "it has ", type_name(), " where an integer is needed");
  return whole_;
}

double Value::as_real() const {
  require(is_number(), "it has ", type_name(), " where a number is needed");
  return is_whole() ? static_cast<double>(whole_) : real_;
}

const std::string& Value::as_text() const {
  require(is(Kind::text), "it has ", type_name(), " where a string is needed");
  return contents_->text;
}

Value::Items Value::iterate() const {
  require(is_iterable(), "it loops over ", type_name());
  if (is(Kind::generator) && std::exchange(contents_->is_spent, true)) {
    refuse("a generator for a second time");
  }
  Items all = items();
  for (std::string_view rest = is(Kind::text) ? as_text() : std::string_view(); !rest.empty();) {
    require(all.size() < kLargestValue / 64, "it goes through over a million characters");
    all.push_back(text(std::string(rest.substr(0, data::first_letter(rest).size))));
    rest.remove_prefix(all.back().as_text().size());
  }
  for (const auto& entry : entries()) {
    all.push_back(text(entry.first));
  }
  return all;
}

const Value::Items& Value::items() const {
  static const Items kEmpty;
  return contents_ ? contents_->items : kEmpty;
}

const Value::Entries& Value::entries() const {
  static const Entries kEmpty;
  return contents_ ? contents_->entries : kEmpty;
}

const std::string& Value::function_name() const {
  static const std::string kEmpty;
  return is(Kind::function) ? contents_->text : kEmpty;
}

const Value* Value::find(std::string_view key) const {
  const auto found = std::ranges::find(entries(), key, &Entries::value_type::first);
  return found == entries().end() ? nullptr : &found->second;
}

void Value::assign(const std::string& key, Value value) const {
  require(is(Kind::space), "it sets an attribute of ", type_name());
  if (value.is(Kind::space)) {
    refuse("a namespace inside another value");
  }
  put(contents_->entries, key, std::move(value));
}

size_t Value::weight() const { return contents_ ? contents_->weight : 1; }

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number()) {
    return is_whole() && other.is_whole() ? whole_ == other.whole_ : as_real() == other.as_real();
  }
  if (kind_ != other.kind_ || contents_ == other.contents_) {
    return kind_ == other.kind_;
  }
  if (is(Kind::dict)) {
    return entries().size() == other.entries().size() &&
           std::ranges::all_of(entries(), [&](const auto& entry) {
             const Value* same = other.find(entry.first);
             return same != nullptr && *same == entry.second;
           });
  }
  if (!is(Kind::text) && !is_sequence()) {
    refuse(fmt::format("a comparison of {}", type_name()));
  }
  return contents_->text == other.contents_->text && items() == other.items();
}

std::string Value::str() const {
  if (is(Kind::text)) {
    return as_text();
  }
  std::string out;
  if (!is(Kind::undefined)) {
    append_value(*this, nullptr, 0, out);
  }
  return out;
}

std::string Value::json(const JsonStyle& style) const {
  std::string out;
  append_value(*this, &style, 0, out);
  return out;
}

void put(Value::Entries& entries, const std::string& key, Value value) {
  const auto found = std::ranges::find(entries, key, &Value::Entries::value_type::first);
  (found == entries.end() ? entries.emplace_back(key, Value()) : *found).second = std::move(value);
}

bool is_python_space(int32_t letter) {
  return (letter >= 0x1C && letter <= 0x1F) || (letter >= 0 && data::is_white_space(letter));
}

std::string_view stripped(std::string_view text, bool left, bool right,
                          const std::string* letters) {
  const auto goes = [&](data::Letter letter) {
    return letters == nullptr
               ? is_python_space(letter.code)
               : letter.code >= 0 && letters->find(data::utf8_of(letter.code)) != std::string::npos;
  };
  while (left && !text.empty() && goes(data::first_letter(text))) {
    text.remove_prefix(data::first_letter(text).size);
  }
  while (right && !text.empty() && goes(data::last_letter(text))) {
    text.remove_suffix(data::last_letter(text).size);
  }
  return text;
}

}  // namespace vitpar::chat
