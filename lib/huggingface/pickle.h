#pragma once

// A reader of Python's pickles, for the weights that torch.save writes.

// Reads a pickle as data. A call is recorded and never made, so no code in a file can run.
// LibTorch's own unpickler would load every tensor at once, and knows neither a filled OrderedDict
// nor the files of PyTorch before 1.6.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vitpar::huggingface {

class Pickle {
 public:
  enum class Kind : uint8_t { other, number, text, sequence, dict, global, call, reference };

  // `items` are indices into the pickle's flat list of values, so deep nesting needs no recursion.
  struct Value {
    Kind kind = Kind::other;
    int64_t number = 0;
    std::string text;           // a string, or a global's name such as "torch.FloatStorage"
    std::vector<size_t> items;  // a dict's keys and values alternate
  };

  // Reads one pickle and removes it from the front of `bytes`. Every error is an InputError.
  explicit Pickle(std::string_view& bytes);

  const Value& root() const { return values_[stack_.back()]; }
  // A call's first two items are the function and the arguments; any more are its result's keys and
  // values. A reference's only item is its persistent id.
  const Value& item(const Value& of, size_t index) const;
  const Value& item(const Value& of, size_t index, Kind expected) const;

 private:
  void obey(char code, std::string_view& bytes);
  void push(Value value);
  size_t top() const;
  std::vector<size_t> pop(size_t count);
  std::vector<size_t> pop_to_mark();
  void extend(const std::vector<size_t>& items);

  std::vector<Value> values_;
  std::vector<size_t> stack_, marks_, memo_;
};

}  // namespace vitpar::huggingface
