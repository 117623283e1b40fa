// Reading, checking and printing the value of one option.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <system_error>
#include <type_traits>

#include "io/files.h"
#include "schema.h"
#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

// Every member is seen as a list of scalars: an optional has none or one.
template <typename T>
std::vector<T> scalars(const T& value) {
  return {value};
}
template <typename T>
std::vector<T> scalars(const std::optional<T>& value) {
  return value ? std::vector<T>{*value} : std::vector<T>{};
}
template <typename T>
std::vector<T> scalars(const std::vector<T>& values) {
  return values;
}

template <typename T>
using ScalarOf = typename decltype(scalars(std::declval<T>()))::value_type;

template <typename Scalar>
bool is_made_of(const Option& option) {
  return std::visit([]<typename T>(const Field<T>&) { return std::is_same_v<ScalarOf<T>, Scalar>; },
                    option.field);
}

// Without a plus sign, and without underscores between digits.
std::string plain_digits(std::string_view word) {
  const auto is_digit = [&](size_t i) {
    return i < word.size() && word[i] >= '0' && word[i] <= '9';
  };
  std::string plain;
  for (size_t i = word.starts_with('+') && is_digit(1) ? 1 : 0; i < word.size(); ++i) {
    if (word[i] != '_' || !is_digit(i - 1) || !is_digit(i + 1)) {
      plain += word[i];
    }
  }
  return plain;
}

template <typename Number>
std::errc convert(std::string_view word, Number& number) {
  const std::string plain = plain_digits(word);
  const auto [end, status] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  return end == plain.data() + plain.size() ? status : std::errc::invalid_argument;
}

template <typename Scalar>
Scalar read_scalar(const Option& option, const std::string& word) {
  if constexpr (std::is_same_v<Scalar, std::string>) {
    return word;
  } else if constexpr (std::is_same_v<Scalar, bool>) {
    const auto on = read_switch(word);
    require(on.has_value(), "--", option.name, " takes true or false, not '", word, "'");
    return *on;
  } else {
    Scalar number{};
    auto status = convert(word, number);
    if (const auto real = read_number(word); status == std::errc::invalid_argument && real &&
                                             std::isfinite(*real) && *real == std::floor(*real)) {
      status = convert(fmt::format("{:.0f}", *real), number);  // a whole number such as 3e5
    }
    require(status != std::errc::invalid_argument, "--", option.name, " takes a ",
            std::is_integral_v<Scalar> ? "whole " : "", "number, not '", word, "'");
    require(status == std::errc{}, "--", option.name, " ", word, " does not fit in 64 bits");
    return number;
  }
}

void check_scalar(const Option& /*option*/, bool /*on*/) {}

void check_scalar(const Option& option, const std::string& word) {
  const auto& choices = option.values.choices;
  require(
      choices.empty() || std::ranges::count(choices, word) > 0,
      fmt::format("--{} takes one of {}, not '{}'", option.name, fmt::join(choices, ", "), word));
  // Usually an unset variable in a script.
  require(!word.empty(), "--", option.name, " is empty; give it a value or leave it out");
}

bool is_within(const Accepted& values, double number) {
  return (values.excludes_low ? number > values.low : number >= values.low) &&
         (values.excludes_high ? number < values.high : number <= values.high);
}

void check_scalar(const Option& option, double number) {
  require(std::isfinite(number), "--", option.name, " takes a finite number, not ", number);
  require(is_within(option.values, number),
          fmt::format("--{} {} must be {}", option.name, number, option.range()));
}

void check_scalar(const Option& option, int64_t number) {
  require(is_within(option.values, static_cast<double>(number)), "--", option.name, " ", number,
          " must be ", option.range());
  require(std::isfinite(option.values.high) || number <= kLargestSize, "--", option.name, " ",
          number, " must be at most ", kLargestSize);
}

}  // namespace

std::optional<double> read_number(std::string_view word) {
  double number = 0;
  return convert(word, number) == std::errc{} ? std::optional(number) : std::nullopt;
}

std::optional<bool> read_switch(std::string_view word) {
  const std::string lower = io::lower_case(std::string(word));
  const bool on = lower == "true" || lower == "yes" || lower == "on" || lower == "1";
  const bool off = lower == "false" || lower == "no" || lower == "off" || lower == "0";
  return on || off ? std::optional(on) : std::nullopt;
}

bool Option::is_switch() const { return is_made_of<bool>(*this); }
bool Option::is_text() const { return is_made_of<std::string>(*this); }

bool Option::is_list() const {
  return std::visit(
      []<typename T>(const Field<T>&) { return std::is_same_v<T, std::vector<ScalarOf<T>>>; },
      field);
}

std::string Option::placeholder() const {
  if (!values.choices.empty()) {
    return fmt::format("{}", fmt::join(values.choices, "|"));
  }
  std::string word(values.placeholder);
  if (is_made_of<int64_t>(*this)) {
    word = "N";
  } else if (is_made_of<double>(*this)) {
    word = "X";
  }
  return is_list() ? word + "..." : word;
}

std::string Option::range() const {
  std::vector<std::string> bounds;
  if (std::isfinite(values.low)) {
    bounds.push_back(fmt::format("{} {}", values.excludes_low ? "above" : "at least", values.low));
  }
  if (std::isfinite(values.high)) {
    bounds.push_back(fmt::format("{} {}", values.excludes_high ? "below" : "at most", values.high));
  }
  return fmt::format("{}", fmt::join(bounds, " and "));
}

void Option::assign(Settings& settings, const std::vector<std::string>& words) const {
  require(!words.empty(), "--", name, " needs a value: --", name, " ", placeholder());
  // These take a list in one word, which a YAML sequence gives in several.
  if (words.size() > 1 && (values.placeholder == "N|LIST" || values.placeholder == "LEFT,RIGHT")) {
    assign(settings, {fmt::format("[{}]", fmt::join(words, ","))});
    return;
  }
  require(is_list() || words.size() == 1, "--", name, " takes one value, not ", words.size());
  std::visit(
      [&]<typename T>(const Field<T>& place) {
        if constexpr (std::is_same_v<T, std::vector<ScalarOf<T>>>) {
          place.of(settings).clear();
          for (const std::string& word : words) {
            place.of(settings).push_back(read_scalar<ScalarOf<T>>(*this, word));
          }
        } else {
          place.of(settings) = read_scalar<ScalarOf<T>>(*this, words.front());
        }
      },
      field);
  validate(settings);
}

void Option::validate(const Settings& settings) const {
  std::visit(
      [&]<typename T>(const Field<T>& place) {
        for (const auto& scalar : scalars(place.of(settings))) {
          check_scalar(*this, scalar);
        }
      },
      field);
}

void Option::copy(const Settings& from, Settings& to) const {
  std::visit([&](const auto& place) { place.of(to) = place.of(from); }, field);
  to.origins[name] = origin(from);
}

std::vector<std::string> Option::words(const Settings& settings) const {
  return std::visit(
      [&]<typename T>(const Field<T>& place) {
        std::vector<std::string> all;
        for (const auto& scalar : scalars(place.of(settings))) {
          all.push_back(fmt::format("{}", ScalarOf<T>(scalar)));  // not vector<bool>'s proxy
        }
        return all;
      },
      field);
}

std::string Option::value(const Settings& settings) const {
  return fmt::format("{}", fmt::join(words(settings), " "));
}

bool Option::has_default_value(const Settings& settings) const {
  return std::visit([&](const auto& place) { return place.of(settings) == place.initial; }, field);
}

bool Option::is_set(const Settings& settings) const {
  return !has_default_value(settings) ||
         (settings.origins.contains(name) && !is_switch() && !value(settings).empty());
}

Origin Option::origin(const Settings& settings) const {
  const auto found = settings.origins.find(name);
  return found == settings.origins.end() ? Origin{} : found->second;
}

}  // namespace vitpar::config
