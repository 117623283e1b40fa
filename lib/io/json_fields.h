#pragma once

// Type-checked access to the keys of an untrusted JSON file. A null counts as absent.

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <string>
#include <type_traits>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::io {

// Writes U+FFFD for bytes that are not UTF-8, as a file's name may have, where `dump` would throw.
template <typename Json>
std::string dump_json(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// The start of a value, for a message.
std::string json_excerpt(const nlohmann::json& value);

// Null if the key is absent, or the object itself is null.
const nlohmann::json& json_member(const nlohmann::json& object, std::string_view key);
// The list or object under a key; empty if the key is absent. Throws if it has another type.
const nlohmann::json& json_list(const nlohmann::json& object, std::string_view key);
const nlohmann::json& json_object(const nlohmann::json& object, std::string_view key);

// `what` names the value in the InputError that a wrong type gives.
template <typename T>
T json_as(const nlohmann::json& value, std::string_view what) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    if (value.is_number_unsigned()
            ? std::in_range<T>(value.get<uint64_t>())
            : value.is_number_integer() && std::in_range<T>(value.get<int64_t>())) {
      return value.get<T>();
    }
    // Python takes 12.0 for 12.
    if (const double number = value.is_number_float() ? value.get<double>() : 0.5;
        std::abs(number) < 1e15 && number == std::floor(number) &&
        std::in_range<T>(static_cast<int64_t>(number))) {
      return static_cast<T>(number);
    }
  } else {
    try {
      return value.get<T>();
    } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): named below
    }
  }
  throw InputError(fmt::format("its {} cannot be {}", what, json_excerpt(value)));
}

template <typename T>
T json_field(const nlohmann::json& object, std::string_view key) {
  const auto& value = json_member(object, key);
  require(!value.is_null(), "it lacks the key ", key);
  return json_as<T>(value, key);
}

template <typename T>
T json_field(const nlohmann::json& object, std::string_view key, T otherwise) {
  const auto& value = json_member(object, key);
  return value.is_null() ? std::move(otherwise) : json_as<T>(value, key);
}

// Returns `read()`. If that finds the file wrong, throws an InputError that names the file.
template <typename Read>
auto reading_file(const std::string& path, const Read& read) {
  std::string cause;
  try {
    return read();
  } catch (const InputError& error) {
    cause = error.what();
  } catch (const nlohmann::json::exception& error) {
    cause = error.what();
    cause = "a value has the wrong form: " + cause.substr(cause.find(']') + 2, 200);
  }
  throw InputError(cause.find(path) == std::string::npos
                       ? fmt::format("cannot use {}: {}", path, cause)
                       : cause);
}

}  // namespace vitpar::io
