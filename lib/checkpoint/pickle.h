#pragma once

// Python's pickles, read as data. A call is recorded and never made, so no code in a file can run.
// LibTorch's own unpickler would load every tensor at once, and knows neither a filled OrderedDict
// nor the files of PyTorch before 1.6.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace vitpar::checkpoint {

class Pickle {
 public:
  enum class Kind : uint8_t { other, number, text, sequence, dict, global, call, reference };

  // Its items are places in the pickle's one list of values, so that no nesting needs a stack.
  struct Value {
    Kind kind = Kind::other;
    int64_t number = 0;
    std::string text;           // of a global, such as "torch.FloatStorage", too
    std::vector<size_t> items;  // a dict's keys and values take turns
  };

  // Reads one pickle, and removes it from the front of `bytes`. These all throw an InputError.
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

}  // namespace vitpar::checkpoint
