#pragma once

// The values of a Jinja template, which behave and print as Python's do.

#include <nlohmann/json.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace vitpar::chat {

// No text, and no list or dict with all that it holds, may be larger.
inline constexpr size_t kLargestValue = size_t{64} << 20;

// Throws the InputError for something that Jinja can do and this interpreter cannot.
[[noreturn]] void refuse(std::string_view what);

// Copies are cheap, and share their contents. Only a namespace can change.
class Value {
 public:
  enum class Kind : uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    text,
    list,
    tuple,
    view,       // what range() and a dict's items() return
    generator,  // what filters such as `select` return; it has no length, and is always true
    dict,
    space,     // what namespace() returns
    function,  // a macro, a global function or a method that has not been called
  };
  using Items = std::vector<Value>;
  using Entries = std::vector<std::pair<std::string, Value>>;

  Value() = default;
  static Value none() { return {Kind::none, 0}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }
  static Value integer(int64_t value) { return {Kind::integer, value}; }
  static Value real(double value);
  // `is_markup` is what the filter `safe` sets. Jinja escapes a text that is added to such a text.
  static Value text(std::string value, bool is_markup = false);
  static Value sequence(Items items, Kind kind = Kind::list);
  static Value mapping(Entries entries, Kind kind = Kind::dict);
  static Value function(std::string name);
  static Value from_json(const nlohmann::ordered_json& json);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_sequence() const { return is(Kind::list) || is(Kind::tuple); }
  bool is_iterable() const {
    return is(Kind::undefined) || (kind_ >= Kind::text && kind_ <= Kind::dict);
  }
  bool is_markup() const { return is(Kind::text) && whole_ != 0; }
  bool is_true() const;
  std::string_view type_name() const;

  // These throw an InputError for a value of another type.
  int64_t as_integer() const;
  double as_real() const;
  const std::string& as_text() const;
  // What a loop goes over: a text's characters, a dict's keys, or a list's items.
  Items iterate() const;

  // Empty for a value of another type.
  const Items& items() const;
  const Entries& entries() const;
  const std::string& function_name() const;
  // Null if a dict or a namespace lacks the key.
  const Value* find(std::string_view key) const;
  void assign(const std::string& key, Value value) const;  // of a namespace

  // The bytes and items of the value, with all that it holds.
  size_t weight() const;
  bool operator==(const Value& other) const;

  std::string str() const;  // as Python's str()

  struct JsonStyle {
    bool is_ascii = false;
    bool sorts_keys = false;
    std::optional<std::string> indent;
    std::string comma = ", ", colon = ": ";
  };
  std::string json(const JsonStyle& style) const;  // as Python's json.dumps()

 private:
  struct Contents;
  Value(Kind kind, int64_t whole) : kind_(kind), whole_(whole) {}
  static Value holding(Kind kind, Contents contents);

  Kind kind_ = Kind::undefined;
  int64_t whole_ = 0;
  double real_ = 0;
  std::shared_ptr<Contents> contents_;
};

// Replaces the entry of that key, or appends one.
void put(Value::Entries& entries, const std::string& key, Value value);

// Python's white space has four control characters more than Unicode's.
bool is_python_space(int32_t letter);
// Python's strip(), lstrip() and rstrip(). Without `letters`, they remove white space.
std::string_view stripped(std::string_view text, bool left, bool right,
                          const std::string* letters = nullptr);

}  // namespace vitpar::chat
