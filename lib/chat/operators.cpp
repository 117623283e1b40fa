// A template's operators, attributes, items and slices, as Python and Jinja's sandbox define them.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "data/unicode.h"
#include "jinja.h"
#include "vitpar/core/error.h"

namespace vitpar::chat {
namespace {

using Kind = Value::Kind;

// Jinja finds these on a Python object, whatever a dict's keys are.
bool has_method(const Value& object, const std::string& name) {
  const std::string_view methods =
      object.is(Kind::dict) ? " copy fromkeys get items keys values "
      : object.is(Kind::text)
          ? " capitalize center count encode endswith find format index join lower lstrip "
            "partition replace rstrip split splitlines startswith strip title translate upper "
      : object.is_sequence() ? " count index "
                             : "";
  return name.find(' ') == std::string::npos &&
         methods.find(" " + name + " ") != std::string_view::npos;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::text)) {
    return whole.as_text().find(part.as_text()) != std::string::npos;
  }
  if (whole.is(Kind::dict)) {
    require(!part.is(Kind::list) && !part.is(Kind::dict), "it has ", part.type_name(), " as a key");
    return part.is(Kind::text) && whole.find(part.as_text()) != nullptr;
  }
  return std::ranges::count(whole.iterate(), part) > 0;
}

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  require((symbol[0] != '/' && symbol != "%") || right.as_real() != 0, "it divides by zero");
  if (!left.is_whole() || !right.is_whole() || symbol == "/") {
    if (symbol == "//" || symbol == "%") {
      refuse(fmt::format("{} on a float", symbol));
    }
    const double a = left.as_real(), b = right.as_real();
    return Value::real(symbol == "+"   ? a + b
                       : symbol == "-" ? a - b
                       : symbol == "*" ? a * b
                                       : a / b);
  }
  const int64_t a = left.as_integer(), b = right.as_integer();
  int64_t result = 0;
  if (symbol == "+"   ? __builtin_add_overflow(a, b, &result)
      : symbol == "-" ? __builtin_sub_overflow(a, b, &result)
      : symbol == "*" ? __builtin_mul_overflow(a, b, &result)
                      : a == INT64_MIN) {
    refuse("a whole number of over 63 bits");
  }
  if (symbol == "//" || symbol == "%") {  // Python rounds the quotient down
    const bool was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = symbol == "%" ? a % b + (was_rounded_up ? b : 0) : a / b - (was_rounded_up ? 1 : 0);
  }
  return Value::integer(result);
}

Value repeated(const std::string& text, int64_t times) {
  require(text.empty() || std::cmp_less_equal(times, kLargestValue / text.size()),
          "it builds a value of over 64 MiB");
  std::string result;
  for (int64_t i = 0; i < times && !text.empty(); ++i) {
    result += text;
  }
  return Value::text(std::move(result));
}

}  // namespace

Value operate(std::string_view symbol, const Value& left, const Value& right) {
  const bool are_texts = left.is(Kind::text) && right.is(Kind::text);
  const bool are_numbers = left.is_number() && right.is_number();
  if (symbol == "==" || symbol == "!=") {
    return Value::boolean((left == right) == (symbol == "=="));
  }
  if (symbol == "in") {
    return Value::boolean(contains(right, left));
  }
  if (symbol == "~") {
    return Value::text(left.str() + right.str());
  }
  if (left.is_markup() || right.is_markup()) {
    refuse(fmt::format("{} on the result of the filter safe", symbol));
  }
  if ((symbol[0] == '<' || symbol[0] == '>') && (are_texts || are_numbers)) {
    const std::partial_ordering order =
        are_texts ? left.as_text() <=> right.as_text() : left.as_real() <=> right.as_real();
    return Value::boolean((symbol[0] == '<' ? std::is_lt(order) : std::is_gt(order)) ||
                          (symbol.size() == 2 && std::is_eq(order)));
  }
  if (are_numbers) {
    return arithmetic(symbol, left, right);
  }
  if (symbol == "+" && are_texts) {
    return Value::text(left.as_text() + right.as_text());
  }
  if (symbol == "+" && left.is_sequence() && left.kind() == right.kind()) {
    auto items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::sequence(std::move(items), left.kind());
  }
  if (symbol == "*" && left.is(Kind::text) && right.is_whole()) {
    return repeated(left.as_text(), right.as_integer());
  }
  if (symbol != "+") {
    refuse(fmt::format("{} on {} and {}", symbol, left.type_name(), right.type_name()));
  }
  throw InputError(fmt::format("it adds {} and {}", left.type_name(), right.type_name()));
}

Value attribute_of(const Value& object, const std::string& name) {
  return has_method(object, name) ? Value::function("." + name)
                                  : item_of(object, Value::text(name));
}

Value item_of(const Value& object, const Value& key) {
  require(!object.is(Kind::undefined), "it asks an undefined value for its '",
          key.is(Kind::text) || key.is_whole() ? key.str().substr(0, 40) : "item", "'");
  if (key.is(Kind::text)) {
    const Value* found = object.find(key.as_text());
    return found != nullptr                    ? *found
           : has_method(object, key.as_text()) ? Value::function("." + key.as_text())
                                               : Value();
  }
  if (object.is(Kind::view)) {
    refuse("an index into a range or a dict's items");
  }
  if (!key.is_whole() || (!object.is_sequence() && !object.is(Kind::text))) {
    return {};
  }
  const int64_t index = key.as_integer();
  if (object.is(Kind::text)) {
    const bool reaches_end = index == -1 || index == INT64_MAX;
    Value letter = slice_of(object, key, reaches_end ? Value::none() : Value::integer(index + 1),
                            Value::none());
    return letter.is_true() ? std::move(letter) : Value();
  }
  const int64_t size = std::ssize(object.items());
  return index >= -size && index < size ? object.items()[(index + size) % size] : Value();
}

Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step) {
  require(object.is_sequence() || object.is(Kind::text), "it slices ", object.type_name());
  const std::string_view text = object.is(Kind::text) ? object.as_text() : std::string_view();
  std::vector<uint32_t> starts{0};  // of the text's characters, and its end
  while (starts.back() < text.size()) {
    starts.push_back(starts.back() + data::first_letter(text.substr(starts.back())).size);
  }
  const int64_t size = object.is(Kind::text) ? std::ssize(starts) - 1 : std::ssize(object.items());
  const int64_t stride =
      step.is(Kind::none) ? 1 : std::clamp(step.as_integer(), -size - 1, size + 1);
  require(stride != 0, "a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1, high = size + low;
  const auto place = [&](const Value& bound, int64_t otherwise) {
    return bound.is(Kind::none)
               ? otherwise
               : std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), low, high);
  };
  std::string letters;
  Value::Items items;
  const int64_t end = place(stop, stride > 0 ? high : low);
  for (int64_t i = place(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    if (object.is(Kind::text)) {
      letters += text.substr(starts[i], starts[i + 1] - starts[i]);
    } else {
      items.push_back(object.items()[i]);
    }
  }
  return object.is(Kind::text) ? Value::text(std::move(letters), object.is_markup())
                               : Value::sequence(std::move(items), object.kind());
}

}  // namespace vitpar::chat
