// The filters, tests and methods that a template can use.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "data/unicode.h"
#include "jinja.h"
#include "vitpar/core/error.h"

namespace vitpar::chat {
namespace {

using Kind = Value::Kind;

bool is_absent(const Value& value) { return value.is(Kind::undefined) || value.is(Kind::none); }

void append_bounded(std::string& text, std::string_view more) {
  require(text.size() + more.size() <= kLargestValue, "it builds a value of over 64 MiB");
  text += more;
}

// `how` is upper, lower or capitalize.
std::string recased(std::string text, std::string_view how) {
  for (size_t i = 0; i < text.size(); ++i) {
    const auto letter = static_cast<unsigned char>(text[i]);
    if (letter > 0x7F) {
      refuse("a change of case outside ASCII");
    }
    const bool is_upper = how == "upper" || (how == "capitalize" && i == 0);
    text[i] = static_cast<char>(is_upper ? std::toupper(letter) : std::tolower(letter));
  }
  return text;
}

// Python's split(), of which `most` limits the cuts.
std::vector<std::string_view> split_text(std::string_view text, const Value& by,
                                         const Value& most) {
  require(is_absent(by) || by.is_true(), "it splits or replaces at an empty string");
  std::vector<std::string_view> parts;
  for (int64_t left = is_absent(most) ? -1 : most.as_integer();; left -= left > 0 ? 1 : 0) {
    require(parts.size() < kLargestValue / 64, "it splits a string into over a million parts");
    size_t at = 0;
    if (is_absent(by)) {
      if (text = stripped(text, true, false); text.empty()) {
        return parts;
      }
      while (at < text.size() && !is_python_space(data::first_letter(text.substr(at)).code)) {
        at += data::first_letter(text.substr(at)).size;
      }
    } else {
      at = text.find(by.as_text());
    }
    parts.push_back(left == 0 ? text : text.substr(0, at));
    if (left == 0 || at == std::string_view::npos) {
      return parts;
    }
    text.remove_prefix(at + (is_absent(by) ? 0 : by.as_text().size()));
  }
}

Value text_method(const std::string& name, const std::string& text, const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Value letters = arguments.bind(name, {"chars"})[0];
    return Value::text(std::string(stripped(text, name != "rstrip", name != "lstrip",
                                            is_absent(letters) ? nullptr : &letters.as_text())));
  }
  if (name == "startswith" || name == "endswith") {
    const Value ends = arguments.bind(name, {"prefix"})[0];
    return Value::boolean(std::ranges::any_of(
        ends.is(Kind::tuple) ? ends.items() : Value::Items{ends}, [&](const Value& end) {
          return name[0] == 's' ? text.starts_with(end.as_text()) : text.ends_with(end.as_text());
        }));
  }
  if (name == "split") {
    const auto given = arguments.bind(name, {"sep", "maxsplit"});
    Value::Items parts;
    for (const std::string_view part : split_text(text, given[0], given[1])) {
      parts.push_back(Value::text(std::string(part)));
    }
    return Value::sequence(std::move(parts));
  }
  if (name == "replace") {
    const auto given = arguments.bind(name, {"old", "new", "count"});
    std::string result;
    std::string_view joint;
    for (const auto part : split_text(text, Value::text(given[0].as_text()), given[2])) {
      append_bounded(result, std::exchange(joint, given[1].as_text()));
      result += part;
    }
    return Value::text(std::move(result));
  }
  if (name != "upper" && name != "lower" && name != "capitalize") {
    refuse(fmt::format("a string's method {}", name));
  }
  arguments.bind(name, {});
  return Value::text(recased(text, name));
}

Value::Items pairs_of(const Value& dict) {
  require(dict.is(Kind::dict), "it asks for the items of ", dict.type_name());
  Value::Items pairs;
  for (const auto& [key, value] : dict.entries()) {
    pairs.push_back(Value::sequence({Value::text(key), value}, Kind::tuple));
  }
  return pairs;
}

// As the filters name an attribute, such as "function.name".
Value at_path(Value object, const Value& path) {
  for (const std::string_view key : split_text(path.as_text(), Value::text("."), {})) {
    if (key.find_first_not_of("0123456789") == std::string_view::npos) {
      refuse("a number in an attribute's path");
    }
    object = item_of(object, Value::text(std::string(key)));
  }
  return object;
}

// select, reject, selectattr, rejectattr and map.
Value each_item(const std::string& name, const Value& subject, Arguments rest) {
  const auto shift = [&] {
    Value first = rest.given.empty() ? Value() : rest.given.front();
    rest.given.erase(rest.given.begin(), rest.given.begin() + (rest.given.empty() ? 0 : 1));
    return first;
  };
  const Value path = name.ends_with("attr")                ? shift()
                     : name == "map" && rest.given.empty() ? rest.bind(name, {"attribute"})[0]
                                                           : Value();
  const Value function = shift();
  if (name == "map" && function == Value::text("map")) {
    refuse("map within map");
  }
  Value::Items kept;
  size_t weight = 0;
  for (const Value& item : subject.is_true() ? subject.iterate() : Value::Items()) {
    const Value part = is_absent(path) ? item : at_path(item, path);
    if (name == "map") {
      kept.push_back(is_absent(function) ? part : apply_filter(function.as_text(), part, rest));
      require((weight += kept.back().weight()) <= kLargestValue,
              "it builds a value of over 64 MiB");
    } else if ((is_absent(function)
                    ? part.is_true()
                    : apply_test(function.as_text(), part, rest)) == name.starts_with("select")) {
      kept.push_back(item);
    }
  }
  return Value::sequence(std::move(kept), Kind::generator);
}

// transformers' own filter, which is Python's json.dumps().
Value json_filter(const Value& subject, const Arguments& arguments) {
  const auto given =
      arguments.bind("tojson", {"ensure_ascii", "indent", "separators", "sort_keys"});
  Value::JsonStyle style{given[0].is_true(), given[3].is_true()};
  if (!is_absent(given[1])) {
    style.indent =
        (given[1].is_whole() ? operate("*", Value::text(" "), given[1]) : given[1]).as_text();
    require(style.indent->size() <= 1024, "tojson's indent is over 1024");
    style.comma = ",";
  }
  if (!is_absent(given[2])) {
    style.comma = item_of(given[2], Value::integer(0)).as_text();
    style.colon = item_of(given[2], Value::integer(1)).as_text();
  }
  return Value::text(subject.json(style));
}

// The filters that take no argument.
Value plain_filter(const std::string& name, const Value& subject) {
  if (name == "length" || name == "count") {
    require(subject.is_iterable() && !subject.is(Kind::generator), "it asks for the length of ",
            subject.type_name());
    return Value::integer(
        subject.is(Kind::text)
            ? std::ranges::count_if(subject.as_text(),
                                    [](char byte) { return (byte & 0xC0) != 0x80; })
            : std::ssize(subject.items()) + std::ssize(subject.entries()));
  }
  if (name == "string" || name == "safe") {
    return Value::text(subject.str(), name == "safe" || subject.is_markup());
  }
  if (name == "list") {
    return Value::sequence(subject.iterate());
  }
  if (name == "first" || name == "last") {
    return item_of(Value::sequence(subject.iterate()), Value::integer(name == "first" ? 0 : -1));
  }
  if (name == "items") {
    return Value::sequence(subject.is(Kind::undefined) ? Value::Items() : pairs_of(subject),
                           Kind::generator);
  }
  if (name != "dictsort") {
    refuse("the filter " + name);
  }
  auto pairs = pairs_of(subject);
  std::ranges::stable_sort(
      pairs, {}, [](const Value& pair) { return recased(pair.items()[0].as_text(), "lower"); });
  return Value::sequence(std::move(pairs));
}

}  // namespace

Value::Items Arguments::bind(std::string_view function,
                             std::vector<std::string_view> parameters) const {
  if (given.size() > parameters.size()) {
    refuse(fmt::format("{} with {} arguments", function, given.size()));
  }
  Value::Items values = given;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto found = std::ranges::find(parameters, name);
    if (found == parameters.end()) {
      refuse(fmt::format("the argument {} of {}", name, function));
    }
    values[found - parameters.begin()] = value;
  }
  return values;
}

Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (name == "trim" || name == "replace" || name == "upper" || name == "lower" ||
      name == "capitalize") {
    const Value result = text_method(name == "trim" ? "strip" : name, subject.str(), arguments);
    return subject.is_markup() && name != "replace" ? Value::text(result.as_text(), true) : result;
  }
  if (name == "tojson") {
    return json_filter(subject, arguments);
  }
  if (name == "default" || name == "d") {
    const auto given = arguments.bind(name, {"default_value", "boolean"});
    const bool is_replaced = given[1].is_true() ? !subject.is_true() : subject.is(Kind::undefined);
    const bool has_default = !arguments.given.empty() || !given[0].is(Kind::undefined);
    return !is_replaced ? subject : has_default ? given[0] : Value::text("");
  }
  if (name == "join") {
    const auto given = arguments.bind(name, {"d", "attribute"});
    std::string text, joint;
    for (const Value& item : subject.iterate()) {
      append_bounded(text, std::exchange(joint, given[0].str()));
      text += (is_absent(given[1]) ? item : at_path(item, given[1])).str();
    }
    return Value::text(std::move(text));
  }
  if (name == "map" || name == "select" || name == "reject" || name == "selectattr" ||
      name == "rejectattr") {
    return each_item(name, subject, arguments);
  }
  Value result = plain_filter(name, subject);
  arguments.bind(name, {});
  return result;
}

bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string, Kind> kKinds{
      {"undefined", Kind::undefined}, {"none", Kind::none},  {"boolean", Kind::boolean},
      {"integer", Kind::integer},     {"float", Kind::real}, {"string", Kind::text},
      {"mapping", Kind::dict}};
  static const std::map<std::string, std::string_view> kComparisons{
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="},
      {"in", "in"},      {"lt", "<"},  {"le", "<="}, {"gt", ">"},  {"ge", ">="}};
  if (const auto found = kComparisons.find(name); found != kComparisons.end()) {
    return operate(found->second, subject, arguments.bind(name, {"other"})[0]).is_true();
  }
  if (name == "sameas") {
    const Value other = arguments.bind(name, {"other"})[0];
    if (!other.is(Kind::none) && !other.is(Kind::boolean)) {
      refuse(fmt::format("sameas with {}", other.type_name()));
    }
    return subject.kind() == other.kind() && subject == other;
  }
  if (!arguments.given.empty() || !arguments.named.empty()) {
    refuse(fmt::format("the test {} with an argument", name));
  }
  if (const auto found = kKinds.find(name); found != kKinds.end()) {
    return subject.is(found->second);
  }
  if (name == "true" || name == "false") {
    return subject.is(Kind::boolean) && subject.is_true() == (name == "true");
  }
  if (name == "sequence") {
    if (subject.is(Kind::view)) {
      refuse("the test sequence on a range or a dict's items");
    }
    return subject.is_iterable() && !subject.is(Kind::generator);
  }
  if (name == "odd" || name == "even") {
    return (subject.as_integer() % 2 != 0) == (name == "odd");
  }
  if (name != "defined" && name != "number" && name != "iterable") {
    refuse("the test " + name);
  }
  return name == "defined"  ? !subject.is(Kind::undefined)
         : name == "number" ? subject.is_number()
                            : subject.is_iterable();
}

Value call_method(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (subject.is(Kind::text) && !subject.is_markup()) {
    return text_method(name, subject.as_text(), arguments);
  }
  if (subject.is(Kind::dict) && name == "get") {
    const auto given = arguments.bind(name, {"key", "default"});
    const Value* found = given[0].is(Kind::text) ? subject.find(given[0].as_text()) : nullptr;
    return found != nullptr ? *found : arguments.given.size() > 1 ? given[1] : Value::none();
  }
  require(!is_absent(subject), "it calls the method ", name, " of ", subject.type_name());
  if (!subject.is(Kind::dict) || (name != "items" && name != "keys" && name != "values")) {
    refuse(fmt::format("the method {} of {}", name, subject.type_name()));
  }
  arguments.bind(name, {});
  auto items = pairs_of(subject);
  for (Value& item : items) {
    item = name == "items" ? item : Value(item.items()[name == "keys" ? 0 : 1]);
  }
  return Value::sequence(std::move(items), Kind::view);
}

}  // namespace vitpar::chat
